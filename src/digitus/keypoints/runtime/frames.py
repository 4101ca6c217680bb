"""Frames as a user's program gives them, checked and sorted by camera."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.runtime.description import KINDS, Description
from digitus.keypoints.runtime.names import find_name

AXES = {"rgb": 3, "depth": 2}  # of one frame
ROWS_APART = 4  # of a frame, that its fingerprint is taken from

type Sample = dict[tuple[str, str], np.ndarray]  # one moment's frames, by camera and kind, less those that were dropped


def samples_of(rgb: Any, depth: Any, about: Description) -> tuple[list[Sample], bool]:
    """Return the frames that the model takes, by sample, and whether they came with a batch axis."""
    frames: Sample = {}
    for kind, given in zip(KINDS, (rgb, depth), strict=True):
        if given is not None:
            frames |= by_camera(given, kind, about)
        elif any(kind == wanted for _, wanted in about.shapes):
            raise InputError(f"The model was trained with {kind}. Pass it, or {{}} if every frame was dropped.")
    batches = {array.shape[: -AXES[kind]] for (_, kind), array in frames.items()} or {()}
    if len(batches) > 1:
        raise InputError(f"The frames differ in their batch axis: {sorted(batches)}. Give each the same samples.")
    (batch,) = batches
    if batch == (0,):
        raise InputError("The batch is empty. Give at least one sample.")
    frames = {key: array for key, array in frames.items() if key in about.shapes}
    for (camera, kind), array in frames.items():
        if (shape := array.shape[len(batch) :]) != about.shapes[camera, kind]:
            raise InputError(
                f"{kind} has the shape {shape}, and camera {camera!r} gives {about.shapes[camera, kind]} in training. "
                "Give every frame as the camera took it, at one size."
            )
    return [{key: array[row] for key, array in frames.items()} for row in np.ndindex(batch)], bool(batch)


def leading_frames(sample: Sample, about: Description) -> list[np.ndarray | None]:
    """Return the frame that makes each camera present: its colour, or its depth where that is all that it gives."""
    return [sample.get((name, "rgb" if (name, "rgb") in about.shapes else "depth")) for name in about.cameras]


def fingerprint(frame: np.ndarray | None) -> int:
    """Return a number that changes with a frame's sensor noise, or -1 for no frame."""
    return -1 if frame is None else zlib.crc32(np.ascontiguousarray(frame[::ROWS_APART]).data)


def by_camera(given: Any, kind: str, about: Description) -> Sample:
    axes, cameras, recorded = AXES[kind], about.cameras, about.recorded
    if not isinstance(given, Mapping):
        if not (isinstance(given, list | tuple) and all(np.ndim(one) in (0, axes) for one in given)):
            given = as_array(given, kind)  # a list of samples is a batch, as it is to NumPy
            if given.ndim not in (axes + 1, axes + 2):
                wanted = "(V, H, W, 3)" if kind == "rgb" else "(V, H, W)"
                raise InputError(f"{kind} has the shape {given.shape}. Give {wanted}, with V the cameras.")
            given = np.moveaxis(given, -axes - 1, 0)
        if len(given) not in (len(cameras), len(recorded)):
            raise InputError(f"{kind} has {len(given)} cameras, and the model has {cameras}.")
        given = dict(zip(cameras if len(given) == len(cameras) else recorded, given, strict=True))
    named = {recorded[find_name(key, recorded, kind)]: frames for key, frames in given.items()}
    return {(name, kind): checked(as_array(one, kind), kind, name) for name, one in named.items() if one is not None}


def as_array(given: Any, kind: str) -> np.ndarray:
    try:
        return np.asarray(given)
    except ValueError:
        raise InputError(f"{kind} holds frames of different shapes. Give a dict of them, by camera name.") from None


def checked(frames: np.ndarray, kind: str, camera: str) -> np.ndarray:
    if frames.ndim - AXES[kind] not in (0, 1):
        raise InputError(f"{kind} of camera {camera!r} has the shape {frames.shape}. A frame has {AXES[kind]} axes.")
    if kind == "rgb" and frames.dtype != np.uint8:
        raise InputError(f"rgb of camera {camera!r} is {frames.dtype}. Give uint8 RGB, as the camera does.")
    if kind == "depth" and (frames.dtype.kind not in "uif" or frames.itemsize == 1):
        raise InputError(f"depth of camera {camera!r} is {frames.dtype}. Give the camera's own 16-bit or float depth.")
    return frames
