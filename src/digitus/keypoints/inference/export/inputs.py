"""Which inputs a rig's ONNX file has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.preprocess.view import View


@dataclass(frozen=True)
class Input:
    name: str
    kind: str  # "rgb" or "depth"
    places: tuple[int, ...]  # of its cameras, among the model's
    stacked: bool  # whether it has an axis of cameras


def inputs_of(views: Sequence[View]) -> list[Input]:
    """Cameras that are all alike share `rgb` and `depth`. Others each have their own, named as a table's columns."""
    stacked = len({(view.rgb_shape, view.depth_shape) for view in views}) == 1
    groups = [tuple(range(len(views)))] if stacked else [(place,) for place in range(len(views))]
    return [
        Input(kind if stacked else f"{views[places[0]].name}_{kind}", kind, places, stacked)
        for places in groups
        for kind in ("rgb", "depth")
        if getattr(views[places[0]], f"{kind}_shape")
    ]


def feed(views: Sequence[View], samples: Sequence[Sequence[Frame]]) -> dict[str, np.ndarray]:
    """Return the file's inputs for frames by sample and then by view, with zeros for those that were dropped."""
    rgb, depth, _ = gather(views, samples)
    arrays = {}
    for given in inputs_of(views):
        frames = [np.asarray((rgb if given.kind == "rgb" else depth)[place]) for place in given.places]
        arrays[given.name] = np.stack(frames, 1) if given.stacked else frames[0]
    return arrays
