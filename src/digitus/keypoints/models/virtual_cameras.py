"""Crops as virtual cameras: each stands where a real one does, has no distortion, and looks straight at a point.

Such a crop shows the robot alike in the middle of a picture and at its edge, and turning or shifting it is exact for
any scene. Points are centred and scaled labels. Shapes: N crops, V views, S placements of a view's camera, K keypoints.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.calibration.handover import Placement
from digitus.keypoints.geometry.camera import distort
from digitus.keypoints.geometry.sampling import blend
from digitus.keypoints.geometry.warps import dehomogenised, grid, lift, project
from digitus.keypoints.preprocess.view import View

NEAREST = 0.2  # of a crop's distance: a point that is nearer is taken to be this far, so that it projects somewhere


@dataclass(frozen=True)
class Frames:
    """Some pictures, each with the camera that took it."""

    planes: Tensor  # (N, 4, H, W)
    view: Tensor  # (N,)
    rotation: Tensor  # (N, 3, 3), from points to the camera's axes
    position: Tensor  # (N, 3)
    motion: Tensor  # (N, 3, 3), from the pixels of the camera in that pose to this picture's


@dataclass(frozen=True)
class Crops:
    """G virtual cameras for each frame. A point's *coordinates* in one are across, down and deeper, all in radii."""

    axes: Tensor  # (N, G, 3, 3), from points to the virtual camera's axes
    position: Tensor  # (N, 1, 1, 3)
    distance: Tensor  # (N, G, 1, 1), to the point that it looks at
    tangent: Tensor  # (N, G, 1, 1), of half its field of view

    @staticmethod
    def at(frames: Frames, targets: Tensor, radius: Tensor, roll: Tensor | None = None) -> Crops:
        """Look at targets (N, G, 3), so that a ball of this radius (N, G) about each fills its crop."""
        ahead = targets - frames.position[:, None]
        distance = (ahead * ahead).sum(-1, keepdim=True).sqrt().maximum(radius[..., None] / 2)
        ahead = unit(ahead)
        across = unit(torch.linalg.cross(frames.rotation[:, None, 1].expand_as(ahead), ahead))
        down = torch.linalg.cross(ahead, across)
        if roll is not None:
            cos, sin = roll.cos()[..., None], roll.sin()[..., None]
            across, down = cos * across + sin * down, cos * down - sin * across
        axes, tangent = torch.stack([across, down, ahead], -2), radius[..., None] / distance
        return Crops(axes, frames.position[:, None, None], distance[..., None], tangent[..., None])

    def coordinates(self, points: Tensor) -> Tensor:
        """Return the coordinates of points (N, G, K, 3). Depth is in logs, as the size of what is seen tells it."""
        seen = (points - self.position) @ self.axes.mT
        sideways = seen[..., :2] / seen[..., 2:].maximum(NEAREST * self.distance)
        return torch.cat([sideways, (seen.norm(dim=-1, keepdim=True) / self.distance).log()], -1) / self.tangent

    def rays(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Undo `coordinates`: return each point's direction from the camera (N, G, K, 3), and its range (…, 1)."""
        scaled = coordinates * self.tangent
        return unit(lift(scaled[..., :2])) @ self.axes, self.distance * scaled[..., 2:].exp()

    def points(self, coordinates: Tensor) -> Tensor:
        directions, ranges = self.rays(coordinates)
        return self.position + directions * ranges

    def planes(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Return three planes through each point (N, G, K, 3, 4), the last across its ray, and the radius there."""
        ahead, ranges = self.rays(coordinates)
        across = unit(torch.linalg.cross(self.axes[..., 1:2, :].expand_as(ahead), ahead))
        normals = torch.stack([across, torch.linalg.cross(ahead, across), ahead], -2)
        offsets = (normals * (self.position + ahead * ranges).unsqueeze(-2)).sum(-1, keepdim=True)
        return torch.cat([normals, -offsets], -1), self.tangent * ranges


def unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(-1, keepdim=True) + 1e-12).sqrt()


class RealCameras(nn.Module):
    """Each view's lens, and its pose in each placement, which training refines.

    The stabiliser's motion tells which placement a picture is from. What is left of that motion is a bump.
    """

    sizes: Tensor
    lenses: Tensor
    distortions: Tensor
    reach: Tensor
    rotations: Tensor
    positions: Tensor
    unmotions: Tensor
    landmarks: Tensor
    marks: Tensor

    def __init__(self, sizes: Tensor, placements: int) -> None:
        super().__init__()
        views, eyes = len(sizes), torch.eye(3).repeat(len(sizes), placements, 1, 1)
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("marks", (grid(2, 2) + 1) / 2 * sizes[:, None], persistent=False)  # (V, 4, 2) pixels
        self.register_buffer("lenses", eyes[:, 0].clone())  # intrinsics, for the reduced pictures
        self.register_buffer("distortions", torch.zeros(views, 5))
        self.register_buffer("reach", torch.ones(views))  # the squared radius at z = 1 up to which those hold
        self.register_buffer("rotations", eyes.clone())
        self.register_buffer("positions", torch.tensor([0.0, 0.0, -10.0]).repeat(views, placements, 1))
        self.register_buffer("unmotions", eyes.clone())  # the inverse of each placement's usual motion
        self.register_buffer("landmarks", torch.full((views, placements, 4, 2), 1e6))  # where that takes the marks
        # A turn about the labels' centre and a shift: first what all placements share, then each one's own.
        self.corrections = nn.Parameter(torch.zeros(views, 1 + placements, 6))

    def place(self, place: int, view: View, placements: Sequence[Placement], centre: Tensor, scale: Tensor) -> None:
        """Take a view's cameras, which are for labels and raw frames."""
        first = placements[0].camera
        self.lenses[place] = view.to_raw.inverse() @ torch.tensor(first.intrinsics).float()
        self.distortions[place] = torch.tensor(first.distortion)
        corners = np.indices((2, 2)).reshape(2, -1).T * first.size
        self.reach[place] = 1.1 * np.square(first.undistort(corners)).sum(1).max()
        for number, (camera, motion) in enumerate(placements):
            self.rotations[place, number] = torch.tensor(camera.rotation)
            self.positions[place, number] = (torch.tensor(camera.position) - centre) / scale
            self.unmotions[place, number] = motion.inverse()
            self.landmarks[place, number] = project(motion, self.marks[place])

    def frames(self, planes: Tensor, motion: Tensor, view: Tensor) -> Frames:
        """Find the cameras of pictures (N, 4, H, W) of these views (N,), from their motion (N, 3, 3)."""
        apart = (project(motion, self.marks[view])[:, None] - self.landmarks[view]).square().sum((2, 3))
        chosen = view * apart.shape[1] + (-apart).argmax(1)
        turn, shift = (self.corrections[:, :1] + self.corrections[:, 1:]).flatten(0, 1).split(3, -1)
        eye = torch.eye(3, device=turn.device)
        cross = torch.linalg.cross(eye.expand(len(turn), 3, 3), turn[:, None].expand(-1, 3, 3))
        turned = eye + cross + cross @ cross / 2  # the exponential map, for small angles
        rotations = self.rotations.flatten(0, 1) @ turned
        positions = ((self.positions.flatten(0, 1) + 3 * shift)[:, None] @ turned)[:, 0]
        return Frames(planes, view, rotations[chosen], positions[chosen], motion @ self.unmotions.flatten(0, 1)[chosen])

    def render(self, frames: Frames, crops: Crops, side: int) -> Tensor:
        """Return what the crops see, (N, G, side², 4). It is 0 where the real camera sees nothing."""
        spread = F.pad(crops.tangent.expand(-1, -1, 1, 2), (0, 1), value=1.0)
        to_camera = frames.rotation[:, None] @ crops.axes.mT * spread
        x, y = dehomogenised(to_camera @ lift(grid(side, side, spread.device).T, -2), -2).unbind(-2)  # (N, G, P)
        held = (self.reach[frames.view][:, None, None] / (x * x + y * y + 1e-9)).clamp(max=1).sqrt()
        bent = torch.stack(distort(x * held, y * held, self.distortions[frames.view].T[..., None, None].unbind()), -2)
        pixels = dehomogenised((frames.motion @ self.lenses[frames.view])[:, None] @ lift(bent, -2), -2)
        within = pixels.clamp(min=0).minimum(self.sizes[frames.view][:, None, :, None] - 1.001)
        inside = (1 - (pixels - within).abs().sum(-2)).clamp(min=0)
        return (blend(frames.planes, within, 3) * inside[:, None]).permute(0, 2, 3, 1)
