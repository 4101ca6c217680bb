"""One step of training, whose batch and augmentation depend only on the seed, the step and the checkpoint."""

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.models.network import Losses, Network
from digitus.keypoints.training.batches import batch_order, by_motion, with_hard_examples
from digitus.keypoints.training.landmarks import landmarks
from digitus.keypoints.training.optimizers import make_optimizer, remind, set_rates
from digitus.keypoints.training.state import TrainingState


class Objective(nn.Module):
    """A network with its loss, which is what accelerate wraps."""

    def __init__(self, network: Network, kind: str) -> None:
        super().__init__()
        self.network, self.kind = network, kind

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor) -> Losses:
        return self.network.loss(pictures, motion, present, labels, self.kind)


class Stepper:
    def __init__(self, state: TrainingState, accelerator: Accelerator) -> None:
        network, samples = state.pipeline.network, state.samples
        self.settings, self.plan, self.accelerator = state.record.settings, state.record.plan, accelerator
        device, processes = accelerator.device, accelerator.num_processes
        if self.plan.batch_size < 2 * processes:
            raise InputError(f"{processes} processes need a --batch-size of at least {2 * processes}.")
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        resident = device.type == "cuda" and samples.store.nbytes < 0.5 * torch.cuda.mem_get_info(device)[0]
        self.samples = samples.to(device) if resident else samples
        voter = state.pipeline.config.voter
        self.landmarks = landmarks(samples, voter.links if voter else ()).to(device)
        self.count = samples.trained_on(self.settings.merge_validation)
        self.pool = by_motion(samples.labels[: self.count]) if self.plan.by_motion else torch.arange(self.count)
        optimizer = make_optimizer(network, self.plan)
        if state.optimizer:
            remind(optimizer, state.optimizer)
        if accelerator.scaler is not None and state.record.scaler:
            accelerator.scaler.load_state_dict(state.record.scaler)
        self.objective, self.optimizer = accelerator.prepare(Objective(network, self.settings.loss), optimizer)
        self.totals = state.totals = state.totals.to(device)
        self.difficulty = state.difficulty = state.difficulty.to(self.samples.store.device)
        self.shard = slice(accelerator.process_index, None, processes)  # of every batch
        self.taken = 0

    def take(self, step: int, done: float) -> None:
        """Learn from one batch."""
        set_rates(self.optimizer, self.settings.schedule, done, step)
        seed = np.random.SeedSequence([self.settings.seed, step, self.accelerator.process_index + 1]).generate_state(1)
        (torch.cuda if self.accelerator.device.type == "cuda" else torch.default_generator).manual_seed(int(seed[0]))
        self.optimizer.zero_grad()
        places = self.pool[batch_order(len(self.pool), self.plan.batch_size, self.settings.seed, step)]
        if self.plan.mining:
            places = with_hard_examples(places, self.difficulty, self.settings.seed, step)
        *inputs, labels = self.batch(own := places[self.shard])
        loss, points, difficulty = self.objective(*inputs, torch.cat([labels, self.landmarks[own]], 1))
        self.accelerator.backward(loss)
        if self.settings.clip:
            self.accelerator.clip_grad_norm_(self.objective.parameters(), self.settings.clip)
        self.optimizer.step()
        squared_error = (points.detach() - labels).square().nanmean().nan_to_num()
        self.totals += torch.stack([loss.detach(), squared_error, torch.ones_like(loss)])
        if self.plan.mining:
            self.note_difficulty(places, difficulty)
        self.taken += 1

    def note_difficulty(self, places: Tensor, of_shard: Tensor) -> None:
        """Every process keeps the same record, so all draw the same batches."""
        of_batch = of_shard.new_zeros(len(places))
        of_batch[self.shard] = of_shard.nan_to_num()
        of_batch = self.accelerator.reduce(of_batch).to(self.difficulty)
        self.difficulty.scatter_reduce_(0, places, of_batch, "mean")  # with what it was before

    def batch(self, places: Tensor) -> list[Tensor]:
        return [
            tensor.to(self.accelerator.device) for tensor in self.samples.take(places.to(self.samples.store.device))
        ]
