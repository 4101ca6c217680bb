"""The usual calibration, as a rival: a ChArUco board, `cv2.calibrateCamera` and `cv2.calibrateHandEye`.

The board is on the gripper for a fixed camera, and on the table for one on the wrist. It is drawn through the true
camera with the simulator's blur and noise. The rival is favoured: the board is flat, evenly lit, never hidden by the
arm and wholly in view, its pictures are stills without compression, and the best of OpenCV's methods is taken.
"""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import Robot, inverse, transform

POSES = 20
SQUARES, SQUARE = (7, 5), 0.025  # a board of 175 by 125 mm, which is about what this arm can carry
TEXELS = 60  # to a square
STEEPEST = np.radians(55)
GRIPPER = "gripper_link"
METHODS = [getattr(cv2, f"CALIB_HAND_EYE_{name}") for name in ("TSAI", "PARK", "HORAUD", "ANDREFF", "DANIILIDIS")]
BOARD = cv2.aruco.CharucoBoard(SQUARES, SQUARE, 0.75 * SQUARE, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50))


def pose(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    return np.vstack([np.column_stack([rotation, np.ravel(translation)]), [0, 0, 0, 1]])


def photograph(camera: Camera, rays: np.ndarray, board: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the grey picture of the board at a pose in the camera's frame. `rays` are at twice the camera's size."""
    texture = BOARD.generateImage([TEXELS * (side + 1) for side in SQUARES], marginSize=TEXELS // 2)
    on_board = cv2.perspectiveTransform(rays, np.linalg.inv(board[:3, [0, 1, 3]]))
    texels = (on_board / SQUARE + 0.5) * TEXELS - 0.5
    fine = cv2.remap(
        cv2.GaussianBlur(texture, (0, 0), 0.8), texels.astype("f"), None, cv2.INTER_LINEAR, borderValue=128
    )
    seen = cv2.GaussianBlur(cv2.resize(fine, camera.size, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
    return (20 + 0.8 * seen + rng.normal(0, 2.5, seen.shape)).clip(0, 255).astype(np.uint8)


def place_board(camera: Camera, grippers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the board's poses in the camera's frame for the gripper's poses, and whether each shows all of it."""
    extrinsics, middle = pose(camera.rotation, camera.translation), np.r_[np.multiply(SQUARES, SQUARE) / 2, 0]
    if camera.link:
        face_up = np.diag([1.0, -1, -1])
        boards = extrinsics @ inverse(grippers) @ pose(face_up, [0.25, 0, 0] - face_up @ middle)
    else:  # held at the fingers, so that it faces the camera in the arm's mean pose
        turn = Rotation.from_matrix(grippers[:, :3, :3]).mean().as_matrix().T @ camera.rotation.T
        boards = extrinsics @ grippers @ pose(turn, [0, 0, -0.1] - turn @ middle)
    corners = transform(boards[:, None], 2 * middle * [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    pixels, centres = Camera(camera.size, camera.intrinsics, camera.distortion).project(corners), corners.mean(1)
    facing = np.vecdot(boards[:, :3, 2], centres) > np.cos(STEEPEST) * np.linalg.norm(centres, axis=1)
    ahead = (np.linalg.norm(corners[..., :2], axis=-1) < corners[..., 2]).all(1)
    return boards, facing & ahead & ((pixels > 0) & (pixels < camera.size)).all((1, 2))


def calibrate_with_board(
    camera: Camera, robot: Robot, angles: np.ndarray, offsets: np.ndarray, seed: int
) -> list[Camera]:
    """Return each method's camera, from 20 of these logged `angles`, to which the true ones add the offsets."""
    rng = np.random.default_rng(seed)
    angles = rng.permutation(angles)
    boards, shown = place_board(camera, robot.poses(angles + offsets, [GRIPPER])[:, 0])
    rays = camera.undistort((np.dstack(np.meshgrid(*(np.arange(2 * side) for side in camera.size))) + 0.5) / 2 - 0.5)
    detector, views, rows = cv2.aruco.CharucoDetector(BOARD), [], []
    for row in np.flatnonzero(shown):
        corners, ids, *_ = detector.detectBoard(photograph(camera, rays, boards[row], rng))
        if ids is not None and len(ids) >= 12:
            views.append(BOARD.matchImagePoints(corners, ids))
            rows.append(row)
        if len(rows) == POSES:
            break
    else:
        return []
    flags = cv2.CALIB_FIX_K3 | cv2.CALIB_ZERO_TANGENT_DIST
    _, intrinsics, distortion, rvecs, tvecs = cv2.calibrateCamera(
        *zip(*views, strict=True), camera.size, None, None, flags=flags
    )
    logged = robot.poses(angles[rows], [GRIPPER])[:, 0]
    hands = logged if camera.link else inverse(logged)
    found = []
    for method in METHODS:
        to_carrier = pose(
            *cv2.calibrateHandEye(list(hands[:, :3, :3]), list(hands[:, :3, 3]), rvecs, tvecs, method=method)
        )
        extrinsics = inverse(to_carrier)
        found.append(
            Camera(camera.size, intrinsics, distortion.ravel(), extrinsics[:3, :3], extrinsics[:3, 3], camera.link)
        )
    return found
