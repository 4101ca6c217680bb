"""Digits of both kinds: 3D fingertips from RGB-D cameras, and handwritten numerals (`digitus.digits`)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from digitus.errors import InputError

if TYPE_CHECKING:
    from digitus.keypoints.api import predict, train
    from digitus.keypoints.diagnostics.calibrate import calibrate
    from digitus.keypoints.diagnostics.checking.check import check
    from digitus.keypoints.experiments.compare import compare
    from digitus.keypoints.experiments.demo import demo
    from digitus.keypoints.inference.batch import evaluate
    from digitus.keypoints.inference.export import export
    from digitus.keypoints.inference.opencv import cameras
    from digitus.keypoints.inference.predictor import load
    from digitus.keypoints.io.drafting.draft import robot
    from digitus.keypoints.runtime.faults import CameraWarning, Fault
    from digitus.keypoints.tracking.sources import track
    from digitus.keypoints.tracking.tracker import Tracked, Tracker

__all__ = [
    "CameraWarning",
    "Fault",
    "InputError",
    "Tracked",
    "Tracker",
    "calibrate",
    "cameras",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "predict",
    "robot",
    "track",
    "train",
]

# Most of these bring in torch, which takes seconds and which `digitus.digits` does without, so they load on first use.
HOMES = {
    "CameraWarning": "runtime.faults",
    "Fault": "runtime.faults",
    "Tracked": "tracking.tracker",
    "Tracker": "tracking.tracker",
    "calibrate": "diagnostics.calibrate",
    "cameras": "inference.opencv",
    "check": "diagnostics.checking.check",
    "compare": "experiments.compare",
    "demo": "experiments.demo",
    "evaluate": "inference.batch",
    "export": "inference.export",
    "load": "inference.predictor",
    "predict": "api",
    "track": "tracking.sources",
    "robot": "io.drafting.draft",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'digitus' has no attribute {name!r}")
    return getattr(import_module(f"digitus.keypoints.{HOMES[name]}"), name)
