"""A trained model in a user's own program: raw frames in, points out."""

import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Frame, find_name
from digitus.keypoints.models.layers import fold
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.runs.folder import Run, open_run
from digitus.keypoints.runtime.faults import CameraWarning, explain
from digitus.keypoints.runtime.prediction import Prediction

BATCH = 16  # samples at a time, which bounds the memory that a call takes


class Model:
    """What `digitus.load` returns."""

    def __init__(self, run: Run) -> None:
        self.run = run
        fold(run.pipeline)
        self.cameras = [view.name for view in run.pipeline.config.views]  # in the order of `used`
        self.keypoints = list(run.pipeline.config.keypoints)

    def predict(self, rgb: Any = None, depth: Any = None) -> Prediction:
        """Find the keypoints in frames as the cameras gave them.

        `rgb` is (V, H, W, 3) uint8 and `depth` is (V, H, W), with the cameras in the order of `self.cameras`. Either
        may have a leading batch axis, or be a dict by camera name, from which a dropped frame is left out.
        """
        views = self.run.pipeline.config.views
        for kind, given in (("rgb", rgb), ("depth", depth)):
            if given is None and any(getattr(view, f"{kind}_shape") for view in views):
                raise InputError(f"The model was trained with {kind}. Pass it, or {{}} if every frame was dropped.")
        colours, depths = self.by_camera(rgb, "rgb", 3), self.by_camera(depth, "depth", 2)
        batches = {a.shape[:-axes] for arrays, axes in ((colours, 3), (depths, 2)) for a in arrays.values()} or {()}
        if len(batches) > 1:
            raise InputError(f"The frames differ in their batch axis: {sorted(batches)}. Give each the same samples.")
        (batch,) = batches

        def frame(name: str, row: tuple[int, ...]) -> Frame:
            colour, distance = (arrays[name][row] if name in arrays else None for arrays in (colours, depths))
            return Frame(colour, distance)

        samples = [[frame(name, row) for name in self.cameras] for row in np.ndindex(batch)]
        if not samples:
            raise InputError("The batch is empty. Give at least one sample.")
        with torch.inference_mode():
            starts = range(0, len(samples), BATCH)
            answers = [self.run.pipeline(*gather(views, samples[start : start + BATCH])) for start in starts]
        *arrays, _ = _, _, used, faults, *_ = [torch.cat(parts).numpy() for parts in zip(*answers, strict=True)]
        for message, _ in explain(faults, used, self.cameras):
            warnings.warn(message, CameraWarning, stacklevel=2)
        return Prediction(*(array if batch else array[0] for array in arrays))

    def by_camera(self, given: Any, kind: str, axes: int) -> dict[str, np.ndarray]:
        """Sort one kind of frame by camera. A frame has `axes` axes, and one more in a batch."""
        if given is None:
            return {}
        recorded = self.run.pipeline.config.cameras  # more than `self.cameras`, if the run chose among them
        if not isinstance(given, Mapping):
            if not (isinstance(given, list | tuple) and all(np.ndim(one) in (0, axes) for one in given)):
                given = as_array(given, kind)  # a list of samples is a batch, as it is to NumPy
                if given.ndim not in (axes + 1, axes + 2):
                    wanted = "(V, H, W, 3)" if kind == "rgb" else "(V, H, W)"
                    raise InputError(f"{kind} has the shape {given.shape}. Give {wanted}, with V the cameras.")
                given = np.moveaxis(given, -axes - 1, 0)
            if len(given) not in (len(self.cameras), len(recorded)):
                raise InputError(f"{kind} has {len(given)} cameras, and the model has {self.cameras}.")
            given = dict(zip(self.cameras if len(given) == len(self.cameras) else recorded, given, strict=True))
        named = {recorded[find_name(key, recorded, kind)]: frames for key, frames in given.items()}
        return {
            name: checked(as_array(frames, kind), kind, axes, name)
            for name, frames in named.items()
            if frames is not None
        }


def as_array(given: Any, kind: str) -> np.ndarray:
    try:
        return np.asarray(given)
    except ValueError:
        raise InputError(f"{kind} holds frames of different shapes. Give a dict of them, by camera name.") from None


def checked(frames: np.ndarray, kind: str, axes: int, camera: str) -> np.ndarray:
    if frames.ndim not in (axes, axes + 1):
        raise InputError(f"{kind} of camera {camera!r} has the shape {frames.shape}. A frame has {axes} axes.")
    if kind == "rgb" and frames.dtype != np.uint8:
        raise InputError(f"rgb of camera {camera!r} is {frames.dtype}. Give uint8 RGB, as the camera does.")
    if kind == "depth" and (frames.dtype.kind not in "uif" or frames.itemsize == 1):
        raise InputError(f"depth of camera {camera!r} is {frames.dtype}. Give the camera's own 16-bit or float depth.")
    return frames


def load(run: str | PathLike[str], module: nn.Module | None = None) -> Model:
    """Open the run folder that `digitus train` wrote. A run of your own module needs a new one to fill."""
    return Model(open_run(Path(run), module))
