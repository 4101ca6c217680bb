"""Finding which layout a path holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from digitus.errors import InputError, reading
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.course import read_folders
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.table import read_table
from digitus.keypoints.io.torch_files import read_tensors

Part = Literal["train", "test"]


def open_dataset(path: Path, part: Part, complaints: Complaints = STRICT) -> Dataset:
    """Open a file or a folder. Of a folder that has both parts, `part` is taken."""
    source = source_of(path, part)
    if source is None:
        raise InputError(
            f"{path} holds no data set to {part} on. Give a table (.csv), or a folder with {part}.csv, "
            f"the course's lazydata, or its {part}X.pt."
        )
    if source.is_dir():
        return read_folders(source.parent, complaints)
    return (read_tensors if source.suffix.lower() == ".pt" else read_table)(source, complaints)


def source_of(path: Path, part: Part) -> Path | None:
    with reading(path, "a data set"):
        path.stat()
        return next(sources(path, part), None) if path.is_dir() else path


def sources(folder: Path, part: Part) -> Iterator[Path]:
    """Yield the tables, `.pt` files and `X` folders that `folder` may stand for, best first."""
    for name in ("test", "train") if part == "test" else ("train",):  # never train on a test set unasked
        tensors = f"{name}x.pt"
        in_folders = (f"{name}/x", f"lazydata/{name}/x")
        for place in (f"{name}.csv", *in_folders, tensors, f"{name}/{tensors}", f"{name}/{name}/{tensors}"):
            yield from folder.glob(any_case(place))
    yield from (inner for inner in folder.glob(any_case("x")) if inner.is_dir())
    if folder.resolve().name == "X":
        yield folder.resolve()
    tables = list(folder.glob("[!.]*" + any_case(".csv")))
    if len(tables) == 1 and tables[0].stem.lower() != "test":
        yield tables[0]


def any_case(pattern: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in pattern)
