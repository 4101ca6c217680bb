"""Fetching MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0) into the cache."""

import gzip
import io
import os
import zlib
from pathlib import Path

import pooch

from digitus.digits.data.samples import Part
from digitus.errors import InputError
from digitus.files import cache_folder

MIRRORS = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/")
SHA256 = {  # of the unpacked files, so that a mirror may compress them as it likes
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MOST_BYTES = 50_000_000  # the largest has 47,040,016


def fetch_mnist(part: Part) -> Path:
    """Return the folder that holds this part, after downloading what is missing or damaged."""
    folder = cache_folder() / "mnist"
    for name in SHA256:
        if name.startswith("train") == (part == "train"):
            fetch(name, folder)
    return folder


def fetch(name: str, folder: Path) -> None:
    """Get a file from the first mirror that has it intact."""
    failures = []
    for mirror in [own] if (own := os.environ.get("DIGITUS_MNIST_URL")) else MIRRORS:
        url = f"{mirror.rstrip('/')}/{name}.gz"
        try:
            pooch.retrieve(url, SHA256[name], name, folder, downloader=download_unpacked)
            return
        except (OSError, EOFError, ValueError, zlib.error) as error:
            failures.append(f"{url}: {error}")
    raise InputError(
        f"MNIST could not be downloaded ({'; '.join(failures)}). Check the connection, "
        "set DIGITUS_MNIST_URL to another mirror, or give a folder that holds the files."
    )


def download_unpacked(url: str, out: str, *_: object) -> None:
    """Pooch's own unpacking comes after its check, and would never notice a damaged copy in the cache."""
    packed = io.BytesIO()
    pooch.HTTPDownloader()(url, packed, None)
    packed.seek(0)
    Path(out).write_bytes(gzip.GzipFile(fileobj=packed).read(MOST_BYTES))
