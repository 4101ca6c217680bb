"""Running a command as a user would, and measuring it from outside."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO

import psutil

DIGITUS = [sys.executable, "-m", "digitus"]


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def watch(*command: object, output: IO[str] | None = None) -> dict[str, float]:
    """Run a command, and return its wall time, its CPU time and its peak memory, mapped files aside."""
    began, cpu_began, peak = time.monotonic(), children_cpu_seconds(), 0
    process = psutil.Popen(list(map(str, command)), stdout=output or sys.stderr)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds, cpu_seconds = time.monotonic() - began, children_cpu_seconds() - cpu_began
    return {"seconds": round(seconds, 2), "cpu_seconds": round(cpu_seconds, 2), "memory_gb": round(peak / 1e9, 2)}
