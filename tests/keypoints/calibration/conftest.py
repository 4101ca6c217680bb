"""A dotted arm with four joints, filmed by a fixed camera and by one on its wrist."""

from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import inverse, transform
from digitus.keypoints.io.robot_file import read_robot

SIZE, FPS, FRAMES = (240, 180), 15, 90
JOINTS = {  # the child link, its origin and its axis
    "pan": ("turret", "0 0 0.05", "0 0 1"),
    "lift": ("upper", "0 0 0.05", "0 1 0"),
    "elbow": ("fore", "0.15 0 0", "0 1 0"),
    "roll": ("hand", "0.14 0 0", "1 0 0"),
}
LOW, HIGH = [-0.7, -1.1, 0.5, -0.9], [0.7, -0.3, 1.5, 0.9]


def looking(position, target, focal, k1=0.0, link=None):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    rotation = Rotation.align_vectors([[0, 0, 1], [0, -1, 0]], [forward, [0, 0, 1]], [np.inf, 1])[0].as_matrix()
    intrinsics = np.array([[focal, 0, 119.5], [0, focal, 89.5], [0, 0, 1]])
    return Camera(SIZE, intrinsics, np.array([k1, 0, 0, 0, 0]), rotation, -rotation @ position, link)


TRUTH = SimpleNamespace(
    cameras={
        "side": looking([0.42, -0.33, 0.36], [0.17, 0, 0.14], 220, -0.15),
        "wrist": looking([0.02, 0, 0.05], [0.3, 0, 0], 190, link="hand"),
    },
    moved=looking([0.42, -0.30, 0.39], [0.19, 0.02, 0.14], 220, -0.15),  # the side camera, on another day
    late_ms={"side": 100, "wrist": 0},
    elbow_deg=3.0,
)


def write_robot(folder):
    links = ["base", *(child for child, *_ in JOINTS.values())]
    joints = (
        f'<joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{child}"/><origin xyz="{origin}"/>'
        f'<axis xyz="{axis}"/><limit lower="-3" upper="3"/></joint>'
        for parent, (name, (child, origin, axis)) in zip(links, JOINTS.items(), strict=False)
    )
    (folder / "arm.urdf").write_text(
        f"<robot>{''.join(f'<link name={name!r}/>' for name in links)}{''.join(joints)}</robot>"
    )
    (folder / "robot.toml").write_text(
        'urdf = "arm.urdf"\n[keypoints]\ntip = { link = "hand", at = [0.08, 0.02, 0] }\n'
    )
    return read_robot(folder / "robot.toml", JOINTS)


def picture_of(camera, points, shades):
    seen = points @ camera.rotation.T + camera.translation
    ahead = np.linalg.norm(seen[:, :2], axis=1) < 0.9 * seen[:, 2]
    pixels = cv2.projectPoints(points, camera.rvec, camera.translation, camera.intrinsics, camera.distortion)[0][:, 0]
    picture = np.full(SIZE[::-1], 30, np.uint8)
    for pixel, shade in zip((16 * pixels[ahead]).round().astype(int).tolist(), shades[ahead].tolist(), strict=True):
        cv2.circle(picture, pixel, 24, shade, cv2.FILLED, cv2.LINE_AA, 4)
    return cv2.GaussianBlur(picture, (0, 0), 0.8)


def record(folder, recordings, cameras, held=()):
    """Write recordings, in which the joints that are `held` stand still."""
    robot, rng = write_robot(folder), np.random.default_rng(0)
    on_links = rng.uniform([0, -0.03, -0.03], [0.13, 0.03, 0.03], (3, 9, 3))
    floor = rng.uniform([0.1, -0.7, -0.3], [1, 0.7, -0.05], (250, 3))
    shades = rng.integers(150, 255, 250)
    for number in range(recordings):
        (place := folder / f"e{number}").mkdir()
        knots = rng.uniform(LOW, HIGH, (8, 4)) * [joint not in held for joint in JOINTS]
        path, times = CubicSpline(np.linspace(-1, 7, 8), knots), np.arange(FRAMES) / FPS
        logged = path(times) - np.radians([0, 0, TRUTH.elbow_deg, 0])
        np.savetxt(
            place / "log.csv", np.c_[times, logged], delimiter=",", header=f"time,{','.join(JOINTS)}", comments=""
        )
        for name, camera in cameras.items():
            with av.open(str(place / f"{name}.mp4"), "w") as file:
                stream = file.add_stream("h264", FPS, {"crf": "12", "preset": "ultrafast"}, width=240, height=180)
                for poses in robot.poses(path(times - TRUTH.late_ms[name] / 1000), ["upper", "fore", "hand"]):
                    points = transform(inverse(poses[2]), floor) if camera.link else transform(poses[:, None], on_links)
                    picture = picture_of(camera, points.reshape(-1, 3), shades[: points.size // 3])
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
                file.mux(stream.encode())
    return folder


@pytest.fixture(scope="session")
def truth():
    return TRUTH


@pytest.fixture(scope="session")
def dotted_arm(tmp_path_factory):
    return record(tmp_path_factory.mktemp("dotted"), 4, TRUTH.cameras)


@pytest.fixture(scope="session")
def planar_arm(tmp_path_factory):
    return record(tmp_path_factory.mktemp("planar"), 3, {"side": TRUTH.cameras["side"]}, held=("pan", "roll"))


@pytest.fixture(scope="session")
def moved_arm(tmp_path_factory):
    return record(tmp_path_factory.mktemp("moved"), 2, {"side": TRUTH.moved})
