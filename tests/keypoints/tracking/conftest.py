import numpy as np
import pytest
import torch

from digitus.keypoints.experiments import scene


@pytest.fixture(scope="package")
def film(frames):
    """The scene's fingers as they bend and stretch for 40 frames: colour, depth and labels."""
    rng, side = np.random.default_rng(0), frames[0].shape[2]
    bends = 0.45 + 0.3 * np.sin(0.12 * np.arange(40)[:, None] + np.arange(4))
    poses = [scene.pose_fingers(np.random.default_rng(1), 1, (bend[:, None], bend[:, None])) for bend in bends]
    beads, ball = torch.cat(poses), torch.tensor([0, 0, 0.04, 1, 0, 0]).expand(40, 6)
    cameras = [scene.camera_matrix(position, side) for position in scene.CAMERAS.values()]
    views = [scene.photograph(scene.draw_background(camera, side), camera, beads, ball) for camera in cameras]
    return *scene.sense(torch.stack(views, 1).numpy(), rng), beads[:, :, -1].numpy()
