"""Where points fall on a sample's frames: through the cameras that were found, and each frame's steadying."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.calibration.framing import framed
from digitus.keypoints.geometry.warps import NEAREST, project
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.models.pipeline import Pipeline
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.preprocess.stabilisation import camera_motion
from digitus.keypoints.preprocess.view import View

DROPPED = "dropped frame"
DIAGRAM_SIDE, DIAGRAM_REACH = 400, 3.0  # pixels, and how many of the labels' spreads lie from its middle to its edge


@dataclass(frozen=True)
class Canvas:
    """One view of one sample. Pixel (0, 0) is the centre of the top left pixel."""

    name: str
    picture: np.ndarray  # (H, W, 3) uint8 RGB; depth is coloured, and a dropped frame is blank
    camera: np.ndarray | None  # (3, 4) from labels to this picture; None if none was found, or the frame was dropped
    window: np.ndarray  # (2, 2), opposite corners of the part that the model looks at
    note: str  # what is amiss with it, or ""

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """Return where points (..., 3) fall, (..., 2). NaN is for a point behind the camera, or for no camera."""
        if self.camera is None:
            return np.full((*points.shape[:-1], 2), np.nan)
        lifted = points @ self.camera[:, :3].T + self.camera[:, 3]
        return np.asarray(lifted[..., :2] / np.where(lifted[..., 2:] > NEAREST, lifted[..., 2:], np.nan))

    def cropped(self, points: np.ndarray | None = None) -> Canvas:
        """Keep just the window, since a hand may be small in its picture, and room for marks at points (P, 3)."""
        size, room = self.picture.shape[1::-1], 0.06 * np.ptp(self.window, axis=0).max()
        pixels = self.pixels(np.empty((0, 3)) if points is None else points)
        kept = np.concatenate([self.window, pixels - room, pixels + room])
        low = np.clip(np.round(np.nanmin(kept, 0) + 0.5), 0, np.subtract(size, 1)).astype(int)
        high = np.clip(np.round(np.nanmax(kept, 0) + 0.5), low + 1, size).astype(int)
        return self.moved(self.picture[low[1] : high[1], low[0] : high[0]], np.ones(2), -low)

    def resized(self, side: int) -> Canvas:
        """Scale the picture so that its longer side is `side`."""
        before = np.array(self.picture.shape[1::-1])
        after = np.maximum(np.round(before * side / before.max()), 1).astype(int)
        blend = cv2.INTER_AREA if side < before.max() else cv2.INTER_LINEAR
        zoom = after / before
        return self.moved(cv2.resize(self.picture, after.tolist(), interpolation=blend), zoom, (zoom - 1) / 2)

    def moved(self, picture: np.ndarray, zoom: np.ndarray, shift: np.ndarray) -> Canvas:
        change = np.array([[zoom[0], 0, shift[0]], [0, zoom[1], shift[1]], [0, 0, 1]])
        camera = None if self.camera is None else change @ self.camera
        return replace(self, picture=picture, camera=camera, window=self.window * zoom + shift)


@dataclass(frozen=True)
class Projector:
    """A rig's cameras, for points in the labels' own frame and unit.

    A view that is cropped to its keypoints has another camera in every sample. It takes `poses` (K, 3) to find that:
    the sample's labels, say, and then its predictions. The first that is complete counts.
    """

    views: Sequence[View]
    rig: Rig
    centre: Tensor  # of the labels, and their scale: what the rig's points are measured from and in
    scale: Tensor
    lifter: Lifter | None = None  # the network, if it takes one view to be cropped to the keypoints

    @classmethod
    def of(cls, pipeline: Pipeline) -> Projector:
        lifter = pipeline.network if isinstance(pipeline.network, Lifter) else None
        return cls(pipeline.config.views, pipeline.network.rig, pipeline.centre, pipeline.scale, lifter)

    def camera(self, place: int, onward: Tensor) -> np.ndarray | None:
        """Return the matrix (3, 4) from labels to a view's usual reduced pixels and `onward` (3, 3), if it has one."""
        if not self.rig.found[place]:
            return None
        from_labels = torch.eye(4, dtype=torch.float64)
        from_labels[:3] = torch.cat([torch.eye(3), -self.centre[:, None]], 1) / self.scale
        camera = self.rig.windows[place].double() @ self.rig.projections[place].detach().double()
        return (onward.double() @ camera @ from_labels).numpy()

    def raw(self, frames: Sequence[Frame], motion: Tensor, *poses: np.ndarray) -> list[Canvas]:
        """Return canvases of one sample's frames as the cameras gave them, whose motion is (V, 3, 3)."""
        canvases = []
        for place, (view, frame) in enumerate(zip(self.views, frames, strict=True)):
            picture = frame.rgb
            if not view.rgb_shape:
                picture = None if frame.depth is None else coloured(frame.depth)
            canvases.append(self.canvas(place, picture, view.raw_shape, view.to_raw @ motion[place], *poses))
        return canvases

    def reduced(self, pictures: Tensor, motion: Tensor, present: Tensor, *poses: np.ndarray) -> list[Canvas]:
        """Return canvases of one sample's pictures (V, H, W, 4) as the preprocessor gave them, which reads no file."""
        canvases = []
        for place, view in enumerate(self.views):
            values = pictures[place, : view.shape[0], : view.shape[1]].numpy()
            picture = (
                values[..., :3] if view.rgb_shape else coloured(255 / np.where(values[..., 3], values[..., 3], np.nan))
            )
            canvases.append(self.canvas(place, picture if present[place] else None, view.shape, motion[place], *poses))
        return canvases

    def diagrams(self) -> list[Canvas]:
        """Return two plain views of the labels' space if no camera was found, so that points can still be seen."""
        if self.rig.found.any():
            return []
        blank, middle = np.full((DIAGRAM_SIDE, DIAGRAM_SIDE, 3), 40, np.uint8), DIAGRAM_SIDE // 2
        blank[middle] = blank[:, middle] = 80
        canvases, whole = [], np.array([[0, 0], [DIAGRAM_SIDE, DIAGRAM_SIDE]]) - 0.5
        for up in (1, 2):
            rows = np.eye(3)[[0, up]] * [[1], [-1]] * middle / (DIAGRAM_REACH * float(self.scale))
            camera = np.vstack([np.column_stack([rows, middle - rows @ self.centre.numpy()]), [0, 0, 0, 1]])
            canvases.append(Canvas(f"x across, {'xyz'[up]} up", blank, camera, whole, ""))
        return canvases

    def canvas(
        self, place: int, picture: np.ndarray | None, shape: tuple[int, int], onward: Tensor, *poses: np.ndarray
    ) -> Canvas:
        window = project(onward @ self.rig.windows[place], torch.tensor([[-1.0, -1.0], [1.0, 1.0]])).numpy()
        name = self.views[place].name
        if picture is None:
            return Canvas(name, np.full((*shape, 3), 60, np.uint8), None, window, DROPPED)
        camera = self.camera(place, onward)
        pose = next((pose for pose in poses if np.isfinite(pose).all()), None)
        if self.lifter is not None and self.lifter.chosen[place] and pose is not None:
            camera = (onward @ self.rig.windows[place] @ crop_camera(self.lifter, pose)).double().numpy()
        return Canvas(name, picture, camera, window, "no camera found" if camera is None else "")


def crop_camera(lifter: Lifter, pose: np.ndarray) -> Tensor:
    """Return the camera (3, 4) from labels to the window of a picture that is cropped to this pose."""
    points = torch.tensor(pose).float()
    shape, half = framed(points[None], lifter.axes)
    rows = torch.cat([lifter.axes / half, (shape[0, 0] - lifter.axes @ points[0] / half)[:, None]], 1)
    return torch.cat([(lifter.zoom[:, None] * rows)[:2], torch.eye(4)[3:]])


@torch.inference_mode()
def reproject(pipeline: Pipeline, frames: Sequence[Frame], *poses: np.ndarray) -> list[Canvas]:
    """Return canvases of one sample's raw frames, in the order of the pipeline's views. It finds their motion."""
    rgb, depth, _ = gather(pipeline.config.views, [frames])
    return Projector.of(pipeline).raw(
        frames, camera_motion(pipeline.stabiliser, pipeline.preprocessor(rgb, depth))[0][0], *poses
    )


def noting_use(canvases: Sequence[Canvas], used: np.ndarray) -> list[Canvas]:
    """Note on each canvas whether the model, which `used` (V,) some views, would not believe it."""
    pairs = zip(canvases, used, strict=True)
    return [one if believed or one.note == DROPPED else replace(one, note="not believed") for one, believed in pairs]


def coloured(depth: np.ndarray) -> np.ndarray:
    """Return a picture of depth (H, W) in any unit: near is light, far is dark, and no reading is black."""
    known = np.isfinite(depth) & (depth > 0)
    levels = np.zeros(depth.shape, np.uint8)
    if known.any():
        inverse_depth = 1 / depth[known].astype(np.float64)
        low, high = np.quantile(inverse_depth[:: 1 + len(inverse_depth) // 10_000], [0.02, 0.998])
        levels[known] = 40 + 215 * np.clip((inverse_depth - low) / max(high - low, 1e-6 * high), 0, 1)
    return np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_BONE)[..., ::-1])
