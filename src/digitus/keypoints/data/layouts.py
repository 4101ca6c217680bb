"""Finding which layout a path holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from digitus.errors import InputError, reading
from digitus.keypoints.data.course import read_folders, read_tensors
from digitus.keypoints.data.dataset import Dataset
from digitus.keypoints.data.table import read_table

Part = Literal["train", "test"]


def open_dataset(path: Path, part: Part) -> Dataset:
    """Open a file or a folder. Of a folder that has both parts, `part` is taken."""
    with reading(path, "a data set"):
        path.stat()
        source = next(sources(path, part), None) if path.is_dir() else path
    if source is None:
        raise InputError(
            f"{path} holds no data set to {part} on. Give a table (.csv), or a folder with {part}.csv, "
            f"the course's lazydata, or its {part}X.pt."
        )
    if source.is_dir():
        return read_folders(source.parent)
    return read_tensors(source) if source.suffix.lower() == ".pt" else read_table(source)


def sources(folder: Path, part: Part) -> Iterator[Path]:
    """Yield the tables, `.pt` files and `X` folders that `folder` may stand for, best first."""
    for name in ("test", "train") if part == "test" else ("train",):  # never train on a test set unasked
        tensors = f"{name}x.pt"
        in_folders = (f"{name}/x", f"lazydata/{name}/x")
        for place in (f"{name}.csv", *in_folders, tensors, f"{name}/{tensors}", f"{name}/{name}/{tensors}"):
            yield from folder.glob(any_case(place))
    yield from folder.glob("X")
    tables = list(folder.glob("[!.]*" + any_case(".csv")))
    if len(tables) == 1 and tables[0].stem.lower() != "test":
        yield tables[0]


def any_case(pattern: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in pattern)
