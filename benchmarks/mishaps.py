"""Draw the demo's rig as training never saw it, for `faults.py`. Each case is a table of its own.

python benchmarks/mishaps.py OUT
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from digitus.keypoints.experiments import scene
from digitus.keypoints.geometry.warps import grid
from digitus.tables import write_csv

SKIN = (0.85, 0.62, 0.5)
BENDS = {"a fist": (1.25, 1.6), "bent back": (-0.6, -0.25)}  # at each joint; training has 0 to 0.9
SLIDES = {"left slid 1 cm": 0.01, "left slid 5 cm": 0.05}
CASES = (*BENDS, "a hand over a tip", "no thumb", *SLIDES, "a new tablecloth", "objects behind")


def backdrop(case: str, camera: Tensor, side: int) -> Tensor:
    picture = scene.draw_background(camera, side)
    if case == "a new tablecloth":
        floor, stripes = picture[..., :1] > 0.3, (17 * grid(side, side).sum(1)).sin().view(1, side, side, 1) > 0
        cloth = torch.where(stripes, torch.tensor([0.15, 0.25, 0.6]), torch.tensor([0.7, 0.75, 0.8]))
        picture[..., :3] = torch.where(floor, cloth, picture[..., :3])
    if case == "objects behind":
        rng = np.random.default_rng(1)
        things = torch.tensor(
            rng.uniform([-0.25, -0.25, -0.08, 0, 0, 0], [0.25, 0.25, -0.06, 1, 1, 1], (1, 40, 6))
        ).float()
        picture = scene.draw_spheres(picture, camera, things[..., :3], 0.025, things[..., 3:])
    return picture


def draw(case: str, count: int, side: int) -> tuple[dict[str, Iterator[Tensor]], Tensor]:
    """Return each camera's pictures, and the tips (count, K, 3)."""
    rng = np.random.default_rng(10**6)
    beads = scene.pose_fingers(rng, count, BENDS.get(case, scene.BENDS))
    ball = torch.tensor(rng.uniform([-0.03, -0.03, 0.03, 0, 0, 0], [0.03, 0.02, 0.05, 1, 1, 1], (count, 6))).float()
    over = beads[range(count), rng.integers(3, size=count), -1]
    hand = (
        over[:, None] + torch.tensor([[x, y, 0.012] for x in (-0.016, 0, 0.016) for y in np.arange(7) * 0.012]).float()
    )
    pictures = {}
    for name, position in scene.CAMERAS.items():
        camera = scene.camera_matrix(position, side)
        if name == "left":
            camera[:, 3] -= camera[:, :3] @ (SLIDES.get(case, 0) * torch.tensor([0.5, 0.8, 0.33]))
        drawn = scene.photograph(backdrop(case, camera, side), camera, beads[:, : 3 if case == "no thumb" else 4], ball)
        if case == "a hand over a tip":
            drawn = scene.draw_spheres(drawn, camera, hand, 0.014, torch.tensor(SKIN).expand_as(hand))
        pictures[name] = iter(drawn)
    return pictures, beads[:, :, -1]


def write_case(folder: Path, case: str, count: int, side: int) -> None:
    (pictures, tips), rng, rows = draw(case, count, side), np.random.default_rng(0), []
    columns = [f"{name}_{kind}" for name in pictures for kind in ("rgb", "depth")]
    folder.mkdir(parents=True, exist_ok=True)
    for number, label in enumerate(tips.flatten(1).tolist()):
        frames = [frame for views in pictures.values() for frame in scene.sense(next(views).numpy(), rng)]
        files = [f"{column}-{number}.png" for column in columns]
        for file, frame in zip(files, frames, strict=True):
            Image.fromarray(frame).save(folder / file, compress_level=1)
        rows.append([number, *files, *label])
    write_csv(
        folder / "test.csv", ["id", *columns, *(f"{tip}_{axis}" for tip in scene.FINGERS for axis in "xyz")], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--side", type=int, default=128)
    options = parser.parse_args()
    for case in CASES:
        write_case(options.out / case, case, options.samples, options.side)
