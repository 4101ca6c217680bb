"""torch's operators in ONNX's terms, for opset 18.

A translation takes the builder, what the operator gave, and its arguments. It returns the names of the results.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.inference.export.builder import Builder

type Translation = Callable[..., str | Sequence[str]]

TRANSLATIONS: dict[str, Translation] = {}
CONSTANT = {"empty_like", "full_like", "ones_like", "zeros_like", "new_empty", "new_full", "new_ones", "new_zeros"}
ELEMENTWISE = {  # on operands of the result's type
    **{
        name.lower(): name for name in ("Abs", "Asinh", "Cos", "Erf", "Exp", "Floor", "Log", "Mul", "Neg", "Reciprocal")
    },
    **{name.lower(): name for name in ("Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Tanh")},
    **{"maximum": "Max", "minimum": "Min", "clamp_min": "Max", "clamp_max": "Min"},
    **{f"{kind}_{name.lower()}": name for kind in ("bitwise", "logical") for name in ("And", "Or", "Not", "Xor")},
}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
LARGE_PRODUCT, BLOCK_ROWS = 2_000_000, 16  # the first in multiplications
REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def elementwise(kind: str) -> Translation:
    return lambda g, out, *operands: g.node(kind, *(g.name(operand, out.dtype) for operand in operands))


def comparison(kind: str) -> Translation:
    return lambda g, out, a, b: g.node(kind, *(g.name(operand, torch.result_type(a, b)) for operand in (a, b)))


def reduction(kind: str) -> Translation:
    def translate(g: Builder, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
        dtype = torch.float32 if out.dtype == torch.bool else out.dtype
        axes = g.integers(*([dim] if isinstance(dim, int) else dim or range(x.ndim)))
        reduced = g.node(kind, g.name(x, dtype), axes, keepdims=int(keepdim))
        return reduced if dtype == out.dtype else g.cast(reduced, out.dtype)

    return translate


TRANSLATIONS |= {name: elementwise(kind) for name, kind in ELEMENTWISE.items()}
TRANSLATIONS |= {name: comparison(kind) for name, kind in COMPARISONS.items()}
TRANSLATIONS |= {
    name: reduction(kind) for name, kind in (REDUCTIONS | {"any": "ReduceMax", "all": "ReduceMin"}).items()
}
TRANSLATIONS |= {
    "ne": lambda g, out, a, b: g.node("Not", comparison("Equal")(g, out, a, b)),
    "rsqrt": lambda g, out, x: g.node("Reciprocal", g.node("Sqrt", g.name(x))),
    "log1p": lambda g, out, x: g.node("Log", g.node("Add", g.name(x), g.name(1.0))),
    "silu": lambda g, out, x: g.node("Mul", g.name(x), g.node("Sigmoid", g.name(x))),
    "softplus": lambda g, out, x, beta=1, threshold=20: g.node(
        "Div", g.node("Softplus", g.node("Mul", g.name(x), g.name(beta, x.dtype))), g.name(beta, x.dtype)
    ),
    "_softmax": lambda g, out, x, dim, _: g.node("Softmax", g.name(x), axis=dim),
    "_log_softmax": lambda g, out, x, dim, _: g.node("LogSoftmax", g.name(x), axis=dim),
    "addmm": lambda g, out, bias, a, b: g.node("Gemm", g.name(a), g.name(b), g.name(bias)),
    "_to_copy": lambda g, out, x, **_: g.name(x, out.dtype),
    "gather": lambda g, out, x, dim, index: g.node("GatherElements", g.name(x), g.name(index), axis=dim),
    "repeat": lambda g, out, x, counts: g.node(
        "Tile", g.reshape(g.name(x), x.shape, (1,) * (out.ndim - x.ndim) + x.shape), g.integers(*counts)
    ),
    "argmax": lambda g, out, x, dim, keepdim=False: g.node("ArgMax", g.name(x), axis=dim, keepdims=int(keepdim)),
    "argmin": lambda g, out, x, dim, keepdim=False: g.node("ArgMin", g.name(x), axis=dim, keepdims=int(keepdim)),
    "topk": lambda g, out, x, k, dim=-1, largest=True, sorted=True: g.several(
        "TopK", [g.name(x), g.integers(k)], 2, axis=dim, largest=int(largest)
    ),
}


@translates("add")
def add(g: Builder, out: Tensor, a: Any, b: Any, alpha: float = 1, kind: str = "Add") -> str:
    b = g.name(b, out.dtype)
    return g.node(kind, g.name(a, out.dtype), b if alpha == 1 else g.node("Mul", b, g.name(alpha, out.dtype)))


TRANSLATIONS["sub"] = lambda g, out, a, b, alpha=1: add(g, out, a, b, alpha, "Sub")
TRANSLATIONS["rsub"] = lambda g, out, a, b, alpha=1: add(g, out, b, a, alpha, "Sub")
TRANSLATIONS["div"] = elementwise("Div")


@translates("mul")
def multiply(g: Builder, out: Tensor, a: Any, b: Any) -> str:
    return g.node("And" if out.dtype == torch.bool else "Mul", g.name(a, out.dtype), g.name(b, out.dtype))


@translates("remainder")
def remainder(g: Builder, out: Tensor, a: Any, b: Any) -> str:
    return g.node("Mod", g.name(a, out.dtype), g.name(b, out.dtype))  # which onnxruntime refuses for floats


@translates("pow")
def power(g: Builder, out: Tensor, x: Any, exponent: Any) -> str:
    base = g.name(x, out.dtype)
    if isinstance(exponent, int | float) and exponent == 2:
        return g.node("Mul", base, base)
    return g.node("Pow", base, g.name(exponent, out.dtype))


@translates("clamp", "hardtanh")
def clamp(g: Builder, out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> str:
    name, ends = g.name(x, out.dtype), [end if end is None else g.name(end, out.dtype) for end in (min, max)]
    if not (isinstance(min, Tensor) or isinstance(max, Tensor)):
        return g.node("Clip", name, *(end or "" for end in ends))
    for kind, end in zip(("Max", "Min"), ends, strict=True):
        name = g.node(kind, name, end) if end else name
    return name


@translates("where")
def where(g: Builder, out: Tensor, condition: Tensor, a: Any, b: Any) -> str:
    """Where one flag chooses between whole tensors, only the chosen one is computed."""
    if condition.ndim == 0 and all(isinstance(x, Tensor) and x.shape == out.shape for x in (a, b)):
        return g.choice(g.name(condition), g.name(a, out.dtype), g.name(b, out.dtype), out)
    dtype = torch.float32 if out.dtype == torch.bool else out.dtype  # onnxruntime chooses only among numbers
    chosen = g.node("Where", g.name(condition), g.name(a, dtype), g.name(b, dtype))
    return chosen if dtype == out.dtype else g.cast(chosen, out.dtype)


@translates("mm", "bmm")
def product(g: Builder, out: Tensor, a: Tensor, b: Tensor) -> str:
    """A large constant that is mostly zeros, as a blur's matrix is, is multiplied block by block."""
    left = id(a) not in g.traced
    if not (left or id(b) not in g.traced) or not (blocks := bands(a if left else b.mT, out.numel())):
        return g.node("MatMul", g.name(a), g.name(b))
    parts = []
    for block, start, end in blocks:
        other = cut(g, out, b, -2, start, end) if left else cut(g, out, a, -1, start, end)
        parts.append(g.node("MatMul", *((g.name(block), other) if left else (other, g.name(block.mT)))))
    return g.node("Concat", *parts, axis=-2 if left else -1)


def bands(matrices: Tensor, results: int) -> list[tuple[Tensor, int, int]]:
    """Return blocks of rows less their outer columns of zeros, and where those lie. Return none if it would not pay."""
    if results * matrices.shape[-1] < LARGE_PRODUCT:
        return []
    blocks = []
    for rows in matrices.split(BLOCK_ROWS, -2):
        columns = rows.flatten(0, -2).any(0).nonzero()[:, 0].tolist() or [0]
        blocks.append((rows[..., columns[0] : columns[-1] + 1], columns[0], columns[-1] + 1))
    return blocks if 2 * sum(block.numel() for block, _, _ in blocks) < matrices.numel() else []


@translates("linalg_cross")
def cross(g: Builder, out: Tensor, a: Tensor, b: Tensor, dim: int = -1) -> str:
    def rolled(x: Tensor, by: int) -> str:
        return g.node("Gather", g.name(x), g.constant(np.roll(np.arange(3), -by)), axis=dim)

    return g.node("Sub", g.node("Mul", rolled(a, 1), rolled(b, 2)), g.node("Mul", rolled(a, 2), rolled(b, 1)))


@translates("linalg_vector_norm")
def norm(g: Builder, out: Tensor, x: Tensor, order: int = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
    return str(reduction({1: "ReduceL1", 2: "ReduceL2"}[order])(g, out, x, dim, keepdim))


@translates("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "clone", "alias", "detach")
def reshape(g: Builder, out: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    return g.reshape(g.name(x), x.shape, out.shape)


@translates("permute")
def permute(g: Builder, out: Tensor, x: Tensor, order: Sequence[int]) -> str:
    return g.transpose(g.name(x), x.shape, [axis % x.ndim for axis in order])


@translates("transpose", "t")
def transpose(g: Builder, out: Tensor, x: Tensor, first: int = 0, second: int = -1) -> str:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return g.transpose(g.name(x), x.shape, order)


@translates("expand")
def expand(g: Builder, out: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    name = g.name(x, out.dtype)
    if x.numel() == out.numel():
        return g.reshape(name, x.shape, out.shape)
    return g.node("Expand", name, g.integers(*out.shape))


TRANSLATIONS["copy"] = lambda g, out, old, new, *_: expand(g, out, new)


@translates("slice")
def cut(g: Builder, out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> str:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    if (start, end, step) == (0, x.shape[dim], 1):
        return g.name(x)
    return g.node("Slice", g.name(x), *map(g.integers, (start, end, dim, step)))


@translates("index_select")
def pick(g: Builder, out: Tensor, x: Tensor, dim: int, index: Tensor) -> str:
    """Along the last axis, onnxruntime takes an evenly spaced slice seven times as quickly as it gathers one."""
    if id(index) not in g.traced and len(steps := index.diff().unique()) == 1 and steps[0] > 0:
        return str(cut(g, out, x, dim, int(index[0]), int(index[-1]) + 1, int(steps[0])))
    return g.node("Gather", g.name(x), g.name(index), axis=dim)


@translates("select")
def select(g: Builder, out: Tensor, x: Tensor, dim: int, index: int) -> str:
    shape = list(x.shape)
    shape[dim], index = 1, index % shape[dim]
    return g.reshape(str(cut(g, out, x, dim, index, index + 1)), shape, out.shape)


@translates("split", "split_with_sizes")
def split(g: Builder, out: Sequence[Tensor], x: Tensor, _: Any, dim: int = 0) -> list[str]:
    sizes = [part.shape[dim] for part in out]
    return g.several("Split", [g.name(x), g.integers(*sizes)], len(out), axis=dim) if len(out) > 1 else [g.name(x)]


@translates("unbind")
def unbind(g: Builder, out: Sequence[Tensor], x: Tensor, dim: int = 0) -> list[str]:
    parts = x.split(1, dim)
    return [g.reshape(name, parts[0].shape, out[0].shape) for name in split(g, parts, x, 1, dim)]


@translates("cat")
def concatenate(g: Builder, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> str:
    names = [g.name(part, out.dtype) for part in parts if part.numel()]
    return g.node("Concat", *names, axis=dim) if len(names) > 1 else names[0]


@translates("stack")
def stack(g: Builder, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> str:
    shape = parts[0].unsqueeze(dim).shape
    return g.node("Concat", *(g.reshape(g.name(part, out.dtype), part.shape, shape) for part in parts), axis=dim)


@translates("slice_scatter")
def overwrite(g: Builder, out: Tensor, x: Tensor, new: Tensor, dim: int = 0, *span: Any) -> str:
    """Put the new values after the old, and pick from both."""
    order = np.arange(length := x.shape[dim])
    replaced = slice(*span) if len(span) > 1 else slice(span[0] if span else 0, None)
    order[replaced] = length + np.arange(new.numel() * length // x.numel())
    shape = list(x.shape)
    shape[dim] = new.numel() * length // x.numel()
    both = g.node("Concat", g.name(x), g.reshape(g.name(new, x.dtype), new.shape, shape), axis=dim)
    return g.node("Gather", both, g.constant(order), axis=dim)


TRANSLATIONS["select_scatter"] = lambda g, out, x, new, dim, at: overwrite(g, out, x, new, dim, at, at + 1 or None)


@translates("index")
def index(g: Builder, out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> str:
    ((axis, chosen),) = [(axis, chosen) for axis, chosen in enumerate(indices) if chosen is not None]
    places = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool and id(chosen) not in g.traced else chosen
    return g.node("Gather", g.name(x), g.name(places), axis=axis)


@translates("flip")
def flip(g: Builder, out: Tensor, x: Tensor, dims: Sequence[int]) -> str:
    back = g.integers(*[-1] * len(dims))
    return g.node("Slice", g.name(x), back, g.integers(*[-(2**62)] * len(dims)), g.integers(*dims), back)


@translates("constant_pad_nd")
def pad(g: Builder, out: Tensor, x: Tensor, widths: Sequence[int], value: float = 0) -> str:
    ends = [[*widths[side::2], *[0] * (x.ndim - len(widths) // 2)][::-1] for side in (0, 1)]
    return g.node("Pad", g.name(x), g.integers(*ends[0], *ends[1]), g.name(value, x.dtype))


@translates("convolution")
def convolution(g: Builder, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *shape: Any) -> str:
    stride, padding, dilation, transposed, extra, groups = shape
    attributes = {"strides": stride, "pads": 2 * list(padding), "dilations": dilation, "group": groups}
    inputs = [g.name(tensor) for tensor in (x, weight, bias) if tensor is not None]
    if transposed:
        return g.node("ConvTranspose", *inputs, **attributes, output_padding=extra)
    return g.node("Conv", *inputs, **attributes, kernel_shape=list(weight.shape[2:]))


@translates("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def batch_norm(
    g: Builder, out: Any, x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any
) -> str:
    weight, bias = torch.ones_like(mean) if weight is None else weight, torch.zeros_like(mean) if bias is None else bias
    return g.node("BatchNormalization", *map(g.name, (x, weight, bias, mean, variance)), epsilon=rest[-1])


def window(size: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> dict[str, list[int]]:
    size, stride, padding = ((2 * list(pair))[:2] for pair in (size, stride or size, padding))
    return {"kernel_shape": size, "strides": stride, "pads": 2 * padding}


@translates("avg_pool2d")
def average_pool(g: Builder, out: Tensor, x: Tensor, size: Any, stride: Any = (), padding: Any = (0,)) -> str:
    return g.node("AveragePool", g.name(x), **window(size, stride, padding), count_include_pad=int(any(padding)))


@translates("max_pool2d_with_indices")
def max_pool(g: Builder, out: Any, x: Tensor, size: Any, stride: Any = (), padding: Any = (0,)) -> str:
    return g.node("MaxPool", g.name(x), **window(size, stride, padding))


@translates("upsample_nearest2d")
def nearest(g: Builder, out: Tensor, x: Tensor, *_: Any) -> str:
    scales = g.constant(np.divide(out.shape, x.shape, dtype=np.float32))
    return g.node("Resize", g.name(x), "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@translates("upsample_bilinear2d")
def bilinear(g: Builder, out: Tensor, x: Tensor, size: Any, align_corners: bool, *_: Any) -> str:
    mode, sizes = "align_corners" if align_corners else "half_pixel", g.integers(*out.shape)
    return g.node("Resize", g.name(x), "", "", sizes, mode="linear", coordinate_transformation_mode=mode)


@translates("grid_sampler_2d")
def grid_sample(g: Builder, out: Tensor, x: Tensor, grid: Tensor, blend: int, edge: int, align_corners: bool) -> str:
    mode, padding = ("bilinear", "nearest", "bicubic")[blend], ("zeros", "border", "reflection")[edge]
    inputs = g.name(x), g.name(grid)
    return g.node("GridSample", *inputs, mode=mode, padding_mode=padding, align_corners=int(align_corners))
