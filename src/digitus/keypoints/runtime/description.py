"""What a program must know of a model to use it. An ONNX file keeps this in its metadata."""

import functools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.inverse_kinematics import InverseKinematics
from digitus.keypoints.geometry.kinematics import Robot
from digitus.keypoints.geometry.metrics import MILLIMETRES

KINDS = "rgb", "depth"
FIRST_LAYOUT_MAX_SIGMA_MM, FIRST_LAYOUT_SPREAD_MM = 5, 50  # such a file states neither

type Shapes = dict[tuple[str, str], tuple[int, ...]]  # of a frame, by camera and kind


@dataclass(frozen=True)
class Description:
    """Lengths are in the labels' unit."""

    cameras: list[str]  # in the order of `used`
    recorded: list[str]  # all that the training data had: more, if the run chose among them
    shapes: Shapes
    keypoints: list[str]
    unit: str
    max_sigma: np.ndarray  # (K,), the most that a point which is ok may have on any axis
    spread: float  # how far a keypoint usually is from its own mean, along an axis
    disagreement_limit: float  # that views which agree stay under, as the log of a squared miss in sigmas
    robot: Robot | None = None
    postures: np.ndarray | None = None  # (P, J), joint angles from all over the training data

    @functools.cached_property
    def inverse_kinematics(self) -> InverseKinematics | None:
        return InverseKinematics(self.robot, self.keypoints, self.postures) if self.robot else None

    def is_ok(self, sigma: np.ndarray) -> np.ndarray:
        """Tell which points (..., K) are sure enough to act on."""
        return np.asarray(sigma.max(-1) <= self.max_sigma)

    def limited_to(self, max_sigma_mm: float | None) -> Description:
        """Return the description with a user's own limit for `ok`, if there is one."""
        if max_sigma_mm is None:
            return self
        if not max_sigma_mm > 0:
            raise InputError(f"The limit on sigma is {max_sigma_mm} mm. Give a positive number.")
        return replace(self, max_sigma=np.full(len(self.keypoints), max_sigma_mm / MILLIMETRES[self.unit]))

    def to_metadata(self) -> dict[str, str]:
        entries = {
            "cameras": self.cameras,
            "recorded_cameras": self.recorded,
            "keypoints": self.keypoints,
            "max_sigma": self.max_sigma.tolist(),
            "spread": self.spread,
            "disagreement_limit": self.disagreement_limit,
            "robot": self.robot and asdict(self.robot),
            "postures": None if self.postures is None else self.postures.tolist(),
        }
        return {key: json.dumps(value) for key, value in entries.items()} | {"unit": self.unit}

    @staticmethod
    def from_metadata(metadata: Mapping[str, str], shapes: Shapes) -> Description:
        def entry[T](key: str, default: T) -> T:
            return json.loads(metadata[key]) if key in metadata else default

        cameras, keypoints, unit = json.loads(metadata["cameras"]), json.loads(metadata["keypoints"]), metadata["unit"]
        robot, postures = entry("robot", None), entry("postures", None)
        return Description(
            cameras,
            entry("recorded_cameras", cameras),
            shapes,
            keypoints,
            unit,
            np.array(entry("max_sigma", [FIRST_LAYOUT_MAX_SIGMA_MM / MILLIMETRES[unit]] * len(keypoints))),
            entry("spread", FIRST_LAYOUT_SPREAD_MM / MILLIMETRES[unit]),
            entry("disagreement_limit", np.inf),
            robot and Robot.from_dict(robot),
            None if postures is None else np.array(postures),
        )
