"""Finding which layout a path holds."""

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Literal

from digitus.errors import InputError, reading
from digitus.keypoints.geometry.kinematics import Robot
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.course import read_folders
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.recordings import read_recordings
from digitus.keypoints.io.signatures import layout_of
from digitus.keypoints.io.table import read_table

Part = Literal["train", "test"]


def open_dataset(
    path: Path,
    part: Part,
    complaints: Complaints = STRICT,
    robot: str | PathLike[str] | None = None,
    kept: Robot | None = None,
) -> Dataset:
    """Open a file or a folder. Of a folder that has both parts, `part` is taken.

    A log of joints is labelled by the file `robot`, or else by the data's own robot.toml or a run's `kept` robot.
    """
    source = source_of(path, part)
    if source is None:
        raise InputError(
            f"{path} holds no data set to {part} on. Give a LeRobot set, folders of videos with a log, ROS bags, HDF5 "
            f"episodes, a table (.csv), or a folder with {part}/, {part}.csv, the course's lazydata or its {part}X.pt."
        )
    if source.name.lower() != "x" and (layout := layout_of(source)):
        return read_recordings(source, layout, complaints, Path(robot) if robot else None, kept, part == "train")
    if robot:
        raise InputError(f"{source} has labels and no log of joints, so it has no use for {robot}. Leave out --robot.")
    if source.is_dir():
        return read_folders(source.parent, complaints)
    if source.suffix.lower() == ".pt":
        from digitus.keypoints.io.torch_files import read_tensors  # no other layout needs torch

        return read_tensors(source, complaints)
    return read_table(source, complaints)


def source_of(path: Path, part: Part) -> Path | None:
    with reading(path, "a data set"):
        path.stat()
        return next(sources(path, part), None) if path.is_dir() else path


def sources(folder: Path, part: Part) -> Iterator[Path]:
    """Yield the tables, recordings, `.pt` files and `X` folders that `folder` may stand for, best first."""
    for name in ("test", "train") if part == "test" else ("train",):  # never train on a test set unasked
        tensors = f"{name}x.pt"
        in_folders = (f"{name}/x", f"lazydata/{name}/x")
        for place in (f"{name}.csv", *in_folders, tensors, f"{name}/{tensors}", f"{name}/{name}/{tensors}"):
            yield from folder.glob(any_case(place))
        yield from (inner for inner in folder.glob(any_case(name)) if inner.is_dir() and layout_of(inner))
    yield from (inner for inner in folder.glob(any_case("x")) if inner.is_dir())
    if folder.resolve().name == "X":
        yield folder.resolve()
    tables = list(folder.glob("[!.]*" + any_case(".csv")))
    lone = [table for table in tables if len(tables) == 1 and table.stem.lower() != "test"]
    if layout_of(folder) and not any(map(names_frames, lone)):
        yield folder
    yield from lone


def names_frames(table: Path) -> bool:
    """Whether a CSV file is a table of samples, and not the log of the frames beside it."""
    with table.open("rb") as file:
        return bool(re.search(rb"(?i)_(rgb|depth)[ \"]*[,;\t|\r\n]", file.read(1 << 16).replace(b"\0", b"")))


def any_case(pattern: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in pattern)
