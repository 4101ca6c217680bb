"""The training loop: steps, checks against the held-out samples, and checkpoints."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from digitus import progress
from digitus.errors import DivergedError, InputError, StoppedError
from digitus.keypoints.geometry.metrics import MILLIMETRES, Score, score
from digitus.keypoints.models.pipeline import PipelineOutput
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import novel_poses, spread_out
from digitus.keypoints.runs.folder import CHECKPOINT, DESCRIPTION, HISTORY, Run, write_history
from digitus.keypoints.training.checkpoint import Record
from digitus.keypoints.training.clock import UNTIMED, Clock, Reserve
from digitus.keypoints.training.optimizers import memory_of
from digitus.keypoints.training.preparation import refine_stabiliser
from digitus.keypoints.training.state import TrainingState
from digitus.keypoints.training.steps import Stepper
from digitus.keypoints.training.threads import ThreadTuner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoopConfig:
    closing_seconds: float = 2.0  # left for the stabiliser's lenses, and for leaving Python
    fewest_steps: int = 10  # of a timed run, so that its schedule rises and falls however little time is left
    limit_samples: int = 64  # held out, that the health checks' limits come from
    postures: int = 256  # that a run with a robot keeps
    progress_seconds: float = 0.5  # between reports, each of which waits for a GPU
    checkpoint_seconds: float = 100  # the most work that a crash may lose,
    checkpoint_share: float = 0.09  # and its share of a short run


LOOP = LoopConfig()


@dataclass(frozen=True)
class Trained:
    """What training gives, for saving it and reporting on it."""

    run: Run
    record: Record
    samples: Samples
    held_out: PipelineOutput | None  # for the samples that follow the training ones; None in all but the first process


def fit(
    state: TrainingState, accelerator: Accelerator, folder: Path, clock: Clock = UNTIMED, reserve: Reserve | None = None
) -> Trained:
    """Train to the end of the plan, with checkpoints in `folder`. The state's pipeline becomes the run's."""
    record, trainer = state.record, Trainer(state, accelerator, folder, reserve or Reserve())
    held_out = trainer.run(replace(clock, started=clock.started - record.seconds))
    pipeline, robot = state.pipeline.cpu().eval(), state.samples.dataset.robot
    unit, postures = record.settings.label_unit, postures_of(state.samples)
    novel = novel_poses(state.samples.labels[record.training :], state.samples.labels[: record.training])
    run = Run(folder, pipeline, unit, held_out, record.data, record.delay, robot, record.calibrated(), postures, novel)
    return Trained(run, record, state.samples, trainer.output)


def postures_of(samples: Samples) -> np.ndarray | None:
    """Return some of the joint angles that were trained on, for inverse kinematics to start from."""
    if (angles := samples.dataset.angles) is None:
        return None
    angles = angles[samples.rows]
    return np.asarray(spread_out(angles[np.isfinite(angles).all(1)], LOOP.postures))


class Trainer:
    """Carries a state to the end of its plan. Of several processes, the first keeps the time and writes."""

    def __init__(self, state: TrainingState, accelerator: Accelerator, folder: Path, reserve: Reserve) -> None:
        self.state, self.record, self.accelerator, self.folder = state, state.record, accelerator, folder
        self.pipeline, self.reserve = state.pipeline.to(accelerator.device).train(), reserve
        self.stepper = Stepper(state, accelerator)
        self.reported = self.stepper.totals.clone()
        self.checking = self.saving = 0.0  # how long these last took, which is what the end of the run will take
        self.reserved = 0.0
        self.output: PipelineOutput | None = None  # of the last check

    def run(self, clock: Clock) -> Score | None:
        """Train, and return the held-out error if this is the first process and there is one."""
        record, plan, leading = self.record, self.record.plan, self.accelerator.is_main_process
        began, first = time.monotonic(), record.done
        reported, saved, saved_at = began, began, first
        tuner = ThreadTuner() if clock.timed and self.accelerator.device.type == "cpu" else None
        with stop_requests() as asked_to_stop:
            while True:
                self.stepper.take(record.step, record.done)
                record.step += 1
                if tuner:
                    tuner.stepped()
                now = time.monotonic()
                if plan.steps:
                    done = record.step / plan.steps
                else:
                    span = clock.deadline() - began - LOOP.closing_seconds - self.checking - self.saving - self.reserved
                    share = min((now - began) / max(span, 1e-9), self.stepper.taken / LOOP.fewest_steps)
                    done = first + (1 - first) * share
                record.done, stop = self.agree(done if leading else 0, asked_to_stop.is_set())
                if record.done >= 1:
                    break
                if leading:
                    if record.done * plan.checks >= len(record.history) + 1 - 1e-9:
                        self.check(clock, last=False)
                    if stop or now - saved > LOOP.checkpoint_seconds or record.done - saved_at >= LOOP.checkpoint_share:
                        self.save(clock)
                        saved, saved_at = now, record.done
                    if now - reported > LOOP.progress_seconds:
                        self.show_progress()
                        reported = now
                if stop:
                    raise StoppedError(f"Stopped at {record.done:.0%}. The same command with --resume goes on.")
        progress.report("Training", 1)
        if not leading:
            return None
        self.recent()  # cameras that have diverged cannot be fitted
        refine_stabiliser(self.pipeline, self.stepper.samples)
        self.pipeline.to(self.accelerator.device)
        return self.check(clock, last=True)

    def agree(self, done: float, stop: bool) -> tuple[float, bool]:
        """Give every process the same progress, and the same answer to whether to stop."""
        if self.accelerator.num_processes == 1:
            return done, stop
        shared = torch.tensor([done, stop], dtype=torch.float64, device=self.accelerator.device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
        return float(shared[0]), bool(shared[1])

    def recent(self, since: Tensor | int = 0) -> tuple[float, float]:
        """Return the training loss and RMSE in mm since the last check, or since the totals were `since`."""
        loss, squared_error, steps = (self.stepper.totals - since).tolist()
        if not math.isfinite(loss + squared_error):
            raise self.diverged()
        millimetres = float(self.pipeline.scale) * MILLIMETRES[self.record.settings.label_unit]
        return loss / max(steps, 1), math.sqrt(squared_error / max(steps, 1)) * millimetres

    def diverged(self) -> DivergedError:
        message = f"Training diverged by step {self.record.step}. Give an --lr below {self.record.plan.lr:g}"
        if (path := self.folder / CHECKPOINT).exists() and path.stat().st_size:
            message += ", with --resume to go on from the last checkpoint, or --overwrite to start again"
        return DivergedError(f"{message}.")

    def show_progress(self) -> None:
        _, rmse_mm = self.recent(self.reported)
        self.reported.copy_(self.stepper.totals)
        held_out = self.record.history[-1].get("held_out_rmse_mm") if self.record.history else None
        errors = [f"{name} {value:.2f} mm" for name, value in (("RMSE", rmse_mm), ("held out", held_out)) if value]
        progress.report("Training", self.record.done, ", ".join(errors))

    @torch.no_grad()
    def check(self, clock: Clock, last: bool) -> Score | None:
        """Score the held-out samples as a user would get them, scale sigma to the errors, and add to the history."""
        began, record, samples, pipeline = time.monotonic(), self.record, self.stepper.samples, self.pipeline
        loss, rmse_mm = self.recent()
        self.stepper.totals.zero_()
        self.reported.zero_()
        answers, labels = [], []
        pipeline.eval()
        places = torch.arange(samples.training, len(samples.rows))
        for_limits = spread_out(places, LOOP.limit_samples)
        at_last = len(places) + len(for_limits)  # samples that the last check runs the model on
        if last:
            pipeline.fit_limits(*self.stepper.batch(for_limits)[:3])
        else:
            places = spread_out(places, record.plan.checked or len(places))
        for some in places.split(record.plan.batch_size):
            pictures, _, present, scaled = self.stepper.batch(some)
            answers.append(pipeline.predict(pictures, present))
            labels.append(scaled * pipeline.scale + pipeline.centre)
        pipeline.train()
        answer, truth = PipelineOutput(*map(torch.cat, zip(*answers, strict=True))), torch.cat(labels)
        if not answer.points.square().isfinite().all():
            raise self.diverged()
        self.output = pipeline.fit_sigma(answer, truth)
        epoch = record.step * record.plan.batch_size / self.stepper.count
        row = {"step": record.step, "epoch": round(epoch, 2), "seconds": round(clock.elapsed(), 1)}
        record.history.append(row | {"train_loss": loss, "train_rmse_mm": rmse_mm})
        held_out = None
        if not record.settings.merge_validation:
            held_out = score(answer.points.cpu().numpy(), truth.cpu().numpy(), record.settings.label_unit)
            record.history[-1] |= {"held_out_rmse_mm": held_out.rmse_mm, "held_out_median_mm": held_out.median_mm}
        if record.settings.tensorboard:
            write_tensorboard(self.folder / "tensorboard", record.history[-1])
        each = (time.monotonic() - began) / len(places)
        self.checking, self.reserved = at_last * each, self.reserve.seconds + self.reserve.predictions * each
        return held_out

    def save(self, clock: Clock) -> None:
        began, scaler = time.monotonic(), self.accelerator.scaler
        self.recent()  # a run that has diverged must not replace its last good checkpoint
        if not all(weight.isfinite().all() for weight in self.pipeline.parameters()):
            raise self.diverged()
        self.record.seconds, self.record.scaler = clock.elapsed(), scaler.state_dict() if scaler else {}
        self.state.optimizer = memory_of(self.stepper.optimizer)
        try:
            self.state.checkpoint().save(self.folder)
            if not (self.folder / DESCRIPTION).exists():  # a run that is being replaced stays whole until then
                write_history(self.folder / HISTORY, self.record.history)
        except InputError as error:
            log.warning(f"{error} Training goes on, and the last checkpoint stands.")
        self.saving = time.monotonic() - began


def write_tensorboard(folder: Path, row: dict[str, float]) -> None:
    from torch.utils.tensorboard import SummaryWriter  # an optional dependency

    with SummaryWriter(str(folder), purge_step=int(row["step"])) as writer:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the step in hand is finished and saved."""
    asked = threading.Event()
    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {kind: signal.signal(kind, lambda *_: asked.set()) for kind in kinds}
    try:
        yield asked
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
