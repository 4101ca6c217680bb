import gc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import digitus
from digitus import InputError
from digitus.keypoints.experiments.scene import FOCAL


@pytest.fixture(scope="module")
def model(run):
    return digitus.load(run.folder)


def distance_mm(points, labels):
    return 1000 * np.linalg.norm(points - labels, axis=-1)


def test_raw_frames_give_points_near_the_labels_with_honest_sigma(model, frames):
    rgb, depth, labels = frames
    seen = model.predict(rgb, depth)
    assert distance_mm(seen.points, labels).mean() < 0.1 * distance_mm(labels.mean(0), labels).mean()
    assert 0.85 < np.mean(np.abs(seen.points - labels) < 2 * seen.sigma) < 1
    assert seen.used.shape == (24, 3) and seen.used.all()


def test_a_result_depends_on_its_sample_alone(model, frames):
    rgb, depth, _ = frames
    together, alone = model.predict(rgb, depth), model.predict(rgb[17], depth[17])
    np.testing.assert_allclose(alone.points, together.points[17], atol=1e-5)
    np.testing.assert_array_equal(alone.points, model.predict(rgb[17], depth[17]).points)
    assert (alone.points.shape, alone.sigma.shape, alone.used.shape) == ((4, 3), (4, 3), (3,))


def test_a_list_of_as_many_samples_as_cameras_is_a_batch(model, frames):
    rgb, depth = frames[0][:3], frames[1][:3]
    np.testing.assert_array_equal(model.predict(list(rgb), list(depth)).points, model.predict(rgb, depth).points)


def test_cameras_are_matched_by_name_and_no_reading_has_any_spelling(model, frames):
    rgb, depth = frames[0][0], frames[1][0]
    holes = [np.where(one, one.astype(float), none) for one, none in zip(depth, (np.nan, np.inf, -1), strict=True)]
    by_name = model.predict({"right": rgb[2], "TOP": rgb[0], "left": rgb[1]}, holes)
    np.testing.assert_array_equal(by_name.points, model.predict(rgb, depth).points)


def test_the_others_carry_on_when_a_frame_is_dropped(model, frames):
    rgb, depth, labels = frames
    whole = model.predict(rgb, depth)
    two = model.predict({"top": rgb[:, 0], "right": rgb[:, 2]}, {"top": depth[:, 0], "left": None})
    assert two.used.tolist() == [[True, False, True]] * 24
    assert np.median(distance_mm(two.points, labels)) < 3 * np.median(distance_mm(whole.points, labels))
    assert two.sigma.mean() > whole.sigma.mean()
    assert np.isnan(model.predict({}, {}).points).all()


def test_a_camera_bumped_after_training_is_steadied(model, frames):
    rgb, depth, labels = frames
    lens = np.array([[48 * FOCAL, 0, 47.5], [0, 48 * FOCAL, 47.5], [0, 0, 1]])
    turn = lens @ Rotation.from_rotvec([1.2, -1.4, 0.8], degrees=True).as_matrix() @ np.linalg.inv(lens)

    def bump(views, flags):
        warped = [cv2.warpPerspective(one, turn, (96, 96), None, flags, cv2.BORDER_REPLICATE) for one in views[:, 0]]
        return {"top": warped, "left": views[:, 1], "right": views[:, 2]}

    bumped = model.predict(bump(rgb, cv2.INTER_CUBIC), bump(depth, cv2.INTER_NEAREST)).points
    before = np.median(distance_mm(model.predict(rgb, depth).points, labels))
    assert np.median(distance_mm(bumped, labels)) < 1.3 * before  # the turn moves the hand by 15 mm


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rgb, depth: (rgb / 255, depth), "float64. Give uint8"),
        (lambda rgb, depth: (rgb, depth.astype(np.uint8)), "is uint8"),
        (lambda rgb, depth: (rgb, None), "trained with depth"),
        (lambda rgb, depth: (rgb[:2], depth[:2]), "has 2 cameras"),
        (lambda rgb, depth: (rgb[0], depth[0]), r"Give \(V, H, W, 3\)"),
        (lambda rgb, depth: (rgb.transpose(0, 3, 1, 2), depth), r"gives \(96, 96, 3\) in training"),
        (lambda rgb, depth: (rgb[None], depth), "differ in their batch axis"),
        (lambda rgb, depth: ({"front": rgb[0]}, depth), "camera 'front'"),
    ],
)
def test_wrong_frames_get_a_message_with_the_cause(model, frames, spoil, message):
    with pytest.raises(InputError, match=message):
        model.predict(*spoil(frames[0][0], frames[1][0]))


def test_threads_that_share_a_model_each_get_their_own_sample(model, frames):
    rgb, depth, _ = frames
    alone = [model.predict(*sample) for sample in zip(rgb, depth, strict=True)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict, [*rgb] * 3, [*depth] * 3))
    for seen, expected in zip(together, alone * 3, strict=True):
        np.testing.assert_allclose(seen.points, expected.points, atol=1e-6)
        np.testing.assert_allclose(seen.sigma, expected.sigma, rtol=1e-3)


def test_calls_keep_nothing(model, frames):
    def objects_after(calls):
        for row in range(calls):
            model.predict(frames[0][row % 24], frames[1][row % 24])
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(24)
    assert objects_after(48) - before < 48
