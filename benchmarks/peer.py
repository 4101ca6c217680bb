"""The peer: what a capable user would write instead, given the same seconds with the data already decoded.

    python benchmarks/peer.py FORM DATA SECONDS

best    the best public recipe for the course's data, cut to fit the time: a pretrained ResNet-18 on view 0's colour
views   the same on every view at half size, with depth, features concatenated
small   a small CNN from scratch on every view at half size, whose head keeps position

All get channels-last, a schedule, light augmentation, and bfloat16 where the processor has it, which the public entries
did not. It shares no code with digitus, and prints its RMSE on the test set in the labels' unit.
"""

import argparse
import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn

FORMS = ("best", "views", "small")
BATCH = 16
BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # emulating it would cripple the peer


def shrink(bgr: np.ndarray, depth: np.ndarray | None, side: int) -> np.ndarray:
    """Return (side, side, 4) uint16: colour, then depth in the sensor's unit, 0 where it has none."""
    size = (side, side)
    far = np.zeros(size) if depth is None else cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.dstack([cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)[..., ::-1], far]).astype(np.uint16)


def read_rig(root: Path, part: str, side: int) -> tuple[np.ndarray, np.ndarray]:
    folder = root / "lazydata" / part

    def sample(row: int) -> np.ndarray:
        depths = enumerate(np.load(folder / f"X/{row}/depth.npy"))
        return np.stack([shrink(cv2.imread(f"{folder}/X/{row}/rgb/{view}.png"), d, side) for view, d in depths])

    rows = range(len(list((folder / "X").iterdir())))
    if part == "train":
        labels = np.stack([np.load(folder / f"Y/{row}.npy") for row in rows])
    else:
        labels = np.loadtxt(root / "test_labels.csv", delimiter=",", skiprows=1)[:, 1:]
    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(sample, rows))), labels


def read_table(root: Path, part: str, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Read a table. What a camera lacks or dropped is black, and labels that are absurdly far off are left out."""
    rows = list(csv.DictReader((root / f"{part}.csv").read_text().splitlines()))
    cameras = dict.fromkeys(column.rpartition("_")[0] for column in rows[0] if column.endswith(("_rgb", "_depth")))

    def view(row: dict[str, str], camera: str) -> np.ndarray:
        paths = [row.get(f"{camera}_{kind}") for kind in ("rgb", "depth")]
        bgr, depth = [cv2.imread(str(root / path), cv2.IMREAD_UNCHANGED) if path else None for path in paths]
        return shrink(np.zeros((side, side, 3), np.uint8) if bgr is None else bgr, depth, side)

    with ThreadPoolExecutor() as pool:
        frames = np.stack(list(pool.map(lambda row: [view(row, camera) for camera in cameras], rows)))
    labels = np.array([[float(row[c] or "nan") for c in row if c.endswith(("_x", "_y", "_z"))] for row in rows])
    away = np.abs(labels - np.nanmedian(labels, 0))
    return frames, np.where(away > 20 * np.nanquantile(away, 0.9), np.nan, labels)


def normalise(train: np.ndarray, test: np.ndarray) -> list[Tensor]:
    some = train[::32].astype(np.float32)
    ceiling = np.maximum(np.percentile(some, 95, (0, 2, 3), keepdims=True), 255).astype(np.float32)
    mean, deviation = (measure(np.minimum(some, ceiling), (0, 2, 3), keepdims=True) for measure in (np.mean, np.std))

    def scaled(part: np.ndarray) -> Tensor:
        return torch.from_numpy((np.minimum(part, ceiling) - mean) / (deviation + 1)).bfloat16()

    return [torch.cat([scaled(part) for part in np.array_split(raw, 32)]) for raw in (train, test)]


class Regressor(nn.Module):
    def __init__(self, form: str, views: int, side: int, channels: int, outputs: int) -> None:
        super().__init__()
        if form == "small":
            layers, inputs = [], channels
            for width, size, stride in [
                (32, 4, 4),
                (32, 3, 1),
                (64, 3, 2),
                (64, 3, 1),
                (96, 3, 2),
                (96, 3, 1),
                (16, 1, 1),
            ]:
                convolution = nn.Conv2d(inputs, width, size, stride, int(size == 3), bias=False)
                layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                inputs = width
            self.body = nn.Sequential(*layers, nn.Flatten())
            self.head = nn.Sequential(
                nn.Linear(views * 16 * (side // 16) ** 2, 256), nn.GELU(), nn.Linear(256, outputs)
            )
        else:
            self.body = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=channels, num_classes=0)
            self.head = nn.Linear(512 * views, outputs)

    def forward(self, frames: Tensor) -> Tensor:
        images = frames.permute(0, 1, 4, 2, 3).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, BFLOAT16):
            features = self.body(images if BFLOAT16 else images.float())
        return self.head(features.float().reshape(len(frames), -1))


def augment(frames: Tensor, reach: int) -> Tensor:
    frames[..., :3] *= torch.empty(*frames.shape[:2], 1, 1, 3).uniform_(0.92, 1.08).bfloat16()
    if not reach:
        return frames
    return torch.stack([frame.roll(torch.randint(-reach, reach + 1, (2,)).tolist(), (1, 2)) for frame in frames])


def run(form: str, data: Path, seconds: float, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    is_rig, read = (data / "true_cameras.json").exists(), read_rig if (data / "lazydata").exists() else read_table
    side = (224 if form == "best" else 112) if is_rig else 160
    (x, y), (test_x, test_y) = [read(data, part, side) for part in ("train", "test")]
    views, channels = (1, 3) if form == "best" else (x.shape[1], 4)
    x, test_x = normalise(x[:, :views, ..., :channels], test_x[:, :views, ..., :channels])
    centre, scale = np.nanmean(y, 0), np.nanstd(y, 0).mean()
    target = torch.tensor((y - centre) / scale, dtype=torch.float32)
    model = Regressor(form, views, side, channels, y.shape[1]).to(memory_format=torch.channels_last)
    reach = 0 if is_rig or form == "small" else 4  # position is a rig's signal; only a pooled head can spare it

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    began, seen = time.monotonic(), 0
    while (done := (time.monotonic() - began) / seconds) < 1:
        rows = torch.randint(len(x), (BATCH,))
        optimizer.param_groups[0]["lr"] = 2e-3 * min(done / 0.03 + 0.01, 1, (1 - done) / 0.7)
        optimizer.zero_grad()
        error = (model(augment(x[rows], reach)) - target[rows].nan_to_num()) * target[rows].isfinite()
        error.square().mean().backward()
        optimizer.step()
        seen += BATCH
    model.eval()
    with torch.no_grad():
        guess = torch.cat([model(frames) for frames in test_x.split(32)]).numpy() * scale + centre
    rmse, of_mean = (float(np.sqrt(np.nanmean((points - test_y) ** 2))) for points in (guess, centre))
    return {"rmse": rmse, "rmse_of_mean": of_mean, "epochs": seen / len(x)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("form", choices=FORMS)
    parser.add_argument("data", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    print(json.dumps(run(**vars(parser.parse_args()))))
