import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.geometry.warps import project
from digitus.keypoints.models.triangulator import back_project, worst_miss
from digitus.keypoints.training.batches import RIVALS, batch_order, by_motion, with_hard_examples


@given(count=st.integers(2, 60), size=st.integers(2, 20), seed=st.integers(0, 9))
def test_the_first_pass_shows_every_sample_once_however_difficult(count, size, seed):
    steps, difficulty = range(-(-count // size)), torch.arange(count).float()
    seen = torch.cat(
        [with_hard_examples(batch_order(count, size, seed, step), difficulty, seed, step) for step in steps]
    )
    assert sorted(seen[:count].tolist()) == list(range(count))


def test_later_the_most_difficult_come_up_more_often_and_none_is_forgotten():
    difficulty = torch.arange(100.0)
    seen = torch.cat([with_hard_examples(batch_order(100, 16, 0, step), difficulty, 0, step) for step in range(7, 500)])
    assert (seen >= 90).float().mean() == pytest.approx((0.1 + 1 - 0.9**RIVALS) / 2, abs=0.02)
    assert seen.bincount().min() > 20


def test_difficulty_is_how_far_a_counted_view_looks_past_its_point():
    cameras, points = torch.eye(4)[torch.tensor([[0, 1, 3], [2, 1, 3]])], torch.zeros(2, 3, 3)
    pixels = project(cameras, points[:, None])
    pixels[:, 1, 2] += torch.tensor([0.3, 0.4])
    observations = back_project(cameras, torch.eye(3)[[2, 0]], pixels, torch.ones(2, 2, 3, 1), torch.zeros(2, 2, 3, 2))
    counted = torch.tensor([[True, True], [True, False]])
    assert worst_miss(observations, points, counted).tolist() == pytest.approx([0.5, 0])


def test_a_robot_at_rest_is_drawn_less_often_and_no_sample_is_lost():
    path = torch.cat([torch.zeros(50), torch.arange(1.0, 51)])
    counts = by_motion(path[:, None, None].expand(-1, 2, 3)).bincount()
    assert counts.min() >= 1 and counts[50:].sum() / counts[:50].sum() == pytest.approx(1.15 / 0.15, rel=0.05)
