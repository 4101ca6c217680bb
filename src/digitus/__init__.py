"""Digits of both kinds: 3D fingertips from RGB-D cameras, and handwritten numerals (`digitus.digits`)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from digitus.errors import InputError

if TYPE_CHECKING:
    from digitus.keypoints.compare import compare
    from digitus.keypoints.demo import demo
    from digitus.keypoints.diagnostics.checking.check import check
    from digitus.keypoints.inference.batch import evaluate, predict
    from digitus.keypoints.inference.export import export
    from digitus.keypoints.inference.opencv import cameras
    from digitus.keypoints.inference.predictor import load
    from digitus.keypoints.models.faults import CameraWarning, Fault
    from digitus.keypoints.training.train import train

__all__ = [
    "CameraWarning",
    "Fault",
    "InputError",
    "cameras",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "predict",
    "train",
]

# These bring in torch, which takes seconds and which `digitus.digits` does without, so they load on first use.
HOMES = {
    "CameraWarning": "models.faults",
    "Fault": "models.faults",
    "cameras": "inference.opencv",
    "check": "diagnostics.checking.check",
    "compare": "compare",
    "demo": "demo",
    "evaluate": "inference.batch",
    "export": "inference.export",
    "load": "inference.predictor",
    "predict": "inference.batch",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'digitus' has no attribute {name!r}")
    return getattr(import_module(f"digitus.keypoints.{HOMES[name]}"), name)
