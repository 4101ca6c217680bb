"""EMNIST (Cohen, Afshar, Tapson and van Schaik), whose files look like MNIST's but hold their pictures differently."""

import logging
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from digitus.digits.data.samples import Samples
from digitus.digits.pictures.framing import BOX, CENTRE, FRAME, extents

log = logging.getLogger(__name__)

EMNIST_BOX = (22, 26)  # bounds on the usual longer side of its ink, where MNIST's is 20


def upright(samples: Samples, path: Path) -> Samples:
    """Return a file's samples, turned upright and framed as MNIST's are if it is named as EMNIST's files are."""
    if not path.name.lower().startswith("emnist"):
        return samples
    log.info("%s is EMNIST, which is stored transposed: turning its pictures upright.", path)
    pictures = np.ascontiguousarray(samples.pictures.mT)
    box = float(np.median(extents(pictures[:: len(pictures) // 500 + 1]))) if pictures.shape[1:] == FRAME else 0
    if EMNIST_BOX[0] <= box <= EMNIST_BOX[1]:
        log.info("Shrinking and centring them as MNIST's are, so that one model reads both, and photographs too.")
        scale = BOX / box
        for picture in pictures:
            moments = cv2.moments(picture)
            x, y = (CENTRE - scale * moments[name] / (moments["m00"] or 1) for name in ("m10", "m01"))
            picture[:] = cv2.warpAffine(picture, np.array([[scale, 0, x], [0, scale, y]]), FRAME)
    return replace(samples, pictures=pictures)
