"""The geometry of virtual cameras, and how the voter lays out its crops."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.handover import Placement
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.warps import grid, lift
from digitus.keypoints.models.crop_layout import find_hands
from digitus.keypoints.models.virtual_cameras import Crops, RealCameras
from digitus.keypoints.preprocess.view import View

SEEDS, SIZE = st.integers(0, 10**6), (200, 160)
VIEW = View("a", SIZE[::-1], None, 1, 1.0)


def camera_of(rng):
    intrinsics = np.array([[rng.uniform(150, 250), 0, 99.5], [0, rng.uniform(150, 250), 79.5], [0, 0, 1]])
    distortion = np.array([rng.uniform(-0.2, 0.1), 0.02, 0.002, -0.001, 0])
    return Camera(SIZE, intrinsics, distortion, Rotation.random(rng=rng).as_matrix(), np.array([0, 0, 10.0]))


def holding(*placements):
    cameras = RealCameras(torch.tensor([SIZE]).float(), len(placements)).requires_grad_(False)
    cameras.place(0, VIEW, placements, torch.zeros(3), torch.ones(()))
    return cameras


def random_crop(seed):
    """Return a camera, and a crop of a picture whose first two channels hold each pixel's x and y."""
    rng = np.random.default_rng(seed)
    cameras = holding(Placement(camera := camera_of(rng), torch.eye(3)))
    planes = torch.zeros(1, 4, *SIZE[::-1])
    planes[0, :2] = torch.from_numpy(np.indices(SIZE[::-1])[::-1].copy())
    frames = cameras.frames(planes, torch.eye(3)[None], torch.tensor([0]))
    target, roll = torch.tensor(rng.uniform(-0.7, 0.7, (1, 1, 3))).float(), torch.full((1, 1), rng.uniform(-3, 3))
    return camera, cameras, frames, Crops.at(frames, target, torch.ones(1, 1), roll), target


@given(SEEDS)
def test_each_pixel_of_a_crop_shows_what_the_real_camera_sees_along_its_ray(seed):
    camera, cameras, frames, crops, _ = random_crop(seed)
    points = crops.points(torch.cat([grid(8, 8), torch.linspace(-1, 1, 64)[:, None]], 1)[None, None])
    shown = cameras.render(frames, crops, 8)[0, 0, :, :2]
    np.testing.assert_allclose(shown, camera.project(points[0, 0].double().numpy()), atol=0.01)


@given(SEEDS)
def test_coordinates_points_and_planes_agree(seed):
    *_, crops, target = random_crop(seed)
    points = target[:, :, None] + torch.randn(1, 1, 5, 3, generator=torch.Generator().manual_seed(seed))
    torch.testing.assert_close(crops.coordinates(target[:, :, None]), torch.zeros(1, 1, 1, 3), atol=1e-4, rtol=0)
    torch.testing.assert_close(crops.points(crops.coordinates(points)), points, atol=1e-4, rtol=0)
    planes, _ = crops.planes(crops.coordinates(points))
    assert (planes * lift(points)[..., None, :]).sum(-1).abs().max() < 1e-4
    assert (planes[..., :3] @ planes[..., :3].mT - torch.eye(3)).abs().max() < 1e-5


def test_a_picture_gets_the_placement_whose_motion_is_nearest():
    rng, shifted = np.random.default_rng(0), torch.tensor([[1.0, 0, 30], [0, 1, 0], [0, 0, 1]])
    first, second = camera_of(rng), camera_of(rng)
    bump = torch.tensor([[1.0, 0, 2], [0, 1, -1], [0, 0, 1]])
    cameras = holding(Placement(first, torch.eye(3)), Placement(second, shifted))
    frames = cameras.frames(torch.zeros(2, 4, 1, 1), torch.stack([bump @ shifted, bump]), torch.tensor([0, 0]))
    np.testing.assert_allclose(frames.position, [second.position, first.position], atol=1e-5)
    torch.testing.assert_close(frames.motion, bump.expand(2, 3, 3))


def test_keypoints_that_stay_together_share_a_crop():
    generator = torch.Generator().manual_seed(0)
    wrists = 3 * torch.randn(100, 2, 3, generator=generator)
    labels = wrists[:, [0, 1, 0, 1, 0]] + 0.1 * torch.randn(100, 5, 3, generator=generator)
    assert sorted(find_hands(labels, 1.0)) == [(0, 2, 4), (1, 3)]
