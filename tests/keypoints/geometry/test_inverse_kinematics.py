import json
from dataclasses import asdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.inverse_kinematics import InverseKinematics
from digitus.keypoints.geometry.kinematics import Joint, Keypoint, Robot

SEEDS = st.integers(0, 10**6)
ARM = Robot(
    tree=(
        Joint("base", "slider", kind="prismatic", driver="rail", multiplier=0.1),
        Joint("slider", "turret", (0, 0, 0.1), (0.1, 0.2, 0.3), "revolute", (0, 0, 1), "pan"),
        Joint("turret", "upper", (0.02, 0, 0.05), kind="revolute", axis=(0, 1, 0), driver="lift"),
        Joint("upper", "lower", (0.2, 0, 0), kind="revolute", axis=(0, 1, 0), driver="elbow"),
        Joint("lower", "tool", (0.15, 0, 0), kind="revolute", driver="roll"),  # which moves no keypoint
    ),
    base="base",
    joints=("rail", "pan", "lift", "elbow", "roll"),
    limits=((-1, 1), (-1, 1), (-1, 1), (0.1, 2), None),
    keypoints=(Keypoint("elbow", "lower"), Keypoint("tip", "tool"), Keypoint("side", "lower", (0.05, 0.06, 0))),
)
NAMES = ["tip", "elbow", "side"]


def postures(rng, count):
    return rng.uniform([-1, -1, -1, 0.1, 0.2], [1, 1, 1, 2, 0.6], (count, 5))


SOLVER = InverseKinematics(ARM, NAMES, postures(np.random.default_rng(0), 200))


def test_a_joints_origin_turns_as_a_urdfs_does():
    np.testing.assert_allclose(ARM.tree[1].origin[:3, :3], Rotation.from_euler("xyz", [0.1, 0.2, 0.3]).as_matrix())


def test_a_robot_survives_json():
    assert Robot.from_dict(json.loads(json.dumps(asdict(ARM)))) == ARM


@given(SEEDS, st.booleans())
def test_exact_points_give_their_angles_and_a_joint_that_they_do_not_show_says_so(seed, trained):
    angles, solver = postures(np.random.default_rng(seed), 4), SOLVER if trained else InverseKinematics(ARM, NAMES)
    found = solver.solve(solver.robot.points(angles), np.tile(1e-10 * np.eye(3), (4, 3, 1, 1)))
    np.testing.assert_allclose(found.angles[:, :4], angles[:, :4], atol=1e-3)
    np.testing.assert_allclose(found.orientations[:, 1], ARM.poses(angles, ["lower"])[:, 0, :3, :3], atol=2e-3)
    assert found.sigma[:, :4].max() < 0.01 < 0.1 < found.sigma[:, 4].min()


@given(SEEDS)
def test_the_fit_is_as_good_as_scipys_from_the_true_angles(seed):
    rng = np.random.default_rng(seed)
    (angles,), roots = postures(rng, 1), Rotation.random(3, rng=rng).as_matrix() * [0.0005, 0.002, 0.02]
    points = SOLVER.robot.points(angles) + np.matvec(roots, rng.normal(size=(3, 3)))

    def misses(tried):
        whitened = np.linalg.solve(roots, (SOLVER.robot.points(tried) - points)[..., None]).ravel()
        return np.concatenate([whitened, (tried - SOLVER.mean) @ np.linalg.cholesky(SOLVER.prior)])

    best = least_squares(misses, angles, bounds=(SOLVER.low, SOLVER.high))
    assert np.square(misses(SOLVER.solve(points, roots @ roots.mT).angles)).sum() < 2 * best.cost + 0.1


def test_a_missing_point_follows_from_the_others_and_no_point_gives_no_angle():
    angles = postures(np.random.default_rng(1), 2)
    truth = SOLVER.robot.points(angles)
    points = truth.copy()
    points[0, 0] = points[1] = np.nan
    found = SOLVER.solve(points, np.tile(1e-10 * np.eye(3), (2, 3, 1, 1)))
    np.testing.assert_allclose(SOLVER.robot.points(found.angles[0]), truth[0], atol=1e-4)
    assert np.isnan(found.angles[1]).all()
