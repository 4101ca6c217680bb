"""Running a command as a user would, and measuring it from outside."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

DIGITUS = [sys.executable, "-m", "digitus"]


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def watch(*command: object) -> dict[str, float]:
    """Run a command, and return its wall time and its peak memory, mapped files aside."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen(list(map(str, command)), stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": round(time.monotonic() - began, 2), "memory_gb": round(peak / 1e9, 2)}
