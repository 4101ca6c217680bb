"""From one run of a module to an ONNX graph, by writing down each of torch's operators as it is called.

`torch.onnx.export` analyses a module for shapes that may vary, which takes it half a minute here. Ours never vary, and
tracing takes under a second, so that the Python call can run the graph too. It knows the operators that our networks
use, and those that torch can express by them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from digitus.keypoints.geometry.warps import TRACING
from digitus.keypoints.inference.export.builder import Builder
from digitus.keypoints.inference.export.operators import CONSTANT, TRANSLATIONS


class Tracer(TorchDispatchMode):
    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.builder = builder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name in CONSTANT or not any(id(leaf) in self.builder.traced for leaf in tree_leaves((args, kwargs))):
            return op(*args, **kwargs)
        if name not in TRANSLATIONS:
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
                if decomposition := decomposition_table.get(op):
                    return decomposition(*args, **kwargs)
            raise NotImplementedError(f"{op} has no translation to ONNX. Add one to {__package__}.operators.")
        result = op(*args, **kwargs)
        names = TRANSLATIONS[name](self.builder, result, *args, **kwargs)
        for tensor, value in zip(tree_leaves(result), tree_leaves(names), strict=False):
            self.builder.bind(tensor, value)
        return result


def trace(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> onnx.GraphProto:
    """Return the graph of a function that does the same for all inputs of these shapes."""
    builder = Builder()
    for place, tensor in enumerate(inputs):
        builder.bind(tensor, f"input/{place}")
    with TRACING.set(True), torch.inference_mode(False), torch.no_grad(), Tracer(builder):
        outputs = torch.func.functionalize(function)(*inputs)  # which replaces whatever works in place
    return builder.graph(inputs, outputs)
