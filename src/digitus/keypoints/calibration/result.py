"""What a calibration finds. It is plain data, so that a run can keep it."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from digitus.keypoints.geometry.camera import Camera

OFF_DEG, OFF_SIGMAS = 0.5, 3.0  # a joint is named if its offset passes both


@dataclass(frozen=True)
class Estimate:
    """One camera, and how far to believe it.

    `camera` is the best estimate, which is kept even if it is not trusted as a calibration: a narrow motion leaves the
    pose uncertain, and still fixes where the robot appears within that motion, as `error_px` says.
    """

    name: str
    camera: Camera | None = None  # in its commonest pose; None if no camera explains the pictures
    trusted: bool = False
    late_ms: float | None = None  # how much older its pictures are than the log says
    position_sigma_mm: float | None = None
    rotation_sigma_deg: float | None = None
    error_px: float | None = None  # the sigma of the keypoints' projections, over the recorded motion
    residual_px: float | None = None  # the median distance of the tracked corners from their projections
    poses: dict[str, Camera] = field(default_factory=dict)  # by recording, for those in which it stood elsewhere
    advice: str = ""  # what would help, if it is not trusted
    contradiction: str = ""  # how the recordings disagree with what was given about it

    @property
    def link(self) -> str | None:
        return None if self.camera is None else self.camera.link

    @property
    def fitted(self) -> bool:
        """Whether the camera was fitted to the recordings, and not merely given."""
        return self.position_sigma_mm is not None

    def during(self, recording: str) -> Camera | None:
        return self.poses.get(recording, self.camera)


@dataclass(frozen=True)
class Calibration:
    cameras: tuple[Estimate, ...]
    joint_offsets_deg: dict[str, float] = field(default_factory=dict)  # the true angle less the logged
    joint_sigmas_deg: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Estimate:
        return {estimate.name: estimate for estimate in self.cameras}[name]

    @property
    def joints_off(self) -> list[str]:
        """The joints that are clearly not where the log says."""
        least = {joint: max(OFF_DEG, OFF_SIGMAS * sigma) for joint, sigma in self.joint_sigmas_deg.items()}
        seen = any(estimate.trusted for estimate in self.cameras)
        return [joint for joint, offset in self.joint_offsets_deg.items() if seen and abs(offset) > least[joint]]

    def offsets(self, joints: tuple[str, ...]) -> np.ndarray:
        """Return the radians (J,) to add to logged angles. The cameras hold for the angles so corrected."""
        return np.radians([self.joint_offsets_deg.get(joint, 0.0) for joint in joints])

    def to_dict(self) -> dict[str, Any]:
        """Return all of it in JSON's types."""
        return asdict(self, dict_factory=lambda items: {key: _plain(value) for key, value in items})

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Calibration:
        cameras = []
        for entry in stored["cameras"]:
            poses = {recording: _camera(camera) for recording, camera in entry["poses"].items()}
            cameras.append(Estimate(**entry | {"camera": entry["camera"] and _camera(entry["camera"]), "poses": poses}))
        return cls(tuple(cameras), stored["joint_offsets_deg"], stored["joint_sigmas_deg"])


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _camera(stored: dict[str, Any]) -> Camera:
    arrays = (np.array(stored[key], float) for key in ("intrinsics", "distortion", "rotation", "translation"))
    (width, height), link = stored["size"], stored["link"]
    return Camera((width, height), next(arrays), next(arrays), next(arrays), next(arrays), link)
