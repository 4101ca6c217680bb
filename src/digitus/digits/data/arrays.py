"""Files of named arrays: the exercise's .mat, and Keras's .npz."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from digitus.digits.data.samples import Part, Samples, as_pictures, checked, refuse_huge
from digitus.errors import InputError, reading


def load_mat(path: Path) -> dict[str, Any]:
    """Return a MATLAB file's variables, by their names in lower case."""
    from scipy.io import loadmat  # slow to import, and `predict` seldom needs it

    with reading(path, "a MATLAB file"), path.open("rb") as file:
        start = file.read(128)
        if start.startswith((b"MATLAB 7.3", b"\x89HDF")):
            raise InputError(f"{path} is a MATLAB v7.3 (HDF5) file. Save it again with save('{path.name}', '-v7').")
        if start.startswith((b"# ", b"Octave-")):
            raise InputError(f"{path} is in Octave's own format. Save it again with save('-v7', '{path.name}').")
        file.seek(0)
        return {name.lower(): value for name, value in loadmat(file, spmatrix=False).items() if name[:2] != "__"}


def read_mat(path: Path) -> Samples:
    """Read `X`, a picture a row in column-major order, and `y`, in which 10 means the digit 0."""
    variables = load_mat(path)
    if "x" not in variables:
        fix = "Pass it as --model" if "theta1" in variables else "Save the pictures as X and the labels as y"
        raise InputError(f"{path} has no variable X: it holds {', '.join(variables) or 'nothing'}. {fix}.")
    values, labels = variables["x"], variables.get("y")
    pictures = as_pictures(values.toarray() if hasattr(values, "toarray") else values, str(path))
    if values.ndim == 2:
        pictures = np.ascontiguousarray(pictures.mT)
    if labels is not None and labels.dtype.kind in "iuf":
        if labels.shape == (len(pictures), 10):  # one-hot, in the order of the exercise's outputs
            labels = np.roll(labels, 1, axis=1)
        elif labels.size and labels.min() >= 1 and labels.max() == 10:
            labels = labels % 10
    return checked(pictures, labels, path)


def read_npz(path: Path, part: Part) -> Samples:
    """Read `x_train` and `y_train`, `x_test` and `y_test`, or plain `x` and `y`."""
    with reading(path, "a NumPy .npz file"), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy").lower(): member for member in archive.infolist()}
        suffix = f"_{part}" if f"x_{part}" in members else ""
        if f"x{suffix}" not in members:
            raise InputError(
                f"{path} has no array x_{part} or x: it holds {', '.join(members)}. Save one by that name."
            )

        def array(name: str) -> np.ndarray:
            refuse_huge(members[name].file_size // 8, path)
            with archive.open(members[name]) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        return checked(array(f"x{suffix}"), array(f"y{suffix}") if f"y{suffix}" in members else None, path)
