import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from digitus.keypoints.inference.export.graph import IR_VERSION, OPSET
from digitus.keypoints.inference.export.tracing import trace
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.view import View

few = settings(max_examples=8)


def traced(function, *inputs):
    """Return a function's graph, and a function that runs that."""
    graph = trace(lambda *given: [function(*given)], inputs)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return graph, lambda *given: session.run(None, {f"input/{at}": x.numpy() for at, x in enumerate(given)})[0]


def kinds(graph):
    return [node.op_type for node in graph.node if node.op_type != "Identity"]


def test_only_the_chosen_side_of_a_flag_is_computed():
    def function(x):
        shared = x.sin()
        return torch.where(x.sum() > 0, shared.exp(), torch.where(x.amax() > 0, x, shared.cos())) + shared

    graph, run = traced(function, torch.ones(2))
    branches = {part.name: part.g for node in graph.node for part in node.attribute if part.HasField("g")}
    assert kinds(branches["then_branch"]) == ["Exp"] and not {"Exp", "Cos"} & {*kinds(graph)}
    for x in torch.tensor([[1.0, 2], [1, -2], [-1, -2]]):
        np.testing.assert_allclose(run(x), function(x), atol=1e-6)


@few
@given(st.integers(0, 10**6), st.integers(0, 12), st.booleans())
def test_a_banded_constant_is_multiplied_in_blocks(seed, width, left):
    torch.manual_seed(seed)
    x, band = torch.randn(2, 150, 150), torch.randn(2, 150, 150).triu(-width).tril(width)
    band[:, 30:70] = 0

    def function(x):
        return band @ x if left else x @ band.mT

    graph, run = traced(function, x)
    assert kinds(graph).count("MatMul") > 1
    np.testing.assert_allclose(run(x), function(x), atol=1e-4)


@pytest.mark.parametrize("crops", [(None, None), ((3, 5, 30, 40),) * 2, ((3, 5, 30, 40), (0, 9, 36, 25))])
@pytest.mark.parametrize("shrink", [1, 2, 3, 5])
def test_a_graph_reduces_frames_to_the_very_bytes_of_training(shrink, crops):
    torch.manual_seed(shrink)
    depth_shape = (41, 50) if shrink % 2 else (30, 33)
    views = [
        View("a", (41, 50), depth_shape, shrink, 300.0, crops[0], 900.0),
        View("b", (41, 50), depth_shape, shrink, 200.0, crops[1]),
    ]
    rgb, depth = torch.randint(256, (2, 41, 50, 3), dtype=torch.uint8), 1100 * torch.rand(2, *depth_shape) - 100
    depth[:, 10], depth[:, 20] = torch.nan, torch.inf
    _, run = traced(Preprocessor(views).of_stack, rgb.float(), depth)
    np.testing.assert_array_equal(run(rgb.float(), depth), Preprocessor(views)(rgb.split(1), depth.split(1)))
