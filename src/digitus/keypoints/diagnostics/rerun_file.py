"""Predictions as a Rerun recording: the cameras and keypoints in 3D, and every view with its marks."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
import rerun as rr

from digitus.keypoints.diagnostics.drawing import Strip, colour_of, draw
from digitus.keypoints.diagnostics.reprojection import Canvas
from digitus.keypoints.geometry.camera import Camera

GREY = 160, 160, 160


def write_recording(
    path: Path,
    strips: Iterable[Strip],
    keypoints: Sequence[str],
    cameras: Sequence[Camera | None],
    rate: Fraction,
    metres: float,
) -> None:
    """Write samples in order. `cameras` has one for each view, and `metres` is the labels' unit."""
    colours = np.array([colour_of(keypoint) for keypoint in range(len(keypoints))], np.uint8)
    with rr.RecordingStream("digitus") as recording:
        recording.save(path)
        recording.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        for number, strip in enumerate(strips):
            assert strip.predictions is not None and strip.sigma is not None
            recording.set_time("time", duration=float(number / rate))
            recording.set_time("sample", sequence=number)
            points, sigma = strip.predictions * metres, strip.sigma * metres
            known = np.isfinite(points).all(-1)
            names, bones = (
                np.array(keypoints)[known].tolist(),
                [points[list(bone)] for bone in strip.bones if known.all()],
            )
            recording.log(
                "world/predictions",
                rr.Points3D(
                    points[known], colors=colours[known], labels=names, show_labels=False, radii=rr.Radius.ui_points(4)
                ),
            )
            recording.log(
                "world/sigma",
                rr.Ellipsoids3D(centers=points[known], half_sizes=2 * sigma[known], colors=colours[known]),
            )
            recording.log("world/skeleton", rr.LineStrips3D(bones, colors=GREY))
            if strip.labels is not None:
                labels = strip.labels[np.isfinite(strip.labels).all(-1)] * metres
                recording.log("world/labels", rr.Points3D(labels, colors=GREY, radii=rr.Radius.ui_points(3)))
            notes = [f"{canvas.name}: {canvas.note}" for canvas in strip.canvases if canvas.note]
            recording.log("log", rr.TextLog("; ".join([strip.title, *notes]), level="WARN" if notes else "INFO"))
            for canvas, camera in zip(strip.canvases, cameras, strict=False):  # diagrams are of no use beside a 3D view
                placed = camera if camera and not camera.link and not camera.mirrored else None
                entity = ["world", "cameras", canvas.name] if placed else ["views", canvas.name]
                if placed and not number:
                    recording.log(entity, *pose_and_lens(placed, np.nanmean(points, 0), metres), static=True)
                recording.log([*entity, "image"], picture(canvas, strip))


def pose_and_lens(camera: Camera, subject: np.ndarray, metres: float) -> tuple[rr.Transform3D, rr.Pinhole]:
    """The picture is drawn a fifth of the way to the subject, which is in metres."""
    position = camera.position * metres
    distance = float(np.nan_to_num(np.linalg.norm(position - subject), nan=1))
    return (
        rr.Transform3D(translation=position, mat3x3=camera.rotation.T),
        rr.Pinhole(image_from_camera=camera.intrinsics, resolution=camera.size, image_plane_distance=distance / 5),
    )


def picture(canvas: Canvas, strip: Strip) -> rr.EncodedImage | rr.Image:
    """The marks are drawn in, since Rerun's own projection knows of neither the lens's distortion nor a bump."""
    return rr.Image(draw(canvas, strip.labels, strip.predictions, strip.sigma, strip.bones)).compress(jpeg_quality=85)
