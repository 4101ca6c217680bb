"""From an adjusted view to an estimate: whether to trust it, and if not, which motion to record."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.bodies import Bodies
from digitus.keypoints.calibration.bundle import LATE, OWN, Bundle, View, explained
from digitus.keypoints.calibration.result import Estimate
from digitus.keypoints.calibration.search import sample_poses
from digitus.keypoints.calibration.uncertainty import projection_sigma
from digitus.keypoints.geometry.kinematics import inverse

FOUND_SHARE, TRUSTED_SHARE = 0.2, 0.35  # of the tracks
TRUSTED_TRACKS = 150
TRUSTED_SECONDS = 15.0  # of motion; less has too few independent parts to check an uncertainty on
TRUSTED_POSITION = 0.025  # a sigma, as a share of the robot's length or of the camera's distance if that is more
TRUSTED_ROTATION_DEG = 3.0  # most of it trades against the principal point, and then moves no pixel
FLAT = 0.1  # the turning about a second axis, against that about the first

UNSEEN = (
    "Few corners move in its pictures as the robot does. Point it at the robot, or at a textured scene if it rides on "
    "the robot, give it more light, and check that the log belongs to these videos."
)


def conclude(
    name: str, bundle: Bundle, place: int, spread: np.ndarray, recordings: list[str], rivals: bool
) -> Estimate:
    """`spread` is the covariance of the view's columns, and `rivals` says that another camera fits as well."""
    bodies, view, equations = bundle.bodies, bundle.views[place], bundle.equations[place]
    link, main = bodies.names[view.carrier] if view.carrier else None, int(np.bincount(view.placements).argmax())
    good = explained(view, equations) & (view.placements[view.tracks.recording] == main)
    variances = spread.diagonal()[OWN + 6 * main :]
    rotation_deg, position = np.degrees(np.sqrt(variances[:3].sum())), np.sqrt(variances[3:6].sum())
    camera = view.camera(main, link)
    distance = 0 if link else np.linalg.norm(camera.position - _workspace(bodies, view))
    seconds = _seconds(view, good)
    share = good.sum() / max(np.sum(view.placements[view.tracks.recording] == main), 1)
    precise = position < TRUSTED_POSITION * max(bodies.length, distance) and rotation_deg < TRUSTED_ROTATION_DEG
    if share < TRUSTED_SHARE or good.sum() < TRUSTED_TRACKS:
        advice = f"Only {good.sum()} tracks, {share:.0%} of all, fit it. {UNSEEN}"
    elif precise and seconds >= TRUSTED_SECONDS and not rivals:
        advice = ""
    else:
        advice = _motion_advice(bodies, replace(view, tracks=view.tracks[good], body=view.body[good]), seconds)
    poses = {}
    for recording, placement, creep in zip(recordings, view.placements, view.creep, strict=True):
        if placement != main or not np.allclose(creep, np.eye(4), atol=1e-5):
            poses[recording] = camera.at(creep @ view.poses[placement])
    return Estimate(
        name,
        camera,
        trusted=not advice,
        late_ms=float(1000 * view.values[LATE]),
        position_sigma_mm=float(1000 * position),
        rotation_sigma_deg=float(rotation_deg),
        error_px=error if np.isfinite(error := projection_sigma(bundle, view, main, spread)) else None,
        residual_px=float(np.sqrt(2 * np.median(equations.squares[good]))) if good.any() else None,
        poses=poses,
        advice=advice,
    )


def _workspace(bodies: Bodies, view: View) -> np.ndarray:
    return np.asarray(np.nanmean(bodies.landmarks(sample_poses(bodies, view.tracks[:100], 0.0)[0]), (0, 1)))


def _seconds(view: View, good: np.ndarray) -> float:
    """Return for how long explained tracks were on their way, counted in half seconds."""
    halves = np.floor(2 * view.tracks.times[good]) + 1j * view.tracks.recording[good, None]
    return len(np.unique(halves)) / 2


def _motion_advice(bodies: Bodies, view: View, seconds: float) -> str:
    poses, frames = sample_poses(bodies, view.tracks, view.values[LATE])
    relative = inverse(poses[frames, view.carrier]) @ poses[frames, view.body[:, None]]
    turns = np.nan_to_num(relative[:, -1, :3, :3] @ relative[:, 0, :3, :3].mT)
    spreads = np.linalg.svdvals(Rotation.from_matrix(turns).as_rotvec(degrees=True)) / np.sqrt(len(turns))
    longer = f" It saw {seconds:.0f} s of motion: record a minute or more." if seconds < 2 * TRUSTED_SECONDS else ""
    if spreads[0] < 1:
        return (
            "The robot hardly turns, which leaves the camera's place open. "
            f"Also turn the wrist 30° each way about two axes.{longer}"
        )
    if spreads[1] < FLAT * spreads[0]:
        return (
            "The robot turns about one axis only, as in a plane, which leaves the camera's place along that axis open. "
            f"Also move out of that plane, and turn the wrist 30° each way about the other two axes.{longer}"
        )
    return (
        "The motion is too short or too narrow to fix it. Move the robot over more of the picture, nearer and farther, "
        f"and turn its wrist 30° each way about all axes; or give the lens with --cameras.{longer}"
    )
