"""Telling the layouts of recordings apart by their files' names, without the libraries that read them."""

from pathlib import Path
from typing import Literal

from digitus.errors import reading

type Layout = Literal["lerobot", "bags", "hdf5", "folders"]

VIDEOS = {
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".ts",
    ".mts",
    ".mpg",
    ".mpeg",
    ".flv",
    ".wmv",
    ".nut",
    ".ogv",
    ".y4m",
}
BAGS = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
HDF5 = (".hdf5", ".h5")


def layout_of(path: Path) -> Layout | None:
    if not path.is_dir():
        return "bags" if is_bag(path) else "hdf5" if is_hdf5(path) else "folders" if is_video(path) else None
    if (path / "meta" / "info.json").exists():
        return "lerobot"
    inner = [one for one in entries(path) if one.name.lower() not in ("train", "test")]
    if any(map(is_bag, inner)) or any(is_bag(deeper) for one in inner for deeper in entries(one)):
        return "bags"
    if any(map(is_hdf5, inner)):
        return "hdf5"
    return "folders" if any(map(is_recording_folder, (path, *inner))) else None


def entries(folder: Path) -> list[Path]:
    """List a folder, less what is hidden. A file has no entries."""
    with reading(folder, "a folder"):
        return sorted(path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else []


def is_bag(path: Path) -> bool:
    return path.name.lower().endswith(BAGS)


def is_hdf5(path: Path) -> bool:
    return path.name.lower().endswith(HDF5)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEOS


def is_frame_folder(path: Path) -> bool:
    return path.name.lower().endswith(("_rgb", "_depth")) and path.is_dir()


def is_recording_folder(path: Path) -> bool:
    return not is_frame_folder(path) and any(is_video(one) or is_frame_folder(one) for one in entries(path))
