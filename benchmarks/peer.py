"""The peer: what a capable user would write instead, given the same seconds with the data already decoded.

    python benchmarks/peer.py FORM DATA SECONDS --out FILE.csv

best     the best public recipe for the course's data, cut to fit the time: a pretrained ResNet-18 on view 0's colour
views    the same on every view, with depth, features concatenated
spatial  the usual encoder of robot learning: a pretrained ResNet-18 and a spatial softmax on every view
small    a small CNN from scratch on every view, whose head keeps position

All get channels-last, a schedule, light augmentation, and bfloat16 where the processor has it, which the public entries
did not. It shares no code with digitus, and prints how far it got as a line of JSON.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from samples import Samples, read_parts, rival_parser, write_predictions
from torch import Tensor, nn

FORMS = ["best", "views", "spatial", "small"]
BACKBONE = "resnet18.a1_in1k"
SMALL = [(32, 4, 4), (32, 3, 1), (64, 3, 2), (64, 3, 1), (96, 3, 2), (96, 3, 1), (16, 1, 1)]  # width, size, stride
BATCH = 16
BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # emulating it would cripple the peer


def shrink(bgr: np.ndarray, depth: np.ndarray | None, side: int) -> np.ndarray:
    """Return (side, side, 4) uint16: colour, then depth in the sensor's unit, 0 where it has none."""
    size = (side, side)
    far = np.zeros(size) if depth is None else cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.dstack([cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)[..., ::-1], far]).astype(np.uint16)


def decode(samples: Samples, side: int) -> np.ndarray:
    """Return the frames (N, V, side, side, 4). What a camera lacks or dropped is black."""

    def view(place: int, colour: Path | None, depth: Path | None) -> np.ndarray:
        bgr = cv2.imread(str(colour)) if colour else np.zeros((side, side, 3), np.uint8)
        if depth and depth.suffix == ".npy":
            return shrink(bgr, np.load(depth, "r")[place], side)
        return shrink(bgr, depth and cv2.imread(str(depth), cv2.IMREAD_UNCHANGED), side)

    def sample(colour: list, depth: list) -> list[np.ndarray]:
        return list(map(view, range(len(colour)), colour, depth, strict=True))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.stack(list(pool.map(sample, samples.colour, samples.depth)))


def normalise(train: np.ndarray, test: np.ndarray) -> list[Tensor]:
    some = train[::32].astype(np.float32)
    ceiling = np.maximum(np.percentile(some, 95, (0, 2, 3), keepdims=True), 255).astype(np.float32)
    mean, deviation = (measure(np.minimum(some, ceiling), (0, 2, 3), keepdims=True) for measure in (np.mean, np.std))

    def scaled(part: np.ndarray) -> Tensor:
        return torch.from_numpy((np.minimum(part, ceiling) - mean) / (deviation + 1)).bfloat16()

    return [torch.cat([scaled(part) for part in np.array_split(raw, 32)]) for raw in (train, test)]


class SpatialSoftmax(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        heat = maps.float().flatten(2).softmax(-1).view_as(maps)
        ramp = torch.linspace(-1, 1, maps.shape[-1])
        return torch.cat([(heat.sum(2) * ramp).sum(-1), (heat.sum(3) * ramp).sum(-1)], 1)


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 256), nn.GELU(), nn.Linear(256, outputs))


class Regressor(nn.Module):
    def __init__(self, form: str, views: int, side: int, channels: int, outputs: int) -> None:
        super().__init__()
        if form == "small":
            layers, inputs = [], channels
            for width, size, stride in SMALL:
                convolution = nn.Conv2d(inputs, width, size, stride, int(size == 3), bias=False)
                layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                inputs = width
            self.body = nn.Sequential(*layers, nn.Flatten())
            self.head = perceptron(views * 16 * (side // 16) ** 2, outputs)
            return
        self.body = timm.create_model(BACKBONE, pretrained=True, in_chans=channels, num_classes=0)
        self.head = nn.Linear(512 * views, outputs)
        if form == "spatial":
            self.body = nn.Sequential(*list(self.body.children())[:7], nn.Conv2d(256, 64, 1), SpatialSoftmax())
            self.head = perceptron(128 * views, outputs)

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


def run(form: str, data: Path, seconds: float, out: Path, seed: int, label_lead: float, moving: bool) -> dict:
    torch.manual_seed(seed)
    side = (224 if form == "best" else 112) if (data / "true_cameras.json").exists() else 160  # a hand rig, or not
    train, test = read_parts(data, label_lead)
    x, test_x, y = decode(train, side), decode(test, side), train.labels
    views, channels = (1, 3) if form == "best" else (x.shape[1], 4 if x[::32, ..., 3].any() else 3)
    x, test_x = normalise(x[:, :views, ..., :channels], test_x[:, :views, ..., :channels])
    centre, scale = np.nanmean(y, 0), np.nanstd(y, 0).mean()
    target = torch.tensor((y - centre) / scale, dtype=torch.float32)
    model = Regressor(form, views, side, channels, y.shape[1]).to(memory_format=torch.channels_last)
    reach = 4 if moving and form in ("best", "views") else 0  # only a pooled head can spare the position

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
    spent = time.monotonic() - began
    model.eval()
    with torch.no_grad():
        guess = torch.cat([model(frames) for frames in test_x.split(32)]).numpy() * scale + centre
    write_predictions(out, test, guess)
    return {"training_seconds": round(spent, 2), "steps": seen // BATCH, "epochs": seen / len(x)}


if __name__ == "__main__":
    parser = rival_parser(__doc__, FORMS)
    parser.add_argument("--moving", action="store_true", help="the camera moves, so pictures may be shifted")
    print(json.dumps(run(**vars(parser.parse_args()))))
