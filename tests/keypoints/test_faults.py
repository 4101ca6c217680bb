"""What happens when cameras fail after training."""

import numpy as np
import pytest
import torch

import digitus
from digitus import CameraWarning, Fault
from digitus.keypoints.inference.predictor import Model


@pytest.fixture(scope="module")
def model(run):
    return digitus.load(run.folder)


def honest(seen, labels):
    return np.mean(np.abs(seen.points - labels) < 2 * seen.sigma) > 0.85


def without_left(model, rgb, depth):
    return model.predict(*({"top": kind[:, 0], "right": kind[:, 2]} for kind in (rgb, depth)))


@pytest.mark.parametrize(
    "spoil",
    [lambda views: 0 * views[:, 1], lambda views: views[:, 0], lambda views: views[:, 1, ::-1]],
    ids=["covered", "another's", "upside down"],
)
def test_a_camera_that_looks_wrong_is_named_and_the_others_carry_on(model, frames, spoil):
    rgb, depth = (np.stack([kind[:, 0], spoil(kind), kind[:, 2]], 1) for kind in frames[:2])
    with pytest.warns(CameraWarning, match="'left'") as warned:
        seen = model.predict(rgb, depth)
    assert any("'left' does not look as it did" in str(one.message) for one in warned)
    assert (seen.used == [True, False, True]).all()
    np.testing.assert_allclose(seen.points, without_left(model, rgb, depth).points, atol=1e-5)


def test_a_frozen_camera_is_outvoted(model, frames):
    rgb, depth = (np.stack([kind[:, 0], np.roll(kind[:, 1], 5, 0), kind[:, 2]], 1) for kind in frames[:2])
    with pytest.warns(CameraWarning, match="disagrees"):
        seen = model.predict(rgb, depth)
    outvoted = seen.faults[:, 1] == Fault.OUTVOTED
    assert outvoted.mean() > 0.8 and seen.used[:, [0, 2]].all() and not seen.used[outvoted, 1].any()
    np.testing.assert_allclose(seen.points[outvoted], without_left(model, rgb, depth).points[outvoted], atol=1e-5)
    assert honest(seen, frames[2])


def test_two_cameras_that_disagree_widen_sigma(model, frames):
    with pytest.warns(CameraWarning, match="sigma is widened"):
        seen = model.predict(*({"top": kind[:, 0], "right": np.roll(kind[:, 2], 5, 0)} for kind in frames[:2]))
    assert seen.sigma.mean() > 4 * without_left(model, *frames[:2]).sigma.mean()
    assert honest(seen, frames[2])


def test_with_no_believable_view_the_answer_is_the_training_mean(model, frames, scene):
    labels = np.loadtxt(scene / "train.csv", delimiter=",", skiprows=1, usecols=range(-12, 0)).reshape(-1, 4, 3)
    with pytest.warns(CameraWarning) as warned:
        seen = model.predict(np.roll(frames[0][0], 1, 0), np.roll(frames[1][0], 1, 0))
    assert "training mean" in str(warned[-1].message) and not seen.used.any()
    np.testing.assert_allclose(seen.points, labels.mean(0), atol=1e-3)
    np.testing.assert_allclose(seen.sigma, labels.std(0), rtol=0.05)


def test_bgr_is_named_and_gives_the_points_of_rgb(model, frames):
    rgb, depth, _ = frames
    with pytest.warns(CameraWarning, match="BGR"):
        seen = model.predict(rgb[..., ::-1], depth)
    np.testing.assert_allclose(seen.points, model.predict(rgb, depth).points, atol=1e-5)


@pytest.mark.parametrize("factor", [0.001, 0.1, 4, 10, 1000])
def test_depth_in_another_unit_is_named_and_left_out(model, frames, factor):
    rgb, depth, labels = frames
    with pytest.warns(CameraWarning, match="another unit"):
        seen, blank = model.predict(rgb, depth * float(factor)), model.predict(rgb, {})
    assert (seen.faults & Fault.DEPTH).all() and seen.used.all()
    np.testing.assert_array_equal(seen.points, blank.points)
    assert honest(seen, labels)


@pytest.mark.filterwarnings("ignore:.*disagrees")
@pytest.mark.parametrize("light", [(1, 1, 1), (0.6, 0.55, 0.5), (0.9, 1, 1.05)])
def test_other_lighting_is_no_fault(model, frames, light):
    faults = model.predict((frames[0] * light).clip(0, 255).astype(np.uint8), frames[1]).faults
    assert not (faults & (Fault.STRANGE | Fault.BGR | Fault.DEPTH)).any() and faults.any(1).mean() < 0.1


@pytest.mark.parametrize("model", ["triangulator", "small"])
@pytest.mark.usefixtures("without_report", "smallest_model")
def test_without_a_background_a_foreign_picture_still_gives_no_confident_point(scene, frames, tmp_path, model):
    digitus.train(scene, tmp_path, epochs=4, model=model, resize=48, views="top", steady=False)
    rgb, depth, labels = frames
    model = digitus.load(tmp_path)
    assert not model.predict(rgb, depth).faults.any()
    for foreign in (np.full_like(rgb, 30), np.random.default_rng(0).integers(256, size=rgb.shape, dtype=np.uint8)):
        with pytest.warns(CameraWarning):
            seen = model.predict(foreign, depth)
        assert not seen.used.any() and honest(seen, labels)


def test_predict_counts_the_samples_with_each_fault_and_keeps_their_rows(command, run, edited, tmp_path):
    table = edited(lambda number, row: number < 3 and row | {"left_rgb": row["top_rgb"]}, part="test")
    status, output, error = command("predict", run.folder, table, "--out", tmp_path / "points.csv")
    assert status == 0 and "24 rows" in output
    assert "In 3 of 24 samples: Camera 'left' does not look as it did" in error


def test_a_keypoint_that_is_mistaken_for_another_leaves_neither_confident(model, frames, monkeypatch):
    network, locate = model.run.pipeline.network, model.run.pipeline.network.locate

    def first(point):
        pipeline = model.run.pipeline
        return (point * pipeline.scale + pipeline.centre - torch.tensor(before.points[0, 0])).abs().amax() < 1e-4

    def mistaken(*inputs):
        points = locate(*inputs)
        points.mean[0, 3] = torch.where(first(points.mean[0, 0]), points.mean[0, 0], points.mean[0, 3])
        return points

    rgb, depth = frames[0][:4], frames[1][:4]
    before = model.predict(rgb, depth)
    monkeypatch.setattr(network, "locate", mistaken)
    seen = Model(model.run).predict(rgb, depth)
    np.testing.assert_allclose(seen.sigma[0, [0, 3]], model.predict(0 * rgb[0], {}).sigma[[0, 3]])
    np.testing.assert_array_equal(seen.sigma[1:], before.sigma[1:])
    assert before.sigma[0].max() < 0.5 * seen.sigma[0, 0].min() and not seen.ok[0, [0, 3]].any()
