"""The options that `train` and `compare` share. The library validates them, and knows their defaults."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

OPTIONS: dict[str, tuple[type, str]] = {
    "minutes": (float, "Wall time for a whole run."),
    "epochs": (int, "Passes over the training samples. With neither, a run takes 4000 steps."),
    "seed": (int, "For the weights, the batches and the augmentation."),
    "device": (str, "auto, cpu, cuda or cuda:N."),
    "label_unit": (str, "m (the default), cm or mm. It affects only how errors are printed."),
    "config": (Path, "A TOML file of these settings, such as a run's settings.toml. Options go over it."),
    "recipe": (str, "default, or baseline: a ResNet-50 from scratch."),
    "model": (str, "triangulator (the default), small, or any of timm's names."),
    "pretrained": (bool, "Download a timm backbone's weights."),
    "optimizer": (str, "muon, adam, adamw, sgd, adagrad or rmsprop."),
    "lr": (float, "The peak learning rate."),
    "momentum": (float, "For all optimisers but adagrad."),
    "schedule": (str, "linear (the default), cosine or constant."),
    "batch_size": (int, "Samples in a step, over all processes."),
    "loss": (str, "distance (the default), mse, l1 or huber."),
    "target": (str, "What a regressor outputs: scaled (the default) or mm."),
    "clip": (str, "The largest gradient norm, or none."),
    "views": (str, "The cameras to use, as in top,left."),
    "inputs": (str, "both (the default), rgb or depth."),
    "steady": (bool, "Undo bumps of the cameras. On by default."),
    "crop": (str, "auto (the default), whole, or camera=x:y:width:height,… in raw pixels."),
    "center_crop": (int, "The side of a central square, in raw pixels."),
    "resize": (int, "The side of the square that the network sees."),
    "flip": (bool, "Mirror half of the training pictures."),
    "grey": (bool, "Turn colour to grey."),
    "contrast": (str, "A range of factors, as in 0.7:0.8, or none."),
    "split": (str, "Hold out blocks (of time, or whole groups; the default) or random samples."),
    "merge_validation": (bool, "Train on the held-out samples too."),
    "mixed_precision": (bool, "Use it where the hardware has it. On by default."),
    "tensorboard": (bool, "Write the history for TensorBoard too."),
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**options` with the options above, and pass on those that were given."""

    @functools.wraps(command)
    def given(**arguments: Any) -> None:
        command(**{name: value for name, value in arguments.items() if value is not None or name not in OPTIONS})

    own = [part for part in inspect.signature(command).parameters.values() if part.kind != part.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, Option(help=text)]
        )
        for name, (kind, text) in OPTIONS.items()
    ]
    given.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return given
