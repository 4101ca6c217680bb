"""From the pipeline to an ONNX graph.

The graph is that of one sample, which ONNX's `Scan` repeats along the batch. Every shape in it is then a constant, so
it converts and runs sooner, and no batch is too large for memory. Colour is cast to float32 before all else: vendors'
runtimes take bytes only as an input, and have no float64.
"""

import base64
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from digitus.keypoints.inference.export.inputs import feed, inputs_of
from digitus.keypoints.inference.export.tracing import trace
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.models.network import Aim
from digitus.keypoints.models.pipeline import SMALL, Pipeline
from digitus.keypoints.models.regressor import Regressor
from digitus.keypoints.runtime.description import KINDS
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.runtime.session import OUTPUTS, default_hints

OPSET, IR_VERSION = 18, 10  # which onnxruntime 1.21 reads
ROWS_APART = 16  # a frame is taken as dropped when these rows are all zeros


class OneSample(nn.Module):
    """Takes the file's inputs to its outputs, both without the batch axis."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, given: Tensor, barred: Tensor, aim: Tensor, aimed: Tensor, *arrays: Tensor) -> tuple[Tensor, ...]:
        preprocessor, views = self.pipeline.preprocessor, self.pipeline.config.views
        inputs = dict(zip(inputs_of(views), arrays, strict=True))
        frames = {(one.kind, one.places): array if one.stacked else array[None] for one, array in inputs.items()}
        groups = sorted({one.places for one in inputs})
        rgb, depth = ([frames.get((kind, places)) for places in groups] for kind in KINDS)
        leading = [frames["rgb" if ("rgb", places) in frames else "depth", places] for places in groups]
        lit = [(some[:, ::ROWS_APART] > 0).flatten(1).any(1) for some in leading]
        present = given | torch.cat(lit)
        present = present | ~present.any()  # all black may as well be covered lenses, which the health checks answer
        pictures = preprocessor.of_stack(rgb[0], depth[0]) if len(groups) == 1 else preprocessor(rgb, depth)
        answer = self.pipeline.predict(pictures, present[None], ~barred[None], Aim(aim, aimed))
        return tuple(getattr(answer, name)[0] for name in Measurement._fields)


def is_foreign(pipeline: Pipeline) -> bool:
    """Tell whether the network is timm's or a user's. It may use any operator, so only torch's exporter will do."""
    return isinstance(pipeline.network, Regressor) and pipeline.config.model != SMALL


def convert(pipeline: Pipeline) -> onnx.ModelProto:
    views = pipeline.config.views
    blank = feed(views, [[Frame(None, None)] * len(views)])
    hints = default_hints(len(views), len(pipeline.config.keypoints))
    with torch.inference_mode(False):
        example = (*map(torch.tensor, hints.values()), *(torch.tensor(one[0]).float() for one in blank.values()))
    if is_foreign(pipeline):
        with quietly(), torch.no_grad():
            program = torch.onnx.export(OneSample(pipeline).eval(), example, opset_version=OPSET, verbose=False)
        assert program is not None
        graph = program.model_proto.graph
    else:
        graph = trace(OneSample(pipeline).eval(), example)
    return over_batch(graph, {name: array.dtype for name, array in blank.items()}, hints)


def over_batch(graph: onnx.GraphProto, types: dict[str, np.dtype], hints: dict[str, np.ndarray]) -> onnx.ModelProto:
    """Return a model that takes inputs of these names and types, and runs the graph on each sample of a batch.

    Programs unpack the model's three outputs, so it declares no more. The others, and the inputs that have the
    defaults `hints`, are declared by its `extension`, which is a second model that a tracker appends to it.
    """

    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        tensor = value.type.tensor_type
        return helper.make_tensor_value_info(
            name, tensor.elem_type, ["batch", *(d.dim_value for d in tensor.shape.dim)]
        )

    body = onnx.compose.add_prefix_graph(graph, "sample/")  # no table's column can clash with these names
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    inner = {name: body.input.pop(0).name for name in hints}
    read = {name for graph in graphs_in(body) for node in graph.node for name in node.input}
    hints = {name: array for name, array in hints.items() if inner[name] in read}  # not every network takes an aim
    nodes = [helper.make_node("Identity", [name], [inner[name]]) for name in hints] + list(body.node)
    body.ClearField("node")
    body.node.extend(nodes)
    inputs = list(map(batched, types, body.input, strict=True))
    outputs = list(map(batched, Measurement._fields, body.output, strict=True))
    for given in inputs:
        given.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(types[given.name])
    floats = {name: f"{name}/float" for name in types if types[name] != np.float32}
    casts = [helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.FLOAT) for name, cast in floats.items()]
    scanned = [floats.get(name, name) for name in types]
    scan = helper.make_node("Scan", scanned, Measurement._fields, body=body, num_scan_inputs=len(scanned))
    defaults = [numpy_helper.from_array(array, name) for name, array in hints.items()]
    whole = helper.make_graph([*casts, scan], "digitus", inputs, outputs[: len(OUTPUTS)], defaults)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    optional = [helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in defaults]
    extension = onnx.ModelProto(graph=onnx.GraphProto(input=optional, output=outputs[len(OUTPUTS) :]))
    model.metadata_props.add(key="extension", value=base64.b64encode(extension.SerializeToString()).decode())
    return model


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from graphs_in(attribute.g)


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
