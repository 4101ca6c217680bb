"""Files that `torch.save` wrote before PyTorch 1.6, which torch itself now opens only if they may run code.

Such a file is five pickles (three of them a header, then the object, then its storages' keys), followed by each
storage as a count and its numbers. Here tensors become NumPy views of the mapped file, and torch is never called.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8", "Bool": "?"}
STORAGES |= {"Half": "<f2", "Float": "<f4", "Double": "<f8"}


def view(storage: np.ndarray | None, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Any:
    """Rebuild a tensor. NumPy refuses a view that reaches outside its storage."""
    if storage is None:
        return None
    step = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * step, [stride * step for stride in strides])


ALLOWED: dict[str, Any] = {
    "torch._utils._rebuild_tensor_v2": view,
    "collections.OrderedDict": dict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # how protocol 2 spells bytes
    "numpy.dtype": np.dtype,
    "numpy.ndarray": None,  # only ever an argument of `_reconstruct`
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, content: np.frombuffer(content, dtype)[0],
} | {f"torch.{name}Storage": np.dtype(code) for name, code in STORAGES.items()}


class DataOnly(pickle.Unpickler):
    def __init__(self, file: BinaryIO, storage: Callable[[str, np.dtype], np.ndarray | None]) -> None:
        super().__init__(file)
        self.storage = storage

    def find_class(self, module: str, name: str) -> Any:
        if (key := f"{module.replace('numpy._core', 'numpy.core')}.{name}") not in ALLOWED:
            raise pickle.UnpicklingError(key)
        return ALLOWED[key]

    def persistent_load(self, pid: Any) -> np.ndarray | None:
        _, dtype, key, *_ = pid
        return self.storage(key, dtype)


def load_legacy(path: Path) -> Any:
    """Return the file's object. Raises `pickle.UnpicklingError` if it holds anything but data."""
    dtypes: dict[str, np.dtype] = {}
    with path.open("rb") as file:

        def load() -> Any:
            return DataOnly(file, dtypes.__setitem__).load()

        if load() != MAGIC:
            raise pickle.UnpicklingError("torch did not write it")
        load(), load()
        start = file.tell()
        load()  # only to learn the storages' types, on which their places depend
        keys, storages = load(), {}
        rest = np.memmap(path, np.uint8, "c")[file.tell() :]
        for key in keys:
            end = 8 + int(rest[:8].view("<u8")[0]) * dtypes[key].itemsize
            storages[key], rest = np.frombuffer(rest[8:end], dtypes[key]), rest[end:]
        file.seek(start)
        return DataOnly(file, lambda key, _: storages[key]).load()
