"""The cameras as a network holds them, and what follows from them: where to look, and what depth means there."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.calibration.likeness import fit_depth, known_points
from digitus.keypoints.calibration.pinhole import normalised_projection
from digitus.keypoints.calibration.self_calibration import FoundCameras
from digitus.keypoints.geometry.warps import box, grid, project, whole_picture, window_around
from digitus.keypoints.preprocess.footage import Footage
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out

PATCH_PIXELS = 19  # from a patch's centre to its edge, in a typical view


class Rig(nn.Module):
    """Points here are centred and scaled labels. A view's window spans [-1, 1]² around where the keypoints go."""

    sizes: Tensor
    windows: Tensor
    found: Tensor
    trusted: Tensor
    determined: Tensor
    likeness: Tensor
    axes: Tensor
    depth_rows: Tensor
    mean: Tensor
    deviation: Tensor
    radius: Tensor

    def __init__(self, sizes: Tensor) -> None:
        super().__init__()
        views = len(sizes)
        self.register_buffer("sizes", sizes, persistent=False)  # width and height of each reduced picture
        self.register_buffer("windows", torch.eye(3).repeat(views, 1, 1))  # to the picture's usual pixels
        self.projections = nn.Parameter(torch.eye(4)[[0, 1, 3]].repeat(views, 1, 1))  # from points to the window
        self.register_buffer("found", torch.zeros(views, dtype=torch.bool))  # whether the camera means anything
        self.register_buffer("trusted", torch.zeros(views, dtype=torch.bool))  # whether it explains every keypoint
        self.register_buffer("determined", torch.zeros(views, dtype=torch.bool))  # whether its pose is known too
        self.register_buffer("likeness", torch.zeros(views))  # how well it did when it was found, 0 to 1
        self.register_buffer("axes", torch.eye(3)[2].repeat(views, 1))  # unit vectors, away from the camera
        self.register_buffer("depth_rows", torch.zeros(views, 4))  # row · lift(point) is depth / (255 × near); or 0
        self.register_buffer("mean", torch.zeros(views, 4))  # of each channel in the window, as the network reads it
        self.register_buffer("deviation", torch.ones(views, 4))
        self.register_buffer("radius", torch.ones(()))  # half the side of a patch, in space

    def pixels_per_unit(self) -> Tensor:
        """Return each view's magnification (V,) at the labels' centre. With no camera, its window spans four units."""
        to_pixels = self.windows @ self.projections.detach()
        known = (to_pixels[:, :2, :3] - to_pixels[:, :2, 3:] * to_pixels[:, 2:, :3]).norm(dim=2).mean(1)
        return torch.where(self.found, known, self.windows[:, 0, 0] / 2)


def fit_rig(
    samples: Samples, found: FoundCameras, windows: Sequence[Tensor | None], as_input: Callable[[Tensor], Tensor]
) -> Rig:
    """Return the rig of these cameras. One that a link carries is taken as not found.

    A window of None is put around the keypoints. `as_input` turns pixels (..., 4) into what the network reads.
    """
    rig = Rig(samples.preprocessor.sizes)
    rig.likeness.copy_(torch.tensor(found.likeness))
    for view, (camera, window) in enumerate(zip(found.cameras, windows, strict=True)):
        footage = Footage.of(samples, view)
        rig.windows[view] = whole_picture(footage.size) if window is None else window
        if not len(footage.places):
            continue
        if camera is not None and camera.link is None:
            to_pixels = normalised_projection(camera, samples.preprocessor.views[view], samples.centre, samples.scale)
            if window is None and found.trusted[view]:
                rig.windows[view] = window_around(project(to_pixels, known_points(footage.labels)), footage.size)
            rig.found[view], rig.trusted[view] = True, found.trusted[view]
            rig.determined[view] = found.is_determined(view, samples.preprocessor.views[view].name)
            rig.projections.data[view] = projection = rig.windows[view].inverse() @ to_pixels
            if (row := depth_row(footage, to_pixels)) is not None:
                rig.depth_rows[view] = row
            rig.axes[view] = F.normalize(torch.linalg.cross(*projection[:2, :3]) if row is None else row[:3], dim=0)
        values = torch.cat([footage.read(rig.windows[view], grid(32, 32), some) for some in footage.places.split(16)])
        deviation, rig.mean[view] = torch.std_mean(as_input(values).view(-1, 4), 0)
        rig.deviation[view] = deviation.clamp(min=0.25)
    if rig.found.any():
        rig.radius.copy_(PATCH_PIXELS / rig.pixels_per_unit()[rig.found].median())
    return rig


def depth_row(footage: Footage, to_pixels: Tensor) -> Tensor | None:
    """Return the row (4,) that gives the depth which the view reads at a keypoint, if its depth fits one."""
    few = spread_out(footage.places, 256)
    points = footage.samples.labels[few]
    pixels = project(to_pixels, points.nan_to_num())
    inverse_depth = footage.read(box(pixels, 0 * pixels), torch.zeros(1, 2), few)[..., 0, 3]
    usable = (inverse_depth > 0) & ((pixels > 0) & (pixels < footage.size)).all(-1) & points[..., 0].isfinite()
    return fit_depth(points[usable], 1 / inverse_depth[usable])
