"""From the pipeline to an ONNX graph.

The graph is that of one sample, which ONNX's `Scan` repeats along the batch. Every shape in it is then a constant, so
it converts and runs sooner, and no batch is too large for memory. Colour is cast to float32 before all else: vendors'
runtimes take bytes only as an input, and have no float64.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from digitus.keypoints.inference.export.inputs import feed, inputs_of
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.models.pipeline import Pipeline

OUTPUTS = ("points", "sigma", "used")
OPSET, IR_VERSION = 18, 10  # which onnxruntime 1.21 reads
ROWS_APART = 16  # a frame is taken as dropped when these rows are all zeros


class OneSample(nn.Module):
    """Takes the file's inputs to its outputs, both without the batch axis."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        views = self.pipeline.config.views
        frames: dict[str, dict[int, Tensor]] = {"rgb": {}, "depth": {}}
        for given, array in zip(inputs_of(views), arrays, strict=True):
            frames[given.kind].update(
                zip(given.places, array.split(1) if given.stacked else [array[None]], strict=True)
            )
        places, leading = range(len(views)), frames["depth"] | frames["rgb"]
        present = torch.stack([(leading[place][:, ::ROWS_APART] > 0).float().max() for place in places]) > 0
        present = present | ~present.any()  # all black may as well be covered lenses, which the health checks answer
        rgb, depth = ([frames[kind].get(place) for place in places] for kind in ("rgb", "depth"))
        answer = self.pipeline(rgb, depth, present[None])
        return tuple(getattr(answer, name)[0] for name in OUTPUTS)


def convert(pipeline: Pipeline) -> onnx.ModelProto:
    views = pipeline.config.views
    blank = feed(views, [[Frame(None, None)] * len(views)])
    example = tuple(torch.from_numpy(array[0]).float() for array in blank.values())
    with quietly(), torch.no_grad():
        program = torch.onnx.export(
            OneSample(pipeline).eval(), example, dynamo=True, opset_version=OPSET, verbose=False
        )
    assert program is not None
    return over_batch(program.model_proto, {name: array.dtype for name, array in blank.items()})


def over_batch(model: onnx.ModelProto, types: dict[str, np.dtype]) -> onnx.ModelProto:
    """Return a model that takes inputs of these names and types, and runs this one on each sample of a batch."""

    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        tensor = value.type.tensor_type
        return helper.make_tensor_value_info(
            name, tensor.elem_type, ["batch", *(d.dim_value for d in tensor.shape.dim)]
        )

    body = onnx.compose.add_prefix_graph(model.graph, "sample/")  # no table's column can clash with these names
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    inputs = list(map(batched, types, body.input, strict=True))
    outputs = list(map(batched, OUTPUTS, body.output, strict=True))
    for given in inputs:
        given.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(types[given.name])
    floats = {name: f"{name}/float" for name in types if types[name] != np.float32}
    casts = [helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.FLOAT) for name, cast in floats.items()]
    scanned = [floats.get(name, name) for name in types]
    scan = helper.make_node("Scan", scanned, OUTPUTS, body=body, num_scan_inputs=len(scanned))
    graph = helper.make_graph([*casts, scan], "digitus", inputs, outputs)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=IR_VERSION)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence what the converter says of its own workings, which a user can do nothing about."""
    logs = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in logs.items():
            log.setLevel(level)
