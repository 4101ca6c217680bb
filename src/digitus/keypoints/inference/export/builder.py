"""An ONNX graph under construction, in which every shape is a constant."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.bool: TensorProto.BOOL,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}


class Builder:
    """A value is known by its name. A tensor that has none does not depend on the inputs, and becomes a constant."""

    def __init__(self) -> None:
        self.nodes: dict[str, onnx.NodeProto] = {}  # by what they compute, so that nothing is computed twice
        self.constants: dict[str, np.ndarray] = {}
        self.traced: dict[int, tuple[str, Tensor]] = {}  # by id, with the tensor, so that its id is not used again
        self.reshaped: dict[str, tuple[str, tuple[int, ...]]] = {}  # what each was made from, and its shape
        self.transposed: dict[str, tuple[str, list[int]]] = {}  # the same, and the order of its axes
        self.choices: dict[str, tuple[tuple[str, str], Tensor]] = {}  # by the result of an `If`: its two values, and it

    def bind(self, tensor: Tensor, name: str) -> None:
        self.traced[id(tensor)] = name, tensor

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Return the name of a tensor or a number, as this type."""
        if id(value) not in self.traced:
            return self.constant(torch.as_tensor(value, dtype=dtype).detach().numpy())
        name = self.traced[id(value)][0]
        return name if dtype in (None, value.dtype) else self.cast(name, dtype or value.dtype)

    def constant(self, array: np.ndarray) -> str:
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        self.constants[name := f"constant/{digest[:16]}"] = array
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def several(self, kind: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """Add a node, and return the names of its outputs."""
        if (key := repr((kind, list(inputs), attributes))) not in self.nodes:
            outputs = [f"{kind}/{len(self.nodes)}.{place}" for place in range(count)]
            self.nodes[key] = helper.make_node(kind, inputs, outputs, **attributes)
        return list(self.nodes[key].output)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.several(kind, inputs, 1, **attributes)[0]

    def choice(self, flag: str, chosen: str, otherwise: str, like: Tensor) -> str:
        """Return one of two values. What only one of them needs is computed only when that one is chosen."""
        name = f"If/{len(self.nodes)}.0"
        self.nodes[name], self.choices[name] = helper.make_node("If", [flag], [name]), ((chosen, otherwise), like)
        return name

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.node("Cast", name, to=TYPES[dtype])

    def reshape(self, name: str, old: Sequence[int], new: Sequence[int]) -> str:
        """Of several in a row, only the last is needed."""
        name, old = self.reshaped.get(name, (name, tuple(old)))
        if old == tuple(new):
            return name
        result = self.node("Reshape", name, self.integers(*new))
        self.reshaped[result] = name, old
        return result

    def transpose(self, name: str, shape: Sequence[int], order: Sequence[int]) -> str:
        """Several in a row become one, and one that moves only axes of length 1 moves no memory."""
        new = [shape[axis] for axis in order]
        if name in self.transposed:
            name, first = self.transposed[name]
            shape, order = [shape[first.index(axis)] for axis in range(len(first))], [first[axis] for axis in order]
        if (moved := [axis for axis in order if shape[axis] > 1]) == sorted(moved):
            return self.reshape(name, shape, new)
        result = self.node("Transpose", name, perm=list(order))
        self.transposed[result] = name, list(order)
        return result

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> onnx.GraphProto:
        """Return the part of the graph that leads to these outputs."""
        graph = self.part("output", [(self.name(tensor), tensor) for tensor in outputs], set())
        graph.input.extend(described(f"input/{place}", tensor) for place, tensor in enumerate(inputs))
        return graph

    def part(self, scope: str, outputs: Sequence[tuple[str, Tensor]], outside: set[str]) -> onnx.GraphProto:
        """Return a graph that computes these values, given those that the graphs around it compute.

        It has its own copy of each constant, since onnxruntime takes its quick convolutions only for such weights.
        """
        results = [described(f"{scope}/{place}", tensor) for place, (_, tensor) in enumerate(outputs)]
        ends = [helper.make_node("Identity", [name], [r.name]) for (name, _), r in zip(outputs, results, strict=True)]
        needed, nodes = {result.name for result in results}, []
        for node in reversed([*self.nodes.values(), *ends]):
            if needed.intersection(node.output) and outside.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        own = {name: f"{scope}/{name}" for name in self.constants if name in needed}
        constants = [numpy_helper.from_array(self.constants[name], own[name]) for name in own]
        graph = helper.make_graph(nodes[::-1], scope, [], results, constants)
        known = outside.union(*(node.output for node in nodes))
        for node in graph.node:
            node.name = node.output[0]  # onnxruntime 1.21 fuses nodes without names into ones whose names clash
            node.input[:] = [own.get(name, name) for name in node.input]
            if node.op_type == "If":
                values, like = self.choices[name := node.output[0]]
                for branch, value in zip(("then_branch", "else_branch"), values, strict=True):
                    inner = self.part(f"{name}/{branch}", [(value, like)], known)
                    node.attribute.append(helper.make_attribute(branch, inner))
        return graph


def described(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TYPES[tensor.dtype], tensor.shape)
