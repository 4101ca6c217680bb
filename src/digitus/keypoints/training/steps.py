"""One step of training, whose batch and augmentation depend only on the seed and the step's number."""

import functools
import math

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.models.network import Network
from digitus.keypoints.training.checkpoint import Checkpoint
from digitus.keypoints.training.optimizers import make_optimizer, remind, set_rates
from digitus.keypoints.training.samples import Samples


class Objective(nn.Module):
    """A network with its loss, which is what accelerate wraps."""

    def __init__(self, network: Network, kind: str) -> None:
        super().__init__()
        self.network, self.kind = network, kind

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the mean squared error."""
        loss, points = self.network.loss(pictures, motion, present, labels, self.kind)
        return loss, (points.mean.detach() - labels).square().nanmean()


class Stepper:
    def __init__(self, network: Network, samples: Samples, checkpoint: Checkpoint, accelerator: Accelerator) -> None:
        self.settings, self.plan, self.accelerator = checkpoint.record.settings, checkpoint.record.plan, accelerator
        device, processes = accelerator.device, accelerator.num_processes
        if self.plan.batch_size < 2 * processes:
            raise InputError(f"{processes} processes need a --batch-size of at least {2 * processes}.")
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        resident = device.type == "cuda" and samples.store.nbytes < 0.5 * torch.cuda.mem_get_info(device)[0]
        self.samples = samples.to(device) if resident else samples
        self.count = samples.trained_on(self.settings)
        optimizer = make_optimizer(network, self.plan)
        if checkpoint.optimizer:
            remind(optimizer, checkpoint.optimizer)
        if accelerator.scaler is not None and checkpoint.record.scaler:
            accelerator.scaler.load_state_dict(checkpoint.record.scaler)
        self.objective, self.optimizer = accelerator.prepare(Objective(network, self.settings.loss), optimizer)
        self.totals = checkpoint.extras["totals"].to(device)  # of the loss, the squared error and the steps
        self.taken = 0

    def shard(self, step: int) -> Tensor:
        batch = batch_order(self.count, self.plan.batch_size, self.settings.seed, step)
        return batch[self.accelerator.process_index :: self.accelerator.num_processes]

    def take(self, step: int, done: float) -> None:
        """Learn from one batch."""
        set_rates(self.optimizer, self.settings.schedule, done)
        seed = np.random.SeedSequence([self.settings.seed, step, self.accelerator.process_index + 1]).generate_state(1)
        (torch.cuda if self.accelerator.device.type == "cuda" else torch.default_generator).manual_seed(int(seed[0]))
        self.optimizer.zero_grad()
        loss, squared_error = self.objective(*self.batch(self.shard(step)))
        self.accelerator.backward(loss)
        if self.settings.clip:
            self.accelerator.clip_grad_norm_(self.objective.parameters(), self.settings.clip)
        self.optimizer.step()
        self.totals += torch.stack([loss.detach(), squared_error, torch.ones_like(loss)])
        self.taken += 1

    def batch(self, places: Tensor) -> list[Tensor]:
        return [
            tensor.to(self.accelerator.device) for tensor in self.samples.take(places.to(self.samples.store.device))
        ]


def batch_order(count: int, size: int, seed: int, step: int) -> Tensor:
    """Return a step's share of an endless run of shuffles of `range(count)`."""
    first, start = divmod(step * size, count)
    epochs = range(first, first + math.ceil((start + size) / count))
    return torch.cat([shuffle(count, seed, epoch) for epoch in epochs])[start : start + size]


@functools.lru_cache(maxsize=2)
def shuffle(count: int, seed: int, epoch: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(count))
