import numpy as np

from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.preprocessor import Preprocessor, gather
from digitus.keypoints.preprocess.view import measure_view


def test_a_large_frame_is_averaged_and_its_holes_are_not():
    rng = np.random.default_rng(0)
    frame = Frame(rng.integers(256, size=(480, 640, 3), dtype=np.uint8), rng.choice([0, 400, 800], (360, 500)))
    view = measure_view("a", [frame])
    picture = Preprocessor([view])(*gather([view], [[frame]])[:2])[0, 0].numpy()
    np.testing.assert_allclose(picture[..., :3], frame.rgb.reshape(240, 2, 320, 2, 3).mean((1, 3)), atol=0.5)
    assert set(picture[..., 3].flat) == {0, round(255 * view.near / 400), round(255 * view.near / 800)}


def test_depth_gives_the_same_picture_in_any_unit():
    millimetres = np.random.default_rng(0).integers(300, 900, (32, 32)).astype(np.uint16)
    pictures = []
    for depth in (millimetres, 10 * millimetres, millimetres / 1000):
        view = measure_view("a", [Frame(None, depth)])
        pictures.append(Preprocessor([view])(*gather([view], [[Frame(None, depth)]])[:2]).int())
    assert max((other - pictures[0]).abs().max() for other in pictures) <= 1
