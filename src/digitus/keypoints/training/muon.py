"""Muon: momentum whose every direction is stepped equally far.

`torch.optim.Muon` takes no convolutions, and computes in bfloat16, which is slow on most CPUs.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

REFRESH, DAMPING = 8, 1e-2  # of a whitener: the steps for which it is kept, and against the mean moment
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic, which trades exactness for speed


class Muon(torch.optim.AdamW):
    """Muon for the groups marked `hidden`, which hold hidden layers' weights, and AdamW for the others.

    Muon's steps are scaled to the size of AdamW's, so one rate suits both. With `whitening`, steps are taken as if each
    layer's input channels were less correlated. That helps layers which have no batch norm before them.
    """

    def __init__(self, groups: list[dict[str, Any]], momentum: float = 0.95, whitening: bool = False) -> None:
        super().__init__(groups, betas=(0.9, 0.99), weight_decay=0.1, fused=True)
        self.momentum, self.whitening = momentum, whitening
        self._step_supports_amp_scaling = False  # so a gradient scaler skips the whole step after an overflow

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not (weights and group.get("hidden")):
                continue
            gradients = [weight.grad for weight in weights]
            for weight in weights:
                weight.grad = None  # which hides it from AdamW
                if not self.state[weight]:
                    self.state[weight].update(step=weight.new_zeros(()), average=torch.zeros_like(weight))
            averages = [self.state[weight]["average"] for weight in weights]
            torch._foreach_lerp_(averages, gradients, 1 - self.momentum)
            ahead = torch._foreach_lerp(gradients, averages, self.momentum)  # Nesterov's look ahead
            matrices = list(map(as_matrix, ahead))
            if self.whitening:
                matrices = orthogonalise_whitened(matrices, list(map(self.whitener, weights, gradients, strict=True)))
            else:
                matrices = orthogonalise(matrices)
            steps = list(map(from_matrix, matrices, weights, strict=True))
            torch._foreach_add_(steps, weights, alpha=group["weight_decay"])
            torch._foreach_mul_(steps, -group["lr"])
            torch._foreach_add_(weights, steps)
        super().step()

    def whitener(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """Return the inverse fourth root of the gradients' moments over the input channels, as Shampoo has it."""
        state = self.state[weight]
        if int(state["step"]) % REFRESH == 0 or "whitener" not in state:
            rows = as_matrix(gradient).reshape(-1, weight.shape[1])
            gram = rows.T @ rows
            gram = (gram / (gram.diagonal().mean() + 1e-30)).nan_to_num()
            state["gram"] = state.get("gram", gram).lerp(gram, 0.25)
            values, vectors = torch.linalg.eigh(state["gram"])
            state["whitener"] = vectors * (values.clamp(min=0) + DAMPING) ** -0.25 @ vectors.T
        state["step"] += 1
        whitener: Tensor = state["whitener"]
        return whitener


def as_matrix(weight: Tensor) -> Tensor:
    """Return a row for each output. For a channels-last convolution this copies nothing."""
    return weight.movedim(1, -1).flatten(1)


def from_matrix(matrix: Tensor, weight: Tensor) -> Tensor:
    return matrix.reshape(weight.movedim(1, -1).shape).movedim(-1, 1)


def orthogonalise_whitened(matrices: list[Tensor], whiteners: list[Tensor]) -> list[Tensor]:
    """Orthogonalise in whitened channels, and bring the results back at the usual size."""

    def whitened(some: list[Tensor]) -> list[Tensor]:
        return [(one.reshape(-1, len(by)) @ by).view(one.shape) for one, by in zip(some, whiteners, strict=True)]

    steps = whitened(orthogonalise(whitened(matrices)))
    return [step * (0.19 * step.numel() ** 0.5 / (step.norm() + 1e-20)) for step in steps]


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Bring the matrices' singular values near one another, and their entries to a root mean square near 0.2.

    The iteration runs on the small Gram matrices, batched by size, and is applied to each matrix once at the end.
    """
    wide = [matrix if len(matrix) <= matrix.shape[1] else matrix.T for matrix in matrices]
    by_size = defaultdict(list)
    for place, matrix in enumerate(wide):
        by_size[len(matrix)].append(place)
    results = list(matrices)
    a, b, c = NEWTON_SCHULZ
    for size, places in by_size.items():
        gram = torch.stack([wide[place] @ wide[place].T for place in places])
        power = gram.square().sum((1, 2), keepdim=True).sqrt() + 1e-16  # at least the largest eigenvalue
        eye = torch.eye(size, device=gram.device)
        gram = gram / power + 1e-6 * eye
        whiten = power.rsqrt() * eye
        for remaining in reversed(range(5)):
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c) + a * eye
            whiten = factor @ whiten
            if remaining:
                gram = factor @ gram @ factor
        for place, left in zip(places, whiten, strict=True):
            step = (left * 0.2 * wide[place].shape[1] ** 0.5) @ wide[place]
            results[place] = step if wide[place] is matrices[place] else step.T
    return results
