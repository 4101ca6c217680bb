from pathlib import Path

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.splits import by_novelty, novel_poses, split


def dataset(count, **more):
    return Dataset(Path(), list(map(str, range(count))), [], ["a"], np.ones((count, 1, 3)), None, None, [], **more)


@given(st.integers(10, 5000))
def test_a_few_blocks_of_time_are_held_out_whatever_the_order_of_rows(count):
    times = np.random.default_rng(count).permutation(count)
    train, held = split(dataset(count, times=times))
    assert sorted([*train, *held]) == list(range(count))
    assert 0.04 * count <= len(held) <= 0.15 * count
    assert np.count_nonzero(np.diff(times[held]) != 1) < 4


@given(st.lists(st.integers(1, 300), min_size=2, max_size=30).filter(lambda sizes: sum(sizes) >= 10))
def test_groups_stay_whole_and_training_keeps_three_quarters(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    train, held = split(dataset(len(groups), groups=list(groups)))
    if any(0.05 <= size / len(groups) <= 0.25 for size in sizes):
        assert not set(groups[train]) & set(groups[held])
    assert 0.01 * len(groups) < len(held) <= len(groups) / 4


def test_a_stray_group_is_never_all_that_is_held_out():
    for sizes, count in (([300, 1, 300], 60), ([150, 1, 150, 150, 150], 150), ([399, 1], 40)):
        groups = np.repeat(np.arange(len(sizes)), sizes).astype(str)
        assert len(split(dataset(len(groups), groups=list(groups)))[1]) == count


def test_only_held_out_poses_that_differ_from_training_and_from_each_other_count():
    poses = torch.randn(60, 4, 3, generator=torch.Generator().manual_seed(0))
    assert novel_poses(poses[40:], poses[:40]) == 20
    assert novel_poses(poses[:20] + 0.01, poses[:40]) == 0
    assert novel_poses(poses[40:43].repeat_interleave(30, 0), poses[:40]) == 3


def test_thinning_keeps_every_distinct_pose_before_any_near_duplicate():
    rng = np.random.default_rng(0)
    pose = np.r_[np.arange(60), np.zeros(2000, int), np.ones(300, int)]  # the robot mostly rests
    labels = rng.normal(size=(60, 4, 3))[pose] + rng.normal(0, 1e-4, (len(pose), 4, 3))
    assert sorted(pose[by_novelty(labels)[:60]]) == list(range(60))
