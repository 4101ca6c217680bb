"""Time the `baseline` recipe's steps in digitus, and written the plain way: float32, PNGs decoded every epoch.

    python benchmarks/baseline_speed.py RIG

RIG is a rendered rig, or any folder that holds the course's lazydata. The result is printed as a line of JSON.
"""

import argparse
import json
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

import digitus
from digitus.errors import StoppedError
from digitus.keypoints.training.steps import Stepper

WARM_UP = 3


class Folders(torch.utils.data.Dataset):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.colour = v2.Compose(
            [
                v2.ToImage(),
                v2.Grayscale(3),
                v2.ColorJitter(contrast=(0.7, 0.8)),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.4] * 3, [0.2] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(list((self.root / "Y").glob("*.npy")))

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        depth = torch.from_numpy(np.load(self.root / f"X/{row}/depth.npy")) / 1000
        colour = [self.colour(Image.open(self.root / f"X/{row}/rgb/{view}.png")) for view in range(len(depth))]
        label = torch.from_numpy(np.load(self.root / f"Y/{row}.npy")).float() * 1000
        return torch.cat([*colour, (depth - 0.7) / 0.5]), label


def plain(rig: Path, steps: int) -> float:
    """Return the seconds of a step."""
    folders = Folders(rig / "lazydata" / "train")
    images, label = folders[0]
    model = torchvision.models.resnet50(num_classes=len(label))
    model.conv1 = nn.Conv2d(len(images), 64, 7, 2, 3, bias=False)
    optimizer, ends = torch.optim.Adam(model.parameters(), 0.01), []
    for images, labels in torch.utils.data.DataLoader(folders, 16, shuffle=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(images), labels).backward()
        optimizer.step()
        ends.append(time.perf_counter())
        if len(ends) == WARM_UP + steps:
            break
    return (ends[-1] - ends[WARM_UP - 1]) / (len(ends) - WARM_UP)


def ours(rig: Path, steps: int) -> tuple[float, float]:
    """Return the seconds of a step of a real run, and the seconds of it that the model waited for its batch."""
    ends, waits, take, batch = [], [], Stepper.take, Stepper.batch

    def timed_take(stepper: Stepper, step: int, done: float) -> None:
        take(stepper, step, done)
        ends.append(time.perf_counter())
        if len(ends) == WARM_UP + steps:
            signal.raise_signal(signal.SIGINT)

    def timed_batch(stepper: Stepper, places: Tensor) -> list[Tensor]:
        began = time.perf_counter()
        tensors = batch(stepper, places)
        waits.append(time.perf_counter() - began)
        return tensors

    watched = patch.multiple(Stepper, take=timed_take, batch=timed_batch)
    with tempfile.TemporaryDirectory() as folder, watched, suppress(StoppedError):
        digitus.train(rig, folder, recipe="baseline", device="cpu")
    return (ends[-1] - ends[WARM_UP - 1]) / steps, float(np.mean(waits[WARM_UP:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rig", type=Path)
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    slow = plain(options.rig, options.steps)  # first, since digitus tunes the process's allocator
    quick, waiting = ours(options.rig, options.steps)
    print(json.dumps({"plain_s": slow, "digitus_s": quick, "ratio": slow / quick, "waiting_share": waiting / quick}))
