"""The calibrated rival: project the 3D labels, train sleap-nn on them in 2D, and triangulate its peaks.

    SLEAP/bin/python benchmarks/pose_tool.py FORM DATA SECONDS --cameras FILE.json --out FILE.csv

SLEAP is an environment with Python 3.13 and 'sleap-nn[backbones]==0.3.5'. The form `unet` is trained from scratch, and
`resnet` has a pretrained ResNet-18 as its encoder. It prints how far it got as a line of JSON.

FILE.json has the cameras to use, by name. Each has a 3×4 `matrix` from labels to undistorted pixels. It may have a
`camera_matrix` and `distortion` as in OpenCV, and `moved`: another matrix for each PART/GROUP where it stood elsewhere.
"""

import itertools
import json
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from omegaconf import OmegaConf
from samples import read_parts, rival_parser, write_predictions
from scipy.special import softmax
from sleap_nn.config.model_config import PretrainedConfig, UNetConfig
from sleap_nn.data.confidence_maps import generate_confmaps
from sleap_nn.inference.peak_finding import find_global_peaks
from sleap_nn.training.lightning_modules import SingleInstanceLightningModule as Net

STRIDE, SIGMA, RATE = 4, 1.25, 1.5e-3  # pixels per map cell, a target's width in cells, the top learning rate
NOISES, RARITY = (0.4, 1.2, 20.0), 3  # pixel error of a good, a poor and a wrong peak; log odds against the last two
UNET = UNetConfig(in_channels=3, filters=16, filters_rate=1.5, max_stride=32, output_stride=STRIDE)
RESNET = PretrainedConfig("hf", "timm/resnet18.a1_in1k", out_indices=[1, 2, 3], max_stride=16, output_stride=STRIDE)
RESNET.filters_rate = 1.0  # a narrow decoder
FORMS = {"unet": ("unet", UNET, 4), "resnet": ("pretrained", RESNET, 8)}  # backbone, its settings, batch size


def project(cameras: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Take points (N, K, 3) through cameras (N, V, 3, 4) to pixels (N, V, K, 2)."""
    rays = np.einsum("nvij,nkj->nvki", cameras[..., :3], points) + cameras[:, :, None, :, 3]
    return rays[..., :2] / rays[..., 2:]


def find_crop(pixels: np.ndarray, file: Path, side: int) -> np.ndarray:
    """The 3x3 map from a view's pixels to a square crop of where its training keypoints (N, K, 2) go."""
    size = np.array(cv2.imread(str(file)).shape[1::-1])
    low, high = np.nanpercentile(pixels, [0.05, 99.95], (0, 1)).clip(-0.1 * size, 1.1 * size)
    scale = side / (high - low + 0.16 * (high - low).max())
    return np.vstack([np.column_stack([np.diag(scale), (side - 1 - scale * (low + high)) / 2]), [0, 0, 1]])


def load(files: list[Path | None], camera: dict, crop: np.ndarray, side: int) -> np.ndarray:
    """Return a view's undistorted crops (N, side, side, 3). A dropped frame is black."""
    lens, distortion = np.array(camera.get("camera_matrix", np.eye(3))), np.array(camera.get("distortion", [0.0] * 5))
    maps = cv2.initUndistortRectifyMap(lens, distortion, None, crop @ lens, (side, side), cv2.CV_32FC1)
    x, y = 0.4 * np.sqrt((crop.diagonal()[:2] ** -2 - 1).clip(0.01))  # blur against aliasing
    images = np.zeros((len(files), side, side, 3), np.uint8)
    for row, file in enumerate(files):
        if file:
            image = cv2.GaussianBlur(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), (0, 0), sigmaX=x, sigmaY=y)
            images[row] = cv2.remap(image, *maps, cv2.INTER_LINEAR)
    return images


def augment(image: np.ndarray, pixels: np.ndarray, epoch: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Turn, zoom, shift and gain: mild while the frames are new, stronger as they repeat."""
    side, (turn, zoom, gain) = len(image), rng.uniform(-1, 1, 3) * np.clip(epoch / 20, 0.25, 1)
    motion = cv2.getRotationMatrix2D((side / 2, side / 2), 12 * turn, 1 + 0.1 * zoom)
    motion[:, 2] += side * rng.uniform(-0.03, 0.03, 2)
    image = cv2.convertScaleAbs(cv2.warpAffine(image, motion, (side, side)), alpha=1 + 0.3 * gain)
    return image, pixels @ motion[:, :2].T + motion[:, 2]


def build(kind: str, backbone: UNetConfig | PretrainedConfig, keypoints: int) -> Net:
    head = {"confmaps": {"part_names": [str(k) for k in range(keypoints)], "sigma": SIGMA, "output_stride": STRIDE}}
    net = Net("single_instance", kind, OmegaConf.create({kind: backbone}), OmegaConf.create({"single_instance": head}))
    for weights in net.model.head_layers.parameters():
        torch.nn.init.zeros_(weights)  # start from empty maps: with a random head, short runs can stall
    return net.to(memory_format=torch.channels_last)


def confidence_maps(net: Net, images: np.ndarray) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        return net(torch.from_numpy(images).permute(0, 3, 1, 2)).float()


def train(net: Net, images: np.ndarray, pixels: np.ndarray, batch: int, seconds: float, seed: int) -> int:
    """sleap-nn's training step less its logging, on a schedule that follows the clock. Returns the steps done."""
    optimizer, rng = torch.optim.Adam(net.parameters(), RATE, fused=True), np.random.default_rng(seed)
    order = itertools.chain.from_iterable(rng.permutation(len(images)) for _ in itertools.count())
    steps, start = 0, time.perf_counter()
    while (done := (time.perf_counter() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = RATE * min(done / 0.03 + 0.01, 1, (1 - done) / 0.7)
        epoch = steps * batch / len(images)
        pairs = [augment(images[i], pixels[i], epoch, rng) for i in itertools.islice(order, batch)]
        inputs, points = map(np.stack, zip(*pairs, strict=True))
        targets = generate_confmaps(torch.from_numpy(points).float(), inputs.shape[1:3], SIGMA, STRIDE)
        optimizer.zero_grad()
        net._compute_negative_weighted_loss(confidence_maps(net, inputs), targets, {}).backward()  # its plain MSE
        optimizer.step()
        steps += 1
    return steps


@torch.no_grad()
def detect(net: Net, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sub-pixel peaks (N, V, K, 2) and their heights (N, V, K). Squaring the maps sharpens the refinement."""
    net.eval()
    found = [find_global_peaks(confidence_maps(net, views).clamp(0.02) ** 2, 0.0, "integral", 5) for views in images]
    peaks, heights = map(np.stack, zip(*found, strict=True))
    return peaks * STRIDE, heights.clip(max=1)


def triangulate(cameras: np.ndarray, peaks: np.ndarray, confidence: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Weighted DLT, averaged over each choice of outlying views by its evidence. The training labels are a prior."""
    mean = np.nanmean(known, 0)
    offsets = np.nan_to_num(known - mean)
    prior = np.linalg.inv(np.einsum("nki,nkj->kij", offsets, offsets) / len(known) + 1e-3 * offsets.var() * np.eye(3))
    rows = peaks[..., None] * cameras[:, :, None, 2:] - cameras[:, :, None, :2]  # (N, V, K, 2, 4)
    rows /= (cameras[..., 2, :3] @ mean.T + cameras[..., 2, 3:])[..., None, None]  # by depth: residuals in pixels
    rows[..., 3] += np.einsum("nvkci,ki->nvkc", rows[..., :3], mean)
    noises = np.array(list(itertools.product(NOISES, repeat=cameras.shape[1])))  # (choices, V)
    rarity = (2 * np.log(noises) + RARITY * (noises > NOISES[0])).sum(1, keepdims=True)
    points = []
    for moments in np.einsum("nvk,nvkci,nvkcj->nvkij", confidence**2, rows, rows):
        total = np.tensordot(noises**-2, moments, 1)  # (choices, K, 4, 4)
        normal, pull = prior + total[..., :3, :3], -total[..., :3, 3]
        solved = np.linalg.solve(normal, pull[..., None])[..., 0]
        misfit = total[..., 3, 3] - (pull * solved).sum(-1) + np.linalg.slogdet(normal)[1]
        points.append((softmax(-misfit / 2 - rarity, 0)[..., None] * solved).sum(0))
    return mean + np.array(points)


def run(form: str, data: Path, seconds: float, out: Path, seed: int, label_lead: float, cameras: Path) -> dict:
    torch.manual_seed(seed)
    (kind, backbone, batch), side = FORMS[form], 96 if seconds < 120 else 128
    training, test = read_parts(data, label_lead)
    count, labels = len(training.ids), training.labels.reshape(len(training.ids), -1, 3)
    files = dict(zip(training.cameras, map(list, zip(*training.colour, *test.colour, strict=True)), strict=True))
    views = {name: view for name, view in json.loads(cameras.read_text()).items() if any(files[name])}
    recordings = training.recordings + test.recordings
    matrices = np.array([[v.get("moved", {}).get(name, v["matrix"]) for v in views.values()] for name in recordings])
    pixels = dict(zip(views, project(matrices[:count], labels).swapaxes(0, 1), strict=True))
    crops = {name: find_crop(pixels[name], next(filter(None, files[name])), side) for name in views}
    matrices = np.stack(list(crops.values())) @ matrices
    images = np.stack([load(files[name], views[name], crops[name], side) for name in views], 1)
    present = np.array([[bool(file) for file in files[name][:count]] for name in views]).T
    seen, pixels = images[:count][present], project(matrices[:count], labels)[present]
    net = build(kind, backbone, labels.shape[1])
    began = time.perf_counter()
    steps = train(net, seen, pixels, batch, seconds, seed)
    spent = time.perf_counter() - began
    write_predictions(out, test, triangulate(matrices[count:], *detect(net, images[count:]), labels))
    return {"training_seconds": round(spent, 2), "steps": steps, "epochs": steps * batch / len(seen)}


if __name__ == "__main__":
    parser = rival_parser(__doc__, list(FORMS))
    parser.add_argument("--cameras", type=Path, required=True)
    print(json.dumps(run(**vars(parser.parse_args()))))
