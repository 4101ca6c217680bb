"""Which device a run uses, and at which precision."""

import atexit
import logging
import os
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import DistributedDataParallelKwargs, InitProcessGroupKwargs

from digitus.errors import InputError

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Return the device that `--device` names, once it has been tried. `auto` takes a GPU that works, or the CPU."""
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    offered = ["auto", "cpu", *(["cuda"] if count else []), *(f"cuda:{index}" for index in range(count))]
    if name not in offered:
        raise InputError(f"--device is {name!r}, and this machine offers {', '.join(offered)}.")
    if count:
        device = torch.device("cuda" if name == "auto" else name)
        own = own_gpu(device, count)
        try:
            try_out(own)
        except RuntimeError as error:
            cause = f"The GPU cannot be used with torch {torch.__version__}: {str(error).partition('\n')[0]}"
            if name != "auto":
                raise InputError(f"{cause}. Free it, install a torch that suits it, or give --device cpu.") from error
            log.warning(f"{cause}.")
        else:
            if name == "auto":
                log.info(f"Device: {own} ({torch.cuda.get_device_name(own)}).")
            return device
    if name == "auto":
        log.info("Device: cpu.")
    return torch.device("cpu")


def own_gpu(device: torch.device, count: int) -> torch.device:
    """Return this process's GPU, out of `count`. Under torchrun each needs its own, or NCCL fails obscurely."""
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), count if device.index is None else 1
    if processes > gpus:
        raise InputError(
            f"torchrun started {processes} processes for {gpus} GPU{'s' * (gpus > 1)}, and each needs its own. "
            f"Give torchrun --nproc-per-node {gpus}, or give --device cpu."
        )
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if device.index is None else device


def try_out(device: torch.device) -> None:
    """Run torch's, cuDNN's and cuBLAS's kernels. A GPU that is too old or too new for them is still "available"."""
    ones = torch.ones(1, 1, 8, 8, device=device)
    float(torch.conv2d(ones @ ones, ones))


def choose_precision(device: torch.device) -> str:
    """Return accelerate's name for the fastest precision that the hardware has, and does not merely emulate."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major >= 7 else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def product_speed(accelerator: Accelerator, side: int = 512) -> float:
    """Measure the FLOP/s of a matrix product, on the run's device and at its precision."""
    matrix = torch.ones(side, side, device=accelerator.device)
    with accelerator.autocast():  # reading an entry waits for a GPU
        return 2 * side**3 / min(timeit.repeat(lambda: float((matrix @ matrix)[0, 0]), number=1, repeat=12))


@contextmanager
def accelerated(device: torch.device, precision: str) -> Iterator[Accelerator]:
    """Yield an accelerator, and leave the process's threads, its random state and accelerate's state as they were."""
    if device.index is not None:
        torch.cuda.set_device(device)
    threads = torch.get_num_threads()
    handlers = [
        DistributedDataParallelKwargs(find_unused_parameters=True),  # such as the cameras, in a regressor
        InitProcessGroupKwargs(timeout=timedelta(hours=6)),  # the others wait while one decodes
    ]
    # Accelerate keeps one state for the whole process, which would hold us to the caller's choices, and them to ours.
    shared = [kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)]
    callers = [dict(state) for state in shared]
    try:
        for state in shared:
            state.clear()
        accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision=precision, kwargs_handlers=handlers)
        if accelerator.num_processes > 1:
            atexit.register(leave_group)
        with torch.random.fork_rng(devices=[accelerator.device] if device.type == "cuda" else []):
            yield accelerator
    finally:
        torch.set_num_threads(threads)
        for state, theirs in zip(shared, callers, strict=True):
            state.clear()
            state.update(theirs)


def leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
