import pytest
import torch

from digitus.keypoints.calibration.roundness import RADII, centre_camera, ring_responses
from digitus.keypoints.geometry.warps import grid, lift, project

SIDE = 48
CELL = 2 / SIDE
CAMERA = torch.tensor([[0.3, 0.05, 0.1, 0.05], [-0.08, 0.28, 0.1, -0.05], [-0.03, -0.04, 0.1, 1]])


def fingers(tips, radius, heading, shade):
    """Draw plain fingers on a grey ground, which end around tips (N, K, 2) and point along `heading` (N, K, 1)."""
    along = torch.stack([heading.cos(), heading.sin()], -1)
    offsets = grid(SIDE, SIDE) - tips[:, :, None]
    distance = (offsets - along * (offsets * along).sum(-1, keepdim=True).clamp(-0.6, 0)).norm(dim=-1)
    covered = ((radius - distance) / CELL + 0.5).clamp(0, 1).amax(1).view(-1, 1, SIDE, SIDE)
    return 10 + (shade - 10) * covered + 0.1 * torch.randn(covered.shape)


@pytest.mark.parametrize("shade", [3, 15], ids=["dark", "light"])
def test_a_camera_on_the_finger_behind_the_tip_is_brought_to_the_tip(shade):
    torch.manual_seed(0)
    labels, behind = 3 * torch.rand(128, 2, 3) - 1.5, CAMERA.clone()
    radius = 0.15 / (lift(labels) @ CAMERA[2:].T)
    images = fingers(project(CAMERA, labels), radius, torch.rand(128, 2, 1) - 0.5, shade)
    behind[0, 3] -= 3 * CELL
    found, agreed = centre_camera(behind, images, labels.masked_fill(torch.rand(128, 2, 1) < 0.1, torch.nan))
    assert agreed and (project(found, labels) - project(CAMERA, labels)).norm(dim=-1).mean() < 0.3 * CELL


def test_pictures_with_nothing_round_leave_the_camera_as_it_was():
    torch.manual_seed(0)
    found, agreed = centre_camera(CAMERA, torch.rand(64, 1, SIDE, SIDE), 3 * torch.rand(64, 2, 3) - 1.5)
    assert not agreed and torch.equal(found, CAMERA)


def test_a_disc_answers_at_its_centre_and_its_radius():
    x, y = torch.meshgrid(2 * [torch.arange(SIDE)], indexing="xy")
    disc = (RADII[7] + 0.5 - torch.hypot(x - 30.0, y - 17.0)).clamp(0, 1)
    response = ring_responses(torch.stack([disc, 0 * disc])[:, None])[0]
    assert tuple(map(int, torch.unravel_index(response.argmax(), response.shape))) == (7, 17, 30)
