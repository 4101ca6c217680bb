"""Running an ONNX file of `digitus export`. `docs/onnx.md` describes it."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from digitus.errors import InputError, reading
from digitus.keypoints.runtime.description import Description, Shapes
from digitus.keypoints.runtime.frames import Sample, leading_frames
from digitus.keypoints.runtime.prediction import Measurement

LAYOUT = 2  # of the inputs, outputs and metadata
OUTPUTS = Measurement._fields[:3]  # that the file declares. Its `extension` declares the others,
GIVEN, BARRED, AIM, AIMED = "cameras/given", "cameras/barred", "keypoints/aim", "keypoints/aimed"  # and these inputs


def default_hints(cameras: int, keypoints: int) -> dict[str, np.ndarray]:
    """Return the optional inputs as they are when a program gives none."""
    no_camera, nowhere = np.zeros(cameras, bool), np.zeros((keypoints, 3), np.float32)
    return {GIVEN: no_camera, BARRED: no_camera, AIM: nowhere, AIMED: np.zeros(keypoints, bool)}


class Session:
    """It keeps nothing between calls, so threads may share it."""

    def __init__(self, content: bytes, metadata: Mapping[str, str], threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # it warns of any input that has a default
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would spin between frames
        self.extended = "extension" in metadata
        content += base64.b64decode(metadata.get("extension", ""))  # protobuf merges messages that are joined
        self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.aimable = AIM in {given.name for given in self.session.get_overridable_initializers()}
        self.inputs: list[tuple[str, list[tuple[str, str]], list[int]]] = []  # the name, frames and shape of each
        stated = json.loads(metadata["inputs"])
        shapes: Shapes = {}
        for given in self.session.get_inputs():
            kind, cameras = stated[given.name]["kind"], stated[given.name]["cameras"]
            keys = [(camera, kind) for camera in cameras]
            self.inputs.append((given.name, keys, [1, *given.shape[1:]]))
            shapes |= dict.fromkeys(keys, tuple(given.shape[2 if given.name == kind else 1 :]))
        self.about = Description.from_metadata(metadata, shapes)

    def measure(
        self, samples: Sequence[Sample], barred: np.ndarray | None = None, aim: np.ndarray | None = None
    ) -> Measurement:
        return Measurement.stack(self.measure_one(sample, barred, aim) for sample in samples)

    def measure_one(self, sample: Sample, barred: np.ndarray | None, aim: np.ndarray | None) -> Measurement:
        about = self.about
        given = np.array([frame is not None for frame in leading_frames(sample, about)])
        barred = np.zeros_like(given) if barred is None else barred
        if self.extended:
            feed = self.feed(sample) | {GIVEN: given, BARRED: barred}
            if aim is not None and self.aimable:
                known = np.isfinite(aim).all(-1)
                feed |= {AIM: np.where(known[:, None], aim, 0).astype(np.float32), AIMED: known}
            seen = Measurement(*self.session.run(Measurement._fields, feed)).row(0)
        else:
            allowed = {key: frame for key, frame in sample.items() if not barred[about.cameras.index(key[0])]}
            points, sigma, used = (array[0] for array in self.session.run(OUTPUTS, self.feed(allowed)))
            planes, covariance = np.zeros((len(used), len(points), 1, 4)), np.square(sigma)[..., None] * np.eye(3)
            seen = Measurement(points, sigma, used, np.zeros(len(used), int), covariance, planes)
        if given.any():
            return seen
        nothing = np.full_like(seen.points, np.nan)  # the graph takes frames that are all zeros for covered lenses
        return seen._replace(points=nothing, sigma=nothing.copy(), used=given, faults=0 * seen.faults)

    def feed(self, sample: Sample) -> dict[str, np.ndarray]:
        """Return the file's inputs, with zeros for the frames that were dropped."""
        arrays = {}
        for name, keys, shape in self.inputs:
            slots = np.empty((len(keys), *self.about.shapes[keys[0]]), np.uint8 if keys[0][1] == "rgb" else np.float32)
            for slot, key in zip(slots, keys, strict=True):
                slot[...] = sample.get(key, 0)
            arrays[name] = slots.reshape(shape)
        return arrays


def open_session(path: Path, threads: int) -> Session:
    with reading(path, "an ONNX file of digitus export"):
        content, options = path.read_bytes(), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        unrun = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        metadata = unrun.get_modelmeta().custom_metadata_map
        if not {"format", "inputs", "cameras", "keypoints"} <= metadata.keys():
            raise InputError(f"{path} is not a model of digitus. Give a file that digitus export wrote.")
        if (layout := int(metadata["format"])) > LAYOUT:
            raise InputError(f"{path} has layout {layout}, and this digitus reads up to {LAYOUT}. Upgrade digitus.")
        return Session(content, metadata, threads)
