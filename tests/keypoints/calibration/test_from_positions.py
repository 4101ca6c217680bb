"""Cameras and models for video that has positions alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from digitus.keypoints.calibration.from_positions import calibrate_from_positions
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.models.crop_layout import mingling_fingers
from digitus.keypoints.training.preparation import decode
from digitus.keypoints.training.settings import Settings


def test_unrelated_poses_are_not_tracked(scene):
    dataset = open_dataset(scene, "train").subset(np.arange(40))
    assert calibrate_from_positions(decode(dataset, Settings()), "m", 0.2) is None


def test_a_table_of_video_gets_a_rough_camera_that_moves_the_tip_as_the_true_one_does(dotted_arm, truth):
    whole = open_dataset(dotted_arm, "train")
    floor = np.random.default_rng(0).integers(0, 120, (6, 40, 1), np.uint8).repeat(6, 0).repeat(6, 1)

    def read(row, names):
        frames = whole.read(row, names)
        return [one._replace(rgb=np.maximum(one.rgb, np.pad(floor, ((144, 0), (0, 0), (0, 0))))) for one in frames]

    table = replace(whole, read=read, recordings=(), robot=None, angles=None, frame_numbers=None)
    (found,) = calibrate_from_positions(decode(table, Settings(views=("side",))), "m", 0.2).cameras
    assert found.name == "side" and not found.trusted and found.link is None
    ours, true = (camera.project(whole.labels[:, 0]) for camera in (found.camera, truth.cameras["side"]))
    assert all(np.corrcoef(ours[:, axis], true[:, axis])[0, 1] > 0.8 for axis in range(2))


@pytest.mark.parametrize(("own", "shared", "mingling"), [(1, 0, True), (0.05, 1, False)])
def test_fingers_mingle_only_if_each_roams_the_workspace_by_itself(own, shared, mingling):
    moves = torch.rand(500, 5, 3, generator=torch.Generator().manual_seed(0))
    assert mingling_fingers(own * moves[:, 1:] + shared * moves[:, :1]) == mingling
