"""One reader for each form of data set, all giving `Samples`."""

from pathlib import Path

from digitus.digits.data import arrays, emnist, folders, idx, kaggle
from digitus.digits.data.samples import Part, Samples
from digitus.digits.pictures.opening import is_picture
from digitus.errors import InputError, reading

__all__ = ["Data", "Samples", "read"]


Data = str | Path | Samples
PART_NAMES = {"train": ("train", "training"), "test": ("test", "testing")}


def read(data: Data, part: Part = "train", framed: bool | None = None) -> Samples:
    """Read a data set in any form. Where it has two parts, `part` chooses. For `framed`, see `read_folders`."""
    if isinstance(data, Samples):
        return data
    path = Path(data)
    if str(data).lower() == "mnist" and not path.exists():
        from digitus.digits.data.mnist import fetch_mnist  # pooch is slow to import

        path = fetch_mnist(part)
    if path.is_dir():
        with reading(path, "a folder"):
            inner = idx.find_images(path, part) or find_part(path, part)
            return read(inner, part, framed) if inner else folders.read_folders(path, framed)
    if is_picture(path):
        raise InputError(f"{path} is one picture. Give a folder of pictures for each label, or use `predict`.")
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".mat":
            return arrays.read_mat(path)
        case ".npz":
            return arrays.read_npz(path, part)
        case ".csv" | ".tsv" | ".txt":
            return emnist.upright(kaggle.read_csv(path), path)
    return emnist.upright(idx.read_idx(path), path)


def find_part(folder: Path, part: Part) -> Path | None:
    """Return a folder's `train` or `test` folder or table, or the `raw` folder in which torchvision keeps IDX files."""
    entries = {
        entry.name.lower().removesuffix(".csv.gz").removesuffix(".csv").removeprefix("mnist_"): entry
        for entry in sorted(folder.iterdir(), reverse=True)  # so that an unpacked table wins over its .gz
    }
    if "raw" in entries and entries["raw"].is_dir() and idx.files_in(entries["raw"], "images"):
        return entries["raw"]
    found = {
        key: entries[name]
        for key, names in PART_NAMES.items()
        for name in names
        if name in entries and not is_label(entries[name])
    }
    if part in found:
        return found[part]
    if part == "test" and found:
        raise InputError(f"{folder} has no test part. To use the training part, name it: {found['train']}.")
    return None


def is_label(path: Path) -> bool:
    """Return whether a path is a folder of pictures itself, as one for the label 'train' would be."""
    return path.is_dir() and any(map(is_picture, path.iterdir())) and not any(map(Path.is_dir, path.iterdir()))
