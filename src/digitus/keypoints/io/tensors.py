"""Tensors as bytes."""

import safetensors.torch
import torch
from torch import Tensor


def packed(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return tensors in the safetensors format, which holds no code."""
    plain = torch.contiguous_format
    copies = {name: tensor.detach().to("cpu", memory_format=plain, copy=True) for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata)
