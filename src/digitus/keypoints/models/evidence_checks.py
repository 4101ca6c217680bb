"""Health checks on what a network saw in each view, which run before it fuses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.models.health import Consistency, cross_check, disagreement_limit
from digitus.keypoints.models.network import Evidence
from digitus.keypoints.runtime.faults import Fault


@dataclass(frozen=True)
class Judgement:
    used: Tensor  # (B, V)
    faults: Tensor  # (B, V), sums of `Fault`
    votes: Consistency | None
    novelty: Tensor  # (B, V)


class EvidenceChecks(nn.Module):
    """Until it is fitted, it finds no fault."""

    disagreement_limit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("disagreement_limit", torch.tensor(1e9))

    def forward(self, evidence: Evidence, present: Tensor) -> Judgement:
        novelty = 0.0 * present if evidence.novelty is None else evidence.novelty * present
        used, faults, votes = present & (novelty <= 1), (novelty > 1) * int(Fault.STRANGE), None
        if (seen := evidence.observations) is not None and evidence.comparable is not None:
            votes = cross_check(seen.planes, seen.log_sigma, used & evidence.comparable, self.disagreement_limit)
            used = used & ~votes.outvoted
            faults = faults + votes.outvoted * int(Fault.OUTVOTED) + votes.disputed * int(Fault.DISPUTED)
        return Judgement(used, faults, votes, novelty)

    def least_sigma(self, judgement: Judgement, points: Tensor) -> Tensor:
        """Return the least sigma (B, K, 3) that the doubts about the views leave to the fused points."""
        least = ((2 * judgement.novelty - 1).clamp(min=0) * judgement.used).amax(1)[:, None, None].expand_as(points)
        if (votes := judgement.votes) is None:
            return least
        return least.maximum((votes.points - points[:, None]).abs().where(votes.disputed[..., None, None], 0).amax(1))

    def fit(self, batches: Sequence[Evidence], present: Tensor) -> None:
        seen = [batch.observations for batch in batches if batch.observations is not None]
        if seen and (comparable := batches[0].comparable) is not None:
            planes, log_sigma = torch.cat([one.planes for one in seen]), torch.cat([one.log_sigma for one in seen])
            self.disagreement_limit.fill_(disagreement_limit(planes, log_sigma, present & comparable))
