import gzip

import cv2
import numpy as np
import pytest

from digitus import digits

# Strokes through points (x, y) in a box 6 wide and 10 high: plain forms that any reader of digits must know.
STROKES = {
    "0": [[(3, 0), (1, 1), (0, 5), (1, 9), (3, 10), (5, 9), (6, 5), (5, 1), (3, 0)]],
    "1": [[(3.5, 0), (2.5, 10)]],
    "2": [[(0, 2), (1, 0.5), (3, 0), (5, 1), (5.5, 3), (4, 6), (0, 10), (6, 10)]],
    "3": [[(0.5, 1), (3, 0), (5, 1), (5, 3), (2.5, 4.7), (5.5, 6), (5.5, 8.5), (3, 10), (0, 9)]],
    "4": [[(1, 0), (0, 6), (6, 6)], [(4.7, 0.5), (4.5, 10)]],
    "5": [[(1, 0.3), (0.7, 4.5), (3, 4), (5.5, 5.5), (5.5, 8.5), (3, 10), (0, 9)], [(2, 0), (6, 0)]],  # a loose cap
    "6": [[(4.5, 0), (2, 2), (0.3, 6), (1, 9.3), (3, 10), (5.5, 8.5), (5.3, 6), (3, 5.3), (0.5, 7)]],
    "7": [[(0, 0), (6, 0), (2, 10)]],
    "8": [[(3, 0), (0.7, 1), (1, 3.3), (5, 6.5), (5.3, 9), (3, 10), (0.5, 9), (1, 6.5), (5, 3.3), (5.3, 1), (3, 0)]],
    "9": [[(5.5, 1), (3, 0), (0.7, 1), (0.5, 3.7), (2.5, 5), (5.3, 3.7), (5.5, 1), (4.8, 10)]],
}


@pytest.fixture(scope="session")
def write():
    """Return ink (0 to 1) of some digits, `size` pixels high, whose top left corner is `at`."""

    def ink(text, shape=(600, 800), at=(90, 330), size=120, pen=2, wobble=None):
        page = np.zeros(shape, np.uint8)
        for place, digit in enumerate(text):
            for stroke in STROKES[digit]:
                points = np.array(stroke) + (wobble.normal(0, 0.3, (len(stroke), 2)) if wobble else 0)
                points = (points + np.array([9 * place, 0])) * size / 10 + at
                cv2.polylines(page, [points.round().astype(int)], False, 255, pen, cv2.LINE_AA)
        return page / 255

    return ink


@pytest.fixture(scope="session")
def drawn(write):
    """300 digits of 28 × 28 from 0 to 255, framed about as MNIST's are, and their labels."""
    random, labels = np.random.default_rng(0), np.arange(300) % 10
    pictures = []
    for label in labels:
        ink = write(str(label), (112, 112), (34, 20), 70, 8, random)
        rows, columns = np.nonzero(ink)
        ink = np.roll(ink, (round(57 - rows.mean()), round(57 - columns.mean())), (0, 1))
        pictures.append(cv2.resize(ink, (28, 28), interpolation=cv2.INTER_AREA))
    return (np.array(pictures) * 255).round().astype(np.uint8), labels.astype(np.uint8)


@pytest.fixture(scope="session")
def idx_bytes():
    def encode(array, packed=False):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        return gzip.compress(content) if packed else content

    return encode


@pytest.fixture(scope="session")
def npz(drawn, tmp_path_factory):
    path = tmp_path_factory.mktemp("digits") / "drawn.npz"
    (x, y), n = drawn, 200
    np.savez(path, x_train=x[:n], y_train=y[:n], x_test=x[n:], y_test=y[n:])
    return path


@pytest.fixture(scope="session")
def classic(npz):
    """A classic model of the drawn digits."""
    return digits.train(npz, recipe="classic", lr=2, epochs=150).model


@pytest.fixture(scope="session")
def exercise(real_data):
    return real_data / "digits" / "mnistdata.mat", real_data / "digits" / "mnistweights.mat"
