"""Telling from the network's own features that a picture is foreign, in a view with no background to go by."""

import torch
from torch import Tensor, nn

from digitus.keypoints.models.lookout import Usual

MOMENTUM = 0.02
MARGIN = 3  # times the novelty of nearly the most novel held-out picture


class Familiarity(nn.Module):
    """Follows the features' mean and covariance through training, as batch normalisation does."""

    moments: Tensor
    limit: Tensor

    def __init__(self, views: int, channels: int) -> None:
        super().__init__()
        self.usual = Usual(views, channels)
        self.register_buffer("moments", torch.zeros(views, channels + 1, channels + 1))  # of the features and a 1
        self.register_buffer("limit", torch.full((views,), torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        """Return the novelty (B, V) of features (B, V, K, C), of which 1 is the most that is believed."""
        return self.usual(features.mean(2)) / self.limit

    @torch.no_grad()
    def watch(self, features: Tensor, present: Tensor) -> None:
        rows = (nn.functional.pad(features.mean(2), (0, 1), value=1) * present[..., None]).transpose(0, 1)
        self.moments.lerp_(rows.mT @ rows, MOMENTUM)

    def settle(self, features: Tensor, judged: Tensor) -> None:
        """Set the limits from the features of those held-out pictures that are to be `judged` (B, V)."""
        for view in (judged.any(0) & (self.moments[:, -1, -1] > 0)).nonzero()[:, 0].tolist():
            moments = self.moments[view].double() / self.moments[view, -1, -1]
            mean = moments[-1, :-1]
            covariance = moments[:-1, :-1] - mean[:, None] * mean
            allowance = (0.05 * covariance.diag().mean() + 1e-6) * torch.eye(len(mean), device=mean.device)
            self.usual.fill(view, mean, covariance + allowance)
            novelty = self.usual(features.mean(2))[judged[:, view], view]
            self.limit[view] = MARGIN * novelty.quantile(0.98).clamp(min=len(mean) / 2)
