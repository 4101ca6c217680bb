import numpy as np
import pytest
import torch

from digitus.keypoints.diagnostics.drawing import Strip, colour_of, draw, draw_sheet
from digitus.keypoints.diagnostics.reprojection import Canvas, Projector, reproject
from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix
from digitus.keypoints.geometry.warps import project, whole_picture
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.models.triangulator import Architecture
from digitus.keypoints.models.trunks import small_trunk
from digitus.keypoints.preprocess.preprocessor import Preprocessor, gather
from digitus.keypoints.preprocess.view import measure_view

FRONTAL = np.array([[100.0, 0, 80, 0], [0, 100, 60, 0], [0, 0, 1, 0]])


def plain(camera=FRONTAL):
    return Canvas("front", np.zeros((120, 160, 3), np.uint8), camera, np.array([[59.5, 29.5], [119.5, 89.5]]), "")


def middle_of(weights):
    return np.average(np.argwhere(weights > -1), 0, weights.ravel())[::-1]


def test_points_fall_where_the_true_camera_sees_them_and_follow_a_bump(run, frames):
    rgb, depth, labels = (array[0] for array in frames)
    still = reproject(run.pipeline, list(map(Frame, rgb, depth, strict=True)))
    bumped = reproject(
        run.pipeline, list(map(Frame, *(np.roll(a, (3, -5), (1, 2)) for a in (rgb, depth)), strict=True))
    )
    for position, before, after in zip(CAMERAS.values(), still, bumped, strict=True):
        true = project(camera_matrix(position, 96).double(), torch.tensor(labels)).numpy()
        assert np.abs(before.pixels(labels) - true).mean() < 2
        np.testing.assert_allclose(after.pixels(labels) - before.pixels(labels), [[-5, 3]] * 4, atol=1.2)


def test_a_mark_stays_on_its_spot_through_cropping_and_scaling():
    canvas, point = plain(), np.array([[0.1, -0.2, 1.0]])
    canvas.picture[39:42, 89:92] = 255
    np.testing.assert_allclose(middle_of(draw(plain(), predictions=point)[..., 0]), [90, 40], atol=0.25)
    np.testing.assert_allclose(middle_of(draw(plain(), labels=point)[..., 0]), [90, 40], atol=0.25)
    for changed in (canvas.cropped(), canvas.resized(80), canvas.cropped().resized(300)):
        np.testing.assert_allclose(changed.pixels(point)[0], middle_of(changed.picture[..., 0]), atol=0.1)
    assert canvas.cropped().picture.shape == (60, 60, 3)


@pytest.mark.parametrize("point", [[np.nan] * 3, [0, 0, -1], [1e30, 0, 1], [0, 0, 0]])
def test_a_point_that_is_missing_or_out_of_sight_leaves_no_mark(point):
    assert not draw(plain(), np.array([point]), np.array([point])).any()


def test_a_large_depth_view_has_the_same_spot_in_its_raw_and_reduced_pictures():
    depth = np.full((600, 900), 900, np.uint16)
    depth[:, :90], depth[300:360, 600:660] = 0, 400
    frames = [Frame(None, depth), Frame(None, None), Frame(None, depth)]
    preprocessor = Preprocessor([measure_view(name, frames[:1]) for name in "abc"])
    rig, motion = Rig(preprocessor.sizes), torch.eye(3).expand(3, 3, 3)
    rig.found[:2] = True
    projector, (rgb, depths, present) = (
        Projector(preprocessor.views, rig, torch.zeros(3), 1),
        gather(preprocessor.views, [frames]),
    )
    raw, reduced = projector.raw(frames, motion), projector.reduced(preprocessor(rgb, depths)[0], motion, present[0])
    point = np.array([*middle_of(reduced[0].picture[..., 0] > 200), 0])  # a new rig's camera just drops z
    np.testing.assert_allclose(raw[0].pixels(point), [629.5, 329.5], atol=0.01)
    for canvases in (raw, reduced):
        assert [canvas.note for canvas in canvases] == ["", "dropped frame", "no camera found"]
        assert not canvases[0].picture[:, 0].any() and canvases[0].picture[:, -1].all()
        assert all(np.isnan(canvas.pixels(point)).all() for canvas in canvases[1:])


def test_points_fill_a_picture_that_is_cropped_to_them():
    frames = [Frame(np.zeros((100, 100, 3), np.uint8), None)]
    views, sizes = [measure_view("front", frames)], torch.tensor([[100.0, 100.0]])
    lifter = Lifter(Rig(sizes), Transforms(32), 3, Architecture(small_trunk(8, 8, 8)), pretrained=False)
    lifter.rig.windows[0], lifter.chosen[0], lifter.zoom = whole_picture(sizes[0]), 1, torch.full((3,), 0.8)
    lifter.axes = torch.diag(torch.tensor([1.0, -1, -1]))
    pose, projector = np.array([[10.0, 5, 1], [30, 5, 2], [20, 15, 9]]), Projector(views, lifter.rig, 0, 1, lifter)
    (canvas,) = projector.raw(frames, torch.eye(3)[None], np.full((3, 3), np.nan), pose)
    np.testing.assert_allclose(canvas.pixels(pose), [[9.5, 69.5], [89.5, 69.5], [49.5, 29.5]], atol=1e-3)


def test_a_sheet_holds_eight_views_and_a_colour_for_each_of_64_keypoints():
    points = np.array([[0.18 * x - 0.6, 0.14 * y - 0.5, 1] for x in range(8) for y in range(8)])
    names = [f"tip\n{number} " * number for number in range(64)]
    sheet = np.asarray(draw_sheet([Strip("x" * 10_000, [plain()] * 8, points, points)], names))
    colours = {colour_of(keypoint) for keypoint in range(64)}
    assert len(colours) == 64 and colours <= set(map(tuple, sheet[340:590, -360:].reshape(-1, 3).tolist()))
