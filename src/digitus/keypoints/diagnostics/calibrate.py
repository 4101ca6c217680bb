"""`calibrate`: find the cameras of some data, and write them with a picture to judge them by."""

import io
import time
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.calibration import documents
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.calibration.self_calibration import estimate_of
from digitus.keypoints.calibration.tracked import calibrate_recordings, can_track, in_metres
from digitus.keypoints.diagnostics.skeleton import draw_skeletons
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.cameras import read_cameras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.recordings import robot_file_of
from digitus.keypoints.training import preparation
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.settings import Settings, resolve
from digitus.outputs import check_output, is_ours, note_written

MOST_EFFORT = 20.0
LIKENESS_SECONDS = 120  # the stages that prepare the search by likeness take their usual shares of this


@dataclass(frozen=True)
class Calibrated(Calibration):
    """A calibration, and the files that it was written to."""

    files: tuple[Path, ...] = ()
    corrected_robot: Path | None = None  # written only if a joint is off


def calibrate(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    robot: str | PathLike[str] | None = None,
    cameras: str | PathLike[str] | None = None,
    label_unit: str | None = None,
    effort: float = 1.0,
    overwrite: bool = False,
) -> Calibrated:
    """Find each camera's pose, lens and delay, and the robot's joint offsets, and write the trusted ones to `out`.

    `cameras` is a file or a folder with what is known of them. `effort` scales the frames that are looked at.
    """
    path = Path(out)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path} does not name a YAML file. End --out in .yaml.")
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(f"--effort is {effort:g}. Give more than 0, and at most {MOST_EFFORT:g}.")
    dataset, settings = preparation.choose_labels(
        open_dataset(Path(data), "train", robot=robot), resolve({"label_unit": label_unit} if label_unit else {})
    )
    dataset, settings = in_metres(dataset, settings.label_unit), settings.model_copy(update={"label_unit": "m"})
    known = read_cameras(cameras, dataset.cameras) if cameras else {}
    robot_file = Path(robot) if robot else robot_file_of(dataset.source)
    picture, corrected, ros = (path.with_name(path.stem + end) for end in (".png", "_robot.toml", "_ros"))
    ros_files = [f"{name}.yaml" for name in documents.ros_names(dataset.cameras).values()]
    places = [path, picture, corrected, *(ros / name for name in (*ros_files, documents.LAUNCH))]
    inputs = [robot_file, *(Path(cameras).iterdir() if cameras and Path(cameras).is_dir() else [cameras])]
    for place in places:
        check_output(place, inputs, overwrite)

    if can_track(dataset):
        found = calibrate_recordings(dataset, known, effort)
    else:
        found = by_likeness(dataset, known, settings, Clock(time.monotonic(), effort * LIKENESS_SECONDS))

    texts = {path: documents.cameras_text(found)}
    base = dataset.robot.base if dataset.robot else "base_link"
    texts |= {ros / name: text for name, text in documents.ros_texts(found, base).items()}
    if found.joints_off and robot_file:
        texts[corrected] = documents.corrected_robot_text(found, robot_file, path.parent)
    draw_skeletons(dataset, found).save(sheet := io.BytesIO(), "PNG")
    contents = {place: text.encode() for place, text in texts.items()} | {picture: sheet.getvalue()}
    for place in places:
        if place in contents:
            with atomic(place) as scratch:
                scratch.write_bytes(contents[place])
            note_written(place)
        elif is_ours(place):  # of an earlier calibration, and so at odds with this one
            place.unlink()
    return Calibrated(**vars(found), files=tuple(contents), corrected_robot=corrected if corrected in texts else None)


def by_likeness(dataset: Dataset, known: dict[str, Camera], settings: Settings, clock: Clock) -> Calibration:
    """Find fixed cameras from the labels alone, as `train` does."""
    samples = preparation.synchronise(preparation.decode(dataset, settings, clock), settings)
    samples = preparation.stabilise(samples, settings, clock)
    names = [view.name for view in samples.preprocessor.views]
    found = preparation.calibrate(samples, settings, preparation.calibrate_video(dataset, settings, clock, known)[2])
    pairs = zip(names, found.cameras, strict=True)
    return Calibration(tuple(estimate_of(name, camera, settings.label_unit) for name, camera in pairs))
