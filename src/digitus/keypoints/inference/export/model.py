"""A run's graph with its metadata, which together are the ONNX file."""

import json
from importlib.metadata import version

import onnx

from digitus.keypoints.inference.description import describe
from digitus.keypoints.inference.export.graph import convert
from digitus.keypoints.inference.export.inputs import inputs_of
from digitus.keypoints.models.layers import fold
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.session import LAYOUT


def onnx_model(run: Run) -> onnx.ModelProto:
    fold(run.pipeline)
    model, config, about = convert(run.pipeline), run.pipeline.config, describe(run)
    model.producer_name, model.producer_version = "digitus", version("digitus")
    inputs = {
        given.name: {"kind": given.kind, "cameras": [about.cameras[place] for place in given.places]}
        for given in inputs_of(config.views)
    }
    metadata = about.to_metadata() | {
        "format": str(LAYOUT),
        "model": config.model,
        "inputs": json.dumps(inputs),
        "colour_order": "RGB",
        "depth_unit": "each camera's own, as in training",
        "dropped_frame": "all zeros",
        "precision": "float32; in OpenVINO, set INFERENCE_PRECISION_HINT to f32",
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model
