"""Digits of both kinds: 3D fingertips from RGB-D cameras, and handwritten numerals (`digitus.digits`)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from digitus.errors import InputError

if TYPE_CHECKING:
    from digitus.keypoints.checking.check import check
    from digitus.keypoints.compare import compare
    from digitus.keypoints.demo import demo
    from digitus.keypoints.export import export
    from digitus.keypoints.inference import evaluate, predict
    from digitus.keypoints.models.faults import CameraWarning, Fault
    from digitus.keypoints.opencv import cameras
    from digitus.keypoints.predictor import load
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
    "cameras": "opencv",
    "check": "checking.check",
    "compare": "compare",
    "demo": "demo",
    "evaluate": "inference",
    "export": "export",
    "load": "predictor",
    "predict": "inference",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'digitus' has no attribute {name!r}")
    return getattr(import_module(f"digitus.keypoints.{HOMES[name]}"), name)
