"""A small simulated rig: a jointed four-finger hand with a ball, seen by fixed RGB-D cameras.

Everything is made of spheres, which need no graphics library to draw. Lengths are in metres.
"""

import itertools
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from digitus import progress
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.warps import grid, lift, project
from digitus.keypoints.preprocess.decoding import in_threads
from digitus.tables import write_csv

FINGERS = {  # where each is rooted in the palm, and the direction in which it points when straight
    "index": (0.030, 0.040, 1.45),
    "middle": (0.0, 0.044, 1.57),
    "ring": (-0.030, 0.040, 1.69),
    "thumb": (0.040, -0.025, 0.3),
}
LINKS = (0.042, 0.030, 0.026)
BENDS = (0.0, 0.9)  # the usual angle of a finger's joints lies between these
BEADS = 5  # spheres along each link
FINGER_RADIUS, TIP_RADIUS, BALL_RADIUS = 0.0085, 0.0105, 0.016
CAMERAS = {"top": (0.02, -0.04, 0.46), "left": (-0.30, 0.20, 0.26), "right": (0.34, 0.19, 0.22)}
TARGET = (0.025, 0.035, 0.03)
FOCAL = 3.3  # in half sides of the picture
FLOOR = -0.1


def camera_at(position: tuple[float, float, float], side: int) -> Camera:
    """Return the upright camera that looks at the hand from this position."""
    ahead = np.subtract(TARGET, position)
    right = np.cross(ahead, [0, 0, 1])
    rotation = np.stack([right, np.cross(ahead, right), ahead])
    rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
    focal, middle = FOCAL * side / 2, (side - 1) / 2
    intrinsics = np.array([[focal, 0, middle], [0, focal, middle], [0, 0, 1]])
    return Camera((side, side), intrinsics, rotation=rotation, translation=-rotation @ position)


def camera_matrix(position: tuple[float, float, float], side: int) -> Tensor:
    """Return that camera's projection (3, 4), whose third row gives depth."""
    return torch.from_numpy(camera_at(position, side).matrix).float()


def pose_fingers(rng: np.random.Generator, count: int, bend: tuple[float, float] = BENDS) -> Tensor:
    """Return the centres of the fingers' beads in random poses, (count, fingers, beads, 3). The last is the tip."""
    x, y, heading = np.array(list(FINGERS.values())).T
    heading = (heading + rng.uniform(-0.22, 0.22, (count, len(FINGERS))))[..., None]
    bends = rng.uniform(*bend, (count, len(FINGERS), 1)) + rng.uniform(-0.25, 0.25, (count, len(FINGERS), len(LINKS)))
    pitch = bends.cumsum(-1)
    directions = np.stack([np.cos(heading) * np.cos(pitch), np.sin(heading) * np.cos(pitch), np.sin(pitch)], -1)
    strides = np.repeat(directions * np.array(LINKS)[:, None] / BEADS, BEADS, axis=2)
    return torch.tensor(np.stack([x, y, 0 * x], -1)[:, None] + strides.cumsum(2), dtype=torch.float32)


def draw_spheres(scene: Tensor, camera: Tensor, centres: Tensor, radius: float, colours: Tensor) -> Tensor:
    """Add spheres (N, S, 3) with colours (N, S, 3) to pictures (N, side, side, 4) of colour and depth."""
    count, side = scene.shape[:2]
    middle, depth = project(camera, centres)[:, :, None], (lift(centres) @ camera[2])[..., None]
    size = FOCAL * side / 2 * radius / depth  # in pixels
    width = 2 * int(size.max()) + 3
    pixels = middle.round() + (grid(width, width) * width / 2).round()  # (N, S, P, 2), a square around each sphere
    bulge = 1 - (pixels - middle).square().sum(-1) / size.square()
    covered = (bulge > 0) & ((pixels >= 0) & (pixels < side)).all(-1)
    sample, sphere, _ = where = covered.nonzero(as_tuple=True)
    (x, y), bulge = pixels[where].long().T, bulge[where].sqrt()
    shaded = colours[sample, sphere] * (0.45 + 0.55 * bulge[:, None])
    values = torch.cat([shaded, depth[sample, sphere] - radius * bulge[:, None]], 1)
    index, flat = (sample * side + y) * side + x, scene.reshape(-1, 4).clone()
    nearest = values[:, 3] == flat[:, 3].scatter_reduce(0, index, values[:, 3], "amin")[index]
    flat[index[nearest]] = values[nearest]
    return flat.view(count, side, side, 4)


def draw_background(camera: Tensor, side: int) -> Tensor:
    """Return the picture (1, side, side, 4) of what never moves: a tiled floor, the palm and the wrist."""
    inverse = camera[:, :3].inverse()
    eye, rays = -inverse @ camera[:, 3], lift((grid(side, side) + 1) * side / 2 - 0.5) @ inverse.T
    depth = ((FLOOR - eye[2]) / rays[:, 2].clamp(max=-0.05))[:, None]
    tiles = torch.tanh(4 * (40 * (eye + depth * rays)[:, :2]).sin().prod(1, keepdim=True))
    scene = torch.cat([torch.tensor([0.55, 0.5, 0.42]) + 0.08 * tiles, depth], 1).view(1, side, side, 4)
    palm = itertools.product(np.linspace(-0.032, 0.032, 9), np.linspace(-0.04, 0.036, 10), [-0.004])
    wrist = itertools.product([-0.012, 0, 0.012], np.linspace(-0.14, -0.04, 12), [-0.008])
    centres = torch.tensor([[*palm, *wrist]], dtype=torch.float32)
    return draw_spheres(scene, camera, centres, 0.014, torch.full_like(centres, 0.2))


def photograph(background: Tensor, camera: Tensor, beads: Tensor, ball: Tensor) -> Tensor:
    """Return pictures of fingers (N, fingers, beads, 3) and of a ball (N, 6), which is a centre and a colour."""
    links, tips = beads[:, :, :-1].flatten(1, 2), beads[:, :, -1]
    scene = background.expand(len(beads), -1, -1, -1)
    scene = draw_spheres(scene, camera, links, FINGER_RADIUS, torch.full_like(links, 0.25))
    scene = draw_spheres(scene, camera, tips, TIP_RADIUS, torch.full_like(tips, 0.95))
    return draw_spheres(scene, camera, ball[:, None, :3], BALL_RADIUS, ball[:, None, 3:])


def sense(scene: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return what a sensor makes of a picture: noisy colour at its own exposure, and millimetres with holes."""
    noise = rng.random(scene.shape, dtype=np.float32) - 0.5
    rgb = 255 * scene[..., :3] * np.float32(rng.uniform(0.85, 1.05)) + 6 * noise[..., :3]
    depth = (1000 * scene[..., 3] + 3 * noise[..., 3]) * (noise[..., 3] < 0.48)
    return rgb.clip(0, 255).astype(np.uint8), depth.round().astype(np.uint16)


def write_scene(folder: Path, train: int, test: int, side: int) -> None:
    """Draw samples, and write them as `train.csv` and `test.csv` with their pictures."""
    cameras = {name: camera_matrix(position, side) for name, position in CAMERAS.items()}
    backgrounds = {name: draw_background(camera, side) for name, camera in cameras.items()}
    columns = [f"{name}_{kind}" for name in cameras for kind in ("rgb", "depth")]
    for column in columns:
        (folder / column).mkdir(parents=True)

    def draw(numbers: np.ndarray) -> list[list[object]]:
        rng = np.random.default_rng(numbers[0])
        beads = pose_fingers(rng, len(numbers))
        ball = torch.tensor(rng.uniform([-0.03, -0.03, 0.03, 0, 0, 0], [0.03, 0.02, 0.05, 1, 1, 1], (len(numbers), 6)))
        for name, camera in cameras.items():
            for number, scene in zip(numbers, photograph(backgrounds[name], camera, beads, ball.float()), strict=True):
                for kind, frame in zip(("rgb", "depth"), sense(scene.numpy(), rng), strict=True):
                    Image.fromarray(frame).save(folder / f"{name}_{kind}" / f"{number:04}.png", compress_level=1)
        labels = beads[:, :, -1].flatten(1).double().numpy().round(6)
        return [
            [f"{number:04}", *(f"{column}/{number:04}.png" for column in columns), *label]
            for number, label in zip(numbers, labels, strict=True)
        ]

    rows: list[list[object]] = []
    for some in in_threads(draw, np.arange(train + test)):
        rows += some
        progress.report("Drawing", len(rows) / (train + test))
    header = ["id", *columns, *(f"{finger}_{axis}" for finger in FINGERS for axis in "xyz")]
    write_csv(folder / "train.csv", header, rows[:train])
    write_csv(folder / "test.csv", header, rows[train:])
