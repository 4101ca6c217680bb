"""All that a run needs to go on: after a stop, on another machine, or in another process."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
from pydantic import BaseModel
from torch import Tensor

from digitus.errors import reading
from digitus.files import atomic
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.io.tensors import packed
from digitus.keypoints.models.pipeline import ModelConfig
from digitus.keypoints.preprocess.delay import Delay
from digitus.keypoints.runs.folder import CHECKPOINT
from digitus.keypoints.runs.migration import FORMAT, migrate, require_format
from digitus.keypoints.training.plan import Plan
from digitus.keypoints.training.settings import Settings

GROUPS = ("weights", "optimizer", "extras")


class Record(BaseModel):
    """The part of a checkpoint that is not tensors."""

    settings: Settings
    plan: Plan
    config: ModelConfig
    data: str  # a digest of the ids and labels
    rows: list[int]  # these three are those of `Samples`
    training: int
    digests: list[str]
    delay: Delay | None = None
    calibration: dict[str, Any] | None = None  # as `Calibration.to_dict` gives it
    step: int = 0
    done: float = 0.0  # the share of the run
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    scaler: dict[str, int | float] = {}  # of gradients, in float16

    def calibrated(self) -> Calibration | None:
        return Calibration.from_dict(self.calibration) if self.calibration else None


@dataclass
class Checkpoint:
    record: Record
    weights: dict[str, Tensor]
    extras: dict[str, Tensor]  # the samples' motion and difficulty, and the loss so far
    optimizer: dict[str, Tensor] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        tensors = {f"{group}/{name}": tensor for group in GROUPS for name, tensor in getattr(self, group).items()}
        with atomic(folder / CHECKPOINT) as scratch:
            scratch.write_bytes(packed(tensors, {"format": str(FORMAT), "record": self.record.model_dump_json()}))


def open_checkpoint(folder: Path) -> Checkpoint | None:
    """Return the folder's checkpoint, unless the run was stopped before it had one."""
    path = folder / CHECKPOINT
    if not (path.exists() and path.stat().st_size):
        return None
    with reading(path, "a checkpoint"), safetensors.safe_open(path, "pt") as file:
        require_format(version := int(file.metadata()["format"]), folder)
        record, groups = json.loads(file.metadata()["record"]), {group: dict[str, Tensor]() for group in GROUPS}
        for key in file.keys():  # noqa: SIM118 (it is no dict)
            group, _, name = key.partition("/")
            groups[group][name] = file.get_tensor(key).clone()
        record, groups["weights"] = migrate(version, record, groups["weights"])
        return Checkpoint(Record.model_validate(record), **groups)
