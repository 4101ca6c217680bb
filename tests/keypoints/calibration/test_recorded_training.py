"""From recordings to a tracker: calibration, the voter, its ONNX file, and carrying it over to a moved camera."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import digitus
from digitus import InputError
from digitus.keypoints.calibration.handover import in_step
from digitus.keypoints.inference.batch import apply
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.training import preparation

pytestmark = pytest.mark.filterwarnings("ignore::digitus.CameraWarning")


@pytest.fixture(scope="module", autouse=True)
def little_effort():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparation, "EFFORTS", (0.3, 0.3))
        yield


@pytest.fixture(scope="module")
def voter(dotted_arm, tmp_path_factory):
    return digitus.train(dotted_arm, tmp_path_factory.mktemp("voter"), epochs=8, resize=48, pretrained=False)


def pixels_off(run, folder, camera):
    """Return the median distance in the picture, since one view of dots says little of depth."""
    dataset = in_step(open_dataset(folder, "train"), run.calibration)
    dataset = dataset.subset(np.arange(0, len(dataset), 6))
    misses = camera.project(apply(run, dataset)[0].points) - camera.project(dataset.labels)
    return np.nanmedian(np.linalg.norm(np.nan_to_num(misses, nan=1e3), axis=-1))


def test_recordings_get_the_voter_with_the_fixed_camera_in_step(voter, dotted_arm, truth):
    config = voter.pipeline.config
    assert config.model == "voter" and [view.name for view in config.views] == ["side"]
    assert voter.calibration["side"].late_ms == pytest.approx(truth.late_ms["side"], abs=3)
    labelled = truth.cameras["side"].project(open_dataset(dotted_arm, "train").labels)
    guessing = np.nanmedian(np.linalg.norm(labelled - np.nanmean(labelled, 0), axis=-1))
    assert pixels_off(voter, dotted_arm, truth.cameras["side"]) < guessing / 3


def test_the_runs_camera_file_holds_the_calibration_with_its_lens_and_its_link(voter, truth):
    storage = cv2.FileStorage(str(voter.folder / "cameras.yaml"), cv2.FILE_STORAGE_READ)
    side, wrist = (storage.getNode("cameras").at(place) for place in range(2))
    assert wrist.getNode("link").string() == "hand"
    assert side.getNode("distortion_coefficients").mat()[0, 0] == pytest.approx(-0.15, abs=0.04)
    np.testing.assert_allclose(side.getNode("tvec").mat()[:, 0], truth.cameras["side"].translation, atol=0.01)


def test_the_exported_voter_tracks_as_the_run_predicts(voter, dotted_arm, tmp_path):
    assert digitus.export(voter, tmp_path / "arm.onnx").difference_mm < 0.01
    dataset = open_dataset(dotted_arm, "train").subset(np.arange(1))
    seen = digitus.Tracker(tmp_path / "arm.onnx").update({"side": dataset.read(0, ["side"])[0].rgb}, time=0)
    np.testing.assert_allclose(seen.points, apply(voter, dataset)[0].points[0], atol=1e-4)
    assert list(seen.joints) == ["pan", "lift", "elbow", "roll"]


def test_a_run_is_carried_over_to_a_moved_camera(voter, moved_arm, truth, tmp_path, caplog, without_report):
    with caplog.at_level("INFO"):
        new = digitus.train(moved_arm, tmp_path / "new", init=voter.folder, epochs=3)
    assert "Camera 'side' has changed since the earlier run" in caplog.text and "contradicts" not in caplog.text
    assert np.linalg.norm(new.calibration["side"].camera.position - truth.moved.position) < 0.01
    assert pixels_off(new, moved_arm, truth.moved) < 0.75 * pixels_off(voter, moved_arm, truth.moved)
    assert replace(new.pipeline.config, cameras=()) == replace(voter.pipeline.config, cameras=())


def test_init_refuses_other_cameras_and_settings_before_it_writes(voter, moved_arm, tmp_path):
    with pytest.raises(InputError, match="--init takes --resize from"):
        digitus.train(moved_arm, tmp_path / "new", init=voter.folder, resize=64)
    for video in shutil.copytree(moved_arm, tmp_path / "data").glob("*/side.mp4"):
        video.rename(video.with_stem("top"))
    with pytest.raises(InputError, match="uses the camera 'side'"):
        digitus.train(tmp_path / "data", tmp_path / "new", init=voter.folder)
    assert not (tmp_path / "new").exists()
