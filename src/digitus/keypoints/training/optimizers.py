"""The optimiser for a network, and its schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from digitus.keypoints.models.layers import Head
from digitus.keypoints.models.network import Network
from digitus.keypoints.training.muon import Muon
from digitus.keypoints.training.plan import Plan


def make_optimizer(network: Network, plan: Plan) -> torch.optim.Optimizer:
    """Return an optimiser whose groups each know their `peak` rate."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hidden = {id(layer.weight) for layer in layers[:-1] if not isinstance(layer, Head)}
    cameras = network.camera_parameters()
    weights = [one for one in network.parameters() if one.requires_grad and not any(one is other for other in cameras)]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if id(weight) in hidden], "peak": plan.lr, "hidden": True},
        {"params": [weight for weight in weights if id(weight) not in hidden], "peak": plan.lr},
        {"params": cameras, "peak": plan.camera_lr, "weight_decay": 0.0, "warmup": plan.camera_warmup},
    ]
    match plan.optimizer:
        case "muon":
            return Muon(groups, plan.momentum, plan.whitening)
        case "adam":
            return torch.optim.Adam(groups, betas=(plan.momentum, 0.999), fused=True)
        case "adamw":
            return torch.optim.AdamW(groups, betas=(plan.momentum, 0.999), fused=True)
        case "sgd":
            return torch.optim.SGD(groups, momentum=plan.momentum)
        case "rmsprop":
            return torch.optim.RMSprop(groups, momentum=plan.momentum)
        case _:
            return torch.optim.Adagrad(groups)


def set_rates(optimizer: torch.optim.Optimizer, schedule: str, done: float, step: int) -> None:
    """All schedules but the constant one rise briefly, and fall to zero."""
    falling = min(1, (1 - done) / 0.7) if schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    share = 1 if schedule == "constant" else min(done / 0.03 + 0.01, falling)
    for group in optimizer.param_groups:
        group["lr"] = share * group["peak"] * min((step + 1) / group.get("warmup", 1), 1) ** 2


def memory_of(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Return what the optimiser remembers, under flat names."""
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index, values in state.items() for name, value in values.items()}


def remind(optimizer: torch.optim.Optimizer, memory: dict[str, Tensor]) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in memory.items():
        index, name = key.split(".")
        weight = weights[int(index)]
        # Fused kernels walk memory, so what goes with a channels-last weight must be channels-last too.
        laid_out = torch.empty_like(weight).copy_(value) if value.shape == weight.shape else value.clone()
        state.setdefault(int(index), {})[name] = laid_out
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
