from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from digitus import InputError
from digitus.keypoints.calibration.bodies import find_bodies
from digitus.keypoints.calibration.bundle import OWN, Prior, View, inverse_root, jacobians, project, seen_poses
from digitus.keypoints.calibration.corners import SAMPLES, Tracks
from digitus.keypoints.calibration.priors import at_size, on_body
from digitus.keypoints.geometry.kinematics import Joint
from digitus.keypoints.io.layouts import open_dataset

seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def bodies(dotted_arm):
    dataset = open_dataset(dotted_arm, "train")
    robot = replace(dataset.robot, tree=(*dataset.robot.tree, Joint("hand", "tool", (0.02, 0, 0.01), (0.3, 0, 1))))
    return find_bodies([dataset.recordings[0].log], robot, dataset.keypoints)


def random_view(rng, carrier=0, mirrored=False, count=6):
    """A camera two metres from its carrier's origin, so that the whole arm is before it."""
    times = rng.uniform(1, 4, (count, 1)) + np.arange(SAMPLES) / 15
    tracks = Tracks(np.zeros(count, int), np.zeros(count, int), times, np.zeros((count, SAMPLES, 2)))
    values = rng.uniform([5, -0.1, 100, 80, -0.3, -0.1, 0], [6, 0.1, 140, 100, 0.3, 0.1, 0.1])
    pose, unused = np.eye(4), Prior(np.zeros(0), np.zeros(0))
    pose[:3] = np.column_stack([Rotation.random(rng=rng).as_matrix(), [0.3, -0.2, 2]])
    view = View(
        tracks,
        (240, 180),
        1e-3,
        carrier,
        mirrored,
        values,
        pose[None],
        np.zeros(1, int),
        np.eye(4)[None],
        unused,
        unused,
    )
    return replace(view, body=rng.integers(0, 5, count))


@given(seeds, st.booleans())
def test_the_projection_is_opencvs(seed, mirrored):
    rng = np.random.default_rng(seed)
    view = replace(random_view(rng, mirrored=mirrored), higher_terms=rng.normal(0, 0.01, 3))
    points, camera = rng.uniform([-0.5, -0.5, 1], [0.5, 0.5, 2], (5, 3)), view.camera()
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.intrinsics, camera.distortion)[0][:, 0]
    np.testing.assert_allclose(project(view, points)[0], expected, atol=1e-9)


@settings(max_examples=8)
@given(seeds, st.sampled_from([0, 2, 4]), st.booleans())
def test_the_jacobians_match_finite_differences(bodies, seed, carrier, mirrored):
    rng = np.random.default_rng(seed)
    view, points = random_view(rng, carrier, mirrored), rng.normal(0, 0.03, (6, 3))

    def stack(change):
        moved = view.moved(change[3 : 9 + OWN])
        return jacobians(moved, bodies, *seen_poses(moved, bodies, 0.02 + change[9 + OWN :]), points + change[:3])

    steps = 1e-6 * np.eye(9 + OWN + len(bodies.inner))
    numeric = np.stack([stack(step)[..., -1] - stack(-step)[..., -1] for step in steps], -1) / 2e-6
    np.testing.assert_allclose(stack(0 * steps[0])[..., :-1], numeric, rtol=2e-3, atol=0.1)


def test_only_joints_between_two_moving_links_have_offsets(bodies):
    assert [joint.driver for joint in bodies.inner] == ["lift", "elbow"]


@given(seeds)
def test_the_inverse_root_whitens(seed):
    factors = np.random.default_rng(seed).normal(size=(4, 2, 5))
    white = inverse_root(factors @ factors.mT) @ factors
    np.testing.assert_allclose(white @ white.mT, np.tile(np.eye(2), (4, 1, 1)), atol=1e-9)


def test_a_camera_given_on_any_link_of_a_body_sees_the_same(bodies, truth):
    on_tool = replace(truth.cameras["wrist"], link="tool")
    tool, hand = bodies.robot.poses(np.array([0.1, -0.5, 1, 0.3]), ["tool", "hand"])
    on_hand = on_body("wrist", on_tool, bodies)
    assert on_hand.link == "hand"
    np.testing.assert_allclose(on_hand.pose @ np.linalg.inv(hand), on_tool.pose @ np.linalg.inv(tool), atol=1e-12)
    with pytest.raises(InputError, match="nearest names are tool"):
        on_body("wrist", replace(on_tool, link="tool0"), bodies)


def test_a_lens_follows_frames_that_were_scaled_and_not_those_that_were_cropped(truth):
    camera, point = truth.cameras["side"], np.array([0.2, 0.1, 0.1])
    np.testing.assert_allclose(at_size("side", camera, (480, 360)).project(point), 2 * camera.project(point) + 0.5)
    with pytest.raises(InputError, match="cropped or stretched"):
        at_size("side", camera, (240, 240))
