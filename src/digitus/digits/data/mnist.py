"""Fetching MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0) into the cache."""

import gzip
import hashlib
import http.client
import logging
import os
import urllib.request
import zlib
from pathlib import Path

from digitus.digits.data.samples import Part
from digitus.errors import InputError
from digitus.files import atomic, cache_folder

log = logging.getLogger(__name__)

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
    for name, checksum in SHA256.items():
        path = folder / name
        wanted = name.startswith("train") == (part == "train")
        if wanted and not (path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum):
            content = download(name)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
    return folder


def download(name: str) -> bytes:
    """Return a file's unpacked content, from the first mirror that has it intact."""
    failures = []
    for mirror in [own] if (own := os.environ.get("DIGITUS_MNIST_URL")) else MIRRORS:
        url = f"{mirror.rstrip('/')}/{name}.gz"
        log.info("Downloading %s", url)
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                content = gzip.GzipFile(fileobj=response).read(MOST_BYTES)
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
            continue
        if hashlib.sha256(content).hexdigest() == SHA256[name]:
            return content
        failures.append(f"{url}: its checksum is wrong")
    raise InputError(
        f"MNIST could not be downloaded ({'; '.join(failures)}). Check the connection, "
        "set DIGITUS_MNIST_URL to another mirror, or give a folder that holds the files."
    )
