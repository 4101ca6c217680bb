"""One view's training frames, read through their stabilisation: what cameras are found from and judged on."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.warps import grid
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out

FRAMES = 1536  # past which more tell no more about a camera
CELLS = 48  # along a thumbnail's side


@dataclass(frozen=True)
class Footage:
    """Some training frames of one view, in time order."""

    samples: Samples
    view: int
    size: Tensor  # width and height
    places: Tensor

    @classmethod
    def of(cls, samples: Samples, view: int, most: int = FRAMES, wanted: Tensor | bool = True) -> Footage:
        """Spread the frames over the training samples that have this view and are `wanted`. There may be none."""
        places = (samples.present[: samples.training, view] & wanted).nonzero()[:, 0]
        return cls(samples, view, samples.preprocessor.sizes[view], spread_out(places, most) if len(places) else places)

    @property
    def labels(self) -> Tensor:
        return self.samples.labels[self.places]

    def read(self, warps: Tensor, spots: Tensor, places: Tensor) -> Tensor:
        """Return stabilised values (N, W, P, 4) at spots (P, 2) under warps (N, W, 3, 3), or under one warp."""
        pictures = self.samples.store[:, self.view].index_select(0, self.samples.slots[places])
        warps = self.samples.motion[places, self.view, None] @ warps
        return sample(pictures[:, None], self.size[None], warps[:, None], spots, blended=0)[:, 0]

    def pictures(self, window: Tensor, cells: int) -> Tensor:
        """Return the window of every frame, (N, 4, cells, cells)."""
        side = 2 * cells
        parts = (self.read(window, grid(side, side), some).view(-1, side, side, 4) for some in self.places.split(16))
        return torch.cat([F.avg_pool2d(part.permute(0, 3, 1, 2), 2).contiguous() for part in parts])

    def thumbnails(self, window: Tensor) -> Tensor:
        return standardise(self.pictures(window, CELLS))


def standardise(images: Tensor) -> Tensor:
    """Turn images (N, C, h, w) of 0 to 255 into how unusual each pixel is, in place."""
    images.sqrt_()
    images[:, :3] /= images[:, :3].mean((2, 3), keepdim=True).clamp(min=1) / 10  # exposure and white balance
    images -= images.mean(0)
    return images.div_(images.square().mean(0).sqrt() + 0.5)
