"""Health checks on what a network saw in each view, which run before it fuses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.triangulation import distances
from digitus.keypoints.geometry.warps import lift
from digitus.keypoints.models.health import HEALTH, Consistency, Inspection, compare, disagreement_limit, vote
from digitus.keypoints.models.network import Evidence
from digitus.keypoints.runtime.faults import Fault


@dataclass(frozen=True)
class Judgement:
    used: Tensor  # (B, V)
    strange: Tensor  # (B, V): what the view shows is not the scene of training
    faults: Tensor  # (B, V), sums of the `Fault`s of disagreement
    evidence: Evidence
    votes: Consistency | None
    novelty: Tensor  # (B, V)


class EvidenceChecks(nn.Module):
    """Until it is fitted, it finds no fault."""

    disagreement_limit: Tensor
    vaguest: Tensor
    usual: Tensor
    fitted: Tensor

    def __init__(self, views: int) -> None:
        super().__init__()
        self.register_buffer("disagreement_limit", torch.tensor(1e9))
        self.register_buffer("vaguest", torch.full((views,), -1e9))  # mean log sigma of a view that sees the keypoints
        self.register_buffer("usual", torch.full((views,), 1e9))  # and the median of that
        self.register_buffer("fitted", torch.tensor(False))

    def forward(self, evidence: Evidence, present: Tensor, inspection: Inspection, allowed: Tensor | None) -> Judgement:
        """A view whose background has changed is believed if it is sure of the keypoints, and is in its place.

        Two other views can confirm its points, or its depth can show its place if no view contradicts it. It is
        compared as if it were as precise as usual, since a vague answer would agree with anything.
        """
        novelty = 0.0 * present if evidence.novelty is None else evidence.novelty * present
        strange = present & ((novelty > 1) | inspection.unfamiliar)
        allowed = present if allowed is None else present & allowed
        if (seen := evidence.observations) is None or evidence.comparable is None:
            return Judgement(allowed & ~strange, strange, 0 * strange, evidence, None, novelty)
        vagueness = seen.log_sigma.mean((2, 3))
        pairs = compare(
            seen.planes, seen.log_sigma - ((vagueness - self.usual).clamp(min=0) * strange)[..., None, None]
        )
        sure = present & evidence.comparable & (novelty <= 1) & (vagueness < self.vaguest)
        close = pairs.disagreement <= self.disagreement_limit - HEALTH.confirming_margin
        agreeing = (sure[:, None] & close).sum(-1)  # with itself
        strange = strange & ~(
            sure & ((agreeing > 2) | (~inspection.unplaced & (agreeing == sure.sum(1, keepdim=True))))
        )
        votes = vote(pairs, allowed & ~strange & evidence.comparable, self.disagreement_limit)
        faults = votes.outvoted * int(Fault.OUTVOTED) + votes.disputed * int(Fault.DISPUTED)
        return Judgement(allowed & ~strange & ~votes.outvoted, strange, faults, evidence, votes, novelty)

    def least_sigma(self, judgement: Judgement, points: Tensor) -> Tensor:
        """Return the least sigma (B, K, 3) that the doubts about the views leave to the fused points."""
        least = ((2 * judgement.novelty - 1).clamp(min=0) * judgement.used).amax(1)[:, None, None].expand_as(points)
        if (votes := judgement.votes) is None or (seen := judgement.evidence.observations) is None:
            return least
        # One sample cannot tell a minority that is wrong from a majority that is frozen.
        dissent = (distances(seen.planes, points).abs() / HEALTH.dissent_sigmas - seen.log_sigma.exp()).amax(-1)
        least = least.maximum((dissent * votes.outvoted[..., None]).amax(1)[..., None])
        return least.maximum((votes.points - points[:, None]).abs().where(votes.disputed[..., None, None], 0).amax(1))

    def allow_for_gaps(
        self, judgement: Judgement, points: Tensor, sigma: Tensor, lost: Tensor, spacing: Tensor
    ) -> Tensor:
        """Widen sigma (B, K, 3) where a view or its depth is `lost` (B, V), since it was scaled on whole samples.

        One finger can then be taken for another unnoticed, unless two views see it clear of all. `spacing` (K, K) is
        the least distance between each two in training.
        """
        lacking = (lost.any(1) & self.fitted)[:, None, None]
        sigma = torch.where(lacking, HEALTH.gap_widening * sigma, sigma)
        if (seen := judgement.evidence.observations) is None:
            return sigma
        aside = (seen.planes[..., :2, :] @ lift(points)[:, None, None].mT).square().sum(-2)  # (B, V, K, K), from rays
        overlapped = judgement.used[..., None, None] & (aside < (spacing / 2).square())
        witnesses = (judgement.used[..., None] & ~overlapped.any(-1)).sum(1)[..., None]
        return sigma.maximum((overlapped.any(1) * spacing / 2).amax(-1, True) * (lacking & (witnesses < 2)))

    def fit(self, batches: Sequence[Evidence], present: Tensor) -> None:
        seen = [batch.observations for batch in batches if batch.observations is not None]
        self.fitted.fill_(True)
        if seen and (comparable := batches[0].comparable) is not None:
            planes, log_sigma = torch.cat([one.planes for one in seen]), torch.cat([one.log_sigma for one in seen])
            self.disagreement_limit.fill_(disagreement_limit(planes, log_sigma, present & comparable))
            vagueness = log_sigma.mean((2, 3)).where(present, torch.nan)
            self.usual = vagueness.nanquantile(0.5, dim=0).nan_to_num(1e9)
            self.vaguest = (vagueness.nanquantile(0.98, dim=0) + HEALTH.vagueness_margin).nan_to_num(-1e9)
