"""The stages before training, each called alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from digitus.keypoints.calibration.self_calibration import FoundCameras, self_calibrate
from digitus.keypoints.experiments.scene import CAMERAS, camera_at
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.training.budget import ComputeBudget
from digitus.keypoints.training.design import build_pipeline
from digitus.keypoints.training.preparation import calibrate, decode, synchronise
from digitus.keypoints.training.settings import Settings, resolve

TRUE = [camera_at(position, 96) for position in CAMERAS.values()]


@pytest.fixture(scope="module")
def samples(scene):
    return decode(open_dataset(scene, "train"), Settings())


def pixels_off(camera, true, points):
    return np.linalg.norm(camera.project(points) - true.project(points), axis=-1).mean()


def test_labels_two_rows_late_are_put_back_where_they_were(samples):
    truth = samples.dataset.labels
    late = replace(samples.dataset, labels=np.roll(truth, -2, 0), times=np.arange(400) / 25)
    mended = synchronise(decode(late, Settings()), Settings())
    assert (mended.delay.frames, mended.delay.seconds) == (2, pytest.approx(0.08))
    labels, known = (mended.labels * mended.scale + mended.centre).numpy(), mended.rows >= 2
    np.testing.assert_allclose(labels[known], truth[mended.rows[known]], atol=1e-6)
    assert synchronise(samples, Settings()).delay is None


def test_the_search_ends_in_physical_cameras_that_project_the_labels(samples):
    found = calibrate(samples, Settings())
    assert found.trusted == [True] * 3 and found.framing is None
    for camera, true in zip(found.cameras, TRUE, strict=True):
        assert pixels_off(camera, true, samples.dataset.labels) < 0.3
        assert camera.credible and np.linalg.norm(camera.position - true.position) < 3 * camera.position_sigma
        assert not camera.mirrored and camera.intrinsics[0, 1] == 0


def test_frames_that_do_not_go_with_their_labels_give_no_camera(samples):
    backwards = replace(samples, labels=samples.labels.flip(0), rows=samples.rows[::-1])
    found = self_calibrate(backwards, known=[None, TRUE[1], TRUE[2]])
    assert found.cameras[0] is None and found.cameras[1] is TRUE[1] and max(found.likeness) < 0.1


@pytest.mark.parametrize("crop", ["auto", "top=4:0:90:80"])
def test_a_model_gives_back_the_cameras_that_it_was_given(samples, crop):
    given = FoundCameras.given([TRUE[0], None, replace(TRUE[2], link="wrist")])
    pipeline = build_pipeline(samples, given, resolve({"crop": crop}), ComputeBudget(0, True, 0))
    top, left, right = pipeline.cameras()
    assert left is right is None
    assert pixels_off(top, TRUE[0], samples.dataset.labels) < 1e-3
    np.testing.assert_allclose(top.position, CAMERAS["top"], atol=1e-4)
    axis = pipeline.network.rig.axes[0]  # which comes from the depth frames
    assert float(axis @ torch.tensor(TRUE[0].rotation[2]).float()) > 0.99
