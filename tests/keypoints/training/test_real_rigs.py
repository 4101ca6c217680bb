"""Recordings with the flaws of real ones."""

import csv

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from PIL import Image

import digitus
from digitus.keypoints.calibration import self_calibration
from digitus.keypoints.experiments.scene import CAMERAS, FOCAL, camera_matrix
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.models import triangulator
from digitus.keypoints.preprocess.labels import frame_times
from digitus.keypoints.preprocess.screening import absurd
from digitus.keypoints.preprocess.splits import distinct_poses
from digitus.keypoints.training import design

pytestmark = pytest.mark.usefixtures("without_report", "smallest_model")
SMALL = {"views": "top,left", "resize": 48}


@pytest.fixture(scope="module")
def rows(scene):
    return list(csv.DictReader((scene / "train.csv").read_text().splitlines()))


def label_of(row):
    return {name: float(cell) for name, cell in row.items() if name[-2:] in ("_x", "_y", "_z")}


def test_wrong_labels_spoil_neither_the_points_nor_sigma(edited, rows, frames, tmp_path):
    def spoil(n, row):
        if n % 50 == 0:
            return row | {name: 1000 * value for name, value in label_of(row).items()}
        return n % 25 == 0 and row | label_of(rows[n - 7])

    digitus.train(edited(spoil, count=400), tmp_path / "run", epochs=6, **SMALL)
    seen = digitus.load(tmp_path / "run").predict(*frames[:2])
    error = np.abs(seen.points - frames[2])
    assert error.mean() < 0.004 and np.median(seen.sigma) < 3 * error.mean()


def test_only_labels_beyond_a_gap_are_absurd():
    labels = np.random.default_rng(0).standard_t(5, (2000, 3, 3))
    labels[:, 2] = 0
    assert not absurd(labels).any()
    labels[5, 1], labels[9] = 900, np.nan
    assert np.argwhere(absurd(labels)).tolist() == [[5, 1]]


def test_a_video_counts_by_its_moves_and_not_by_its_frames():
    poses = torch.randn(200, 21, 3, generator=torch.Generator().manual_seed(0))
    glides = poses[:-1, None].lerp(poses[1:, None], torch.arange(30.0).view(-1, 1, 1) / 30).flatten(0, 1)
    assert distinct_poses(poses) == distinct_poses(poses.repeat_interleave(30, 0)) == 200
    assert 200 < distinct_poses(glides) < 600


def test_times_are_counted_in_frames_and_recordings_are_kept_apart(edited):
    table = edited(lambda n, row: row | {"group": "ba"[n // 3], "time": [0, 0.1, 0.3][n % 3] / 2 + 7}, count=6)
    moments, period = frame_times(open_dataset(table, "train"))
    np.testing.assert_allclose(np.diff(moments.reshape(2, 3)) * period, [[0.05, 0.1]] * 2)
    assert moments[0] > moments[5] + 100


def test_many_keypoints_take_turns_and_may_be_constant_or_out_of_view(edited, tmp_path, monkeypatch):
    monkeypatch.setattr(triangulator, "DROPOUT", triangulator.Dropout(most_patches=16))

    def more(_, row):
        mixes = {
            f"m{i}_{a}": float(row[f"index_{a}"]) * (1 - i / 9) + float(row[f"ring_{a}"]) * i / 9
            for i in range(1, 6)
            for a in "xyz"
        }
        return row | mixes | {f"{name}_{a}": at for name, at in (("still", 0.01), ("away", 0.3)) for a in "xyz"}

    run = digitus.train(edited(more, count=400), tmp_path / "run", epochs=6, **SMALL)
    test = edited(more, part="test")
    error = digitus.predict(run, test, tmp_path / "points.csv").points - open_dataset(test, "test").labels
    assert np.abs(error[:, :-2]).mean() < 0.005 and np.abs(error[:, -2:]).max() < 1e-6


@pytest.fixture(scope="module")
def cropped(scene, tmp_path_factory):
    """The top view cropped to the fingertips, whose labels are in its frame and relative to the thumb's."""
    folder, dataset = tmp_path_factory.mktemp("followed"), open_dataset(scene, "train")
    matrix = camera_matrix(CAMERAS["top"], 96).double().numpy()
    lifted = dataset.labels @ matrix[:, :3].T + matrix[:, 3]
    points = lifted @ np.linalg.inv([[48 * FOCAL, 0, 47.5], [0, 48 * FOCAL, 47.5], [0, 0, 1]]).T
    lines = ["top_rgb," + ",".join(f"{name}_{axis}" for name in dataset.keypoints for axis in "xyz")]
    for row, (pixels, label) in enumerate(zip(lifted[..., :2] / lifted[..., 2:], points, strict=True)):
        middle, half = (pixels.min(0) + pixels.max(0) + 1) / 2, 0.8 * np.ptp(pixels, axis=0).max()
        picture = Image.fromarray(dataset.read(row, ["top"])[0].rgb)
        picture.transform((64, 64), Image.Transform.EXTENT, (*middle - half, *middle + half)).save(
            folder / f"{row}.png"
        )
        lines.append(f"{row}.png," + ",".join(map(str, (label - label[-1]).ravel())))
    (folder / "train.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def followed(cropped, monkeypatch):
    # With four keypoints, a fixed camera explains these crops just as well.
    monkeypatch.setattr(self_calibration, "LIKENESS", self_calibration.LikenessConfig(found=1))
    return cropped


def test_pictures_cropped_to_their_subject_are_learned_without_internet_access(followed, tmp_path, monkeypatch, caplog):
    def offline(*arguments, **options):
        raise OSError("no route to the hub")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    monkeypatch.setattr(design, "DESIGN", design.DesignConfig(resnet_samples=0))
    run = digitus.train(followed, tmp_path, epochs=20, resize=48)
    assert "starts from scratch" in caplog.text and "no route to the hub" in caplog.text
    labels = open_dataset(followed, "train").labels
    assert run.pipeline.config.model == "lifter"
    assert run.held_out.rmse_mm < 0.5 * 1000 * np.sqrt(np.mean((labels - labels.mean(0)) ** 2))


def test_few_frames_and_enough_time_bring_pretrained_features(followed, tmp_path, monkeypatch, caplog):
    try:
        published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except Exception as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    monkeypatch.setattr(design, "DESIGN", design.DesignConfig(resnet_samples=0))
    with caplog.at_level("INFO"):
        digitus.train(followed, tmp_path, epochs=1, resize=32, lr=1e-6)
    assert "Chose pretrained" in caplog.text
    ours = digitus.load(tmp_path).run.pipeline.network.heatmaps.deep[0].conv1.weight
    np.testing.assert_allclose(ours.detach(), published.layer3[0].conv1.weight.detach(), atol=1e-3)
