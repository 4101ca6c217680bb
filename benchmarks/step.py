"""Set the default model's training step beside the hardware's limit, and show where its time goes.

    python benchmarks/step.py DATA [--compile] [--no-mixed-precision] [--device cuda]

The result is printed as a line of JSON. --compile also times the step under `torch.compile`, from an empty cache.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

import digitus
from digitus.errors import StoppedError
from digitus.keypoints.training.hardware import product_speed
from digitus.keypoints.training.loop import Trainer
from digitus.keypoints.training.steps import Stepper

STEPS = 30
PARTS = {  # by a word in the name of an operation, or of one that called it
    "optimiser": ["Optimizer.step"],
    "convolutions": ["convolution"],
    "norms and ReLUs": ["batch_norm", "relu", "threshold"],
    "cutting out pictures": ["grid_sampler", "index_select", "gather", "copy_"],
}


def seconds_a_step(stepper: Stepper, steps: int = STEPS) -> float:
    began = time.perf_counter()
    for step in range(steps):  # the same ones each time, so their pictures are in memory
        stepper.take(step, 0.01)
    stepper.totals.tolist()  # which waits for a GPU
    return (time.perf_counter() - began) / steps


def shares(stepper: Stepper) -> dict[str, float]:
    """Return the share of the processor's time that each part takes."""
    with torch.profiler.profile() as profile:
        seconds_a_step(stepper, 5)
    spent: Counter[str] = Counter()
    for event in profile.events():
        names, caller = "", event
        while caller:
            names, caller = names + caller.name, caller.cpu_parent
        part = next((part for part, words in PARTS.items() if any(word in names for word in words)), "the rest")
        spent[part] += event.self_cpu_time_total
    return {part: round(time / spent.total(), 2) for part, time in spent.most_common()}


def measure(stepper: Stepper, compiled: bool) -> None:
    with FlopCounterMode(display=False) as counter:
        stepper.take(0, 0.01)
    flop, peak = counter.get_total_flops(), product_speed(stepper.accelerator, side=2048)
    seconds = min(seconds_a_step(stepper) for _ in range(3))
    figures = {"step_ms": 1e3 * seconds, "gflop": flop / 1e9, "gflop_s": flop / seconds / 1e9, "peak": peak / 1e9}
    result = {name: round(value, 1) for name, value in figures.items()}
    print(json.dumps(result | {"precision": stepper.plan.precision, "shares": shares(stepper)}), flush=True)
    if compiled:
        stepper.objective = torch.compile(stepper.objective)
        start_up, quick = 3 * seconds_a_step(stepper, 3), min(seconds_a_step(stepper) for _ in range(2))
        print(json.dumps({"compiled_step_ms": round(1e3 * quick, 1), "start_up_s": round(start_up)}))
    raise StoppedError


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--mixed-precision", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    instead = patch.object(Trainer, "run", lambda trainer, _: measure(trainer.stepper, options.compile))
    with tempfile.TemporaryDirectory() as folder, instead, suppress(StoppedError):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/compiled"
        digitus.train(options.data, f"{folder}/run", device=options.device, mixed_precision=options.mixed_precision)
