"""What is known of the cameras: found before training, and refined during it."""

import torch
from torch import Tensor, nn


class Rig(nn.Module):
    """Points here are centred and scaled labels. A view's window spans [-1, 1]² around where the keypoints go."""

    sizes: Tensor
    windows: Tensor
    found: Tensor
    likeness: Tensor
    axes: Tensor
    depth_rows: Tensor
    mean: Tensor
    deviation: Tensor
    radius: Tensor

    def __init__(self, sizes: Tensor) -> None:
        super().__init__()
        views = len(sizes)
        self.register_buffer("sizes", sizes, persistent=False)  # width and height of each reduced picture
        self.register_buffer("windows", torch.eye(3).repeat(views, 1, 1))  # to the picture's usual pixels
        self.cameras = nn.Parameter(torch.eye(4)[[0, 1, 3]].repeat(views, 1, 1))  # from points to the window
        self.register_buffer("found", torch.zeros(views, dtype=torch.bool))  # whether the camera means anything
        self.register_buffer("likeness", torch.zeros(views))  # how well it did when it was found, 0 to 1
        self.register_buffer("axes", torch.eye(3)[2].repeat(views, 1))  # unit vectors, away from the camera
        self.register_buffer("depth_rows", torch.zeros(views, 4))  # row · lift(point) is 1 / nearness; or 0
        self.register_buffer("mean", torch.zeros(views, 4))  # of each channel in the window, as the network reads it
        self.register_buffer("deviation", torch.ones(views, 4))
        self.register_buffer("radius", torch.ones(()))  # half the side of a close-up, in space
