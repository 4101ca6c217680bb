import sys

import av
import numpy as np
import pytest
from PIL import Image
from rerun.chunk import RrdReader

import digitus
from digitus.keypoints.diagnostics.drawing import GAP, LINE, colour_of
from digitus.keypoints.diagnostics.overlay import skeleton
from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix


def test_predictions_are_drawn_where_the_true_cameras_see_them(run, edited, tmp_path):
    def unlabelled(number, row):
        return {column: cell for column, cell in row.items() if column[-2:] not in ("_x", "_y", "_z")}

    data = edited(unlabelled, part="test", count=1)
    points = digitus.predict(run, data, tmp_path / "points.csv", overlay=tmp_path / "seen").points[0]
    sheet = np.asarray(Image.open(tmp_path / "seen" / "0_0400.jpg"), float)
    for column, position in enumerate(CAMERAS.values()):
        tile = sheet[GAP // 2 + LINE :, GAP + column * (360 + GAP) :][:360, :360]
        for keypoint, point in enumerate(points):
            x, y, depth = camera_matrix(position, 96).numpy() @ [*point, 1]
            dot = np.median(np.argwhere(np.abs(tile - colour_of(keypoint)).max(-1) < 30), 0)
            np.testing.assert_allclose((dot + 0.5) * 96 / 360 - 0.5, [y / depth, x / depth], atol=3)


def test_any_ids_give_safe_and_distinct_names_and_dropped_frames_keep_their_picture(command, run, edited, tmp_path):
    ids = ["../up", "a/b", "a\\b", "A:B", "CON", "é" * 300, "..", "a\nb"]

    def edit(number, row):
        dropped = {"a/b": ("top_",), "CON": ("top_", "left_", "right_")}.get(ids[number], ())
        row.update({column: "" for column in row if column.startswith(dropped)}, id=ids[number])

    data, folder = edited(edit, part="test", count=len(ids)), tmp_path / "seen"
    assert command("predict", run.folder, data, "--out", folder / "points.csv", "--overlay", folder)[0] == 0
    names = ["0__up", "1_a_b", "2_a_b", "3_A_B", "4_CON", "5_" + "é" * 40, "6__", "7_a_b"]
    assert sorted(tmp_path.rglob("*.jpg")) == [folder / f"{name}.jpg" for name in names]


@pytest.mark.parametrize("place", ["mine", "mine/0_0400.jpg", "points.csv", "points.csv/seen"])
def test_a_place_that_is_taken_is_refused_before_anything_is_written(command, run, scene, tmp_path, place):
    mine = tmp_path / "mine" / "0_0400.jpg"
    mine.parent.mkdir()
    mine.write_text("mine")
    status, _, error = command(
        "predict", run.folder, scene, "--out", tmp_path / "points.csv", "--overlay", tmp_path / place
    )
    assert status == 2 and place in error.replace("\n", "")
    assert set(tmp_path.rglob("*")) == {mine.parent, mine} and mine.read_text() == "mine"


@pytest.fixture
def timed(edited):
    """Five samples at 25 a second, in reverse order. The first in time has lost its top view."""

    def edit(number, row):
        row.update({"top_rgb": "", "top_depth": ""} if number == 4 else {}, time=str((4 - number) / 25))

    return edited(edit, part="test", count=5)


def test_a_video_has_every_sample_in_time_order_at_its_own_rate(command, run, timed, tmp_path):
    video = tmp_path / "seen.MP4"
    arguments = "predict", run.folder, timed, "--out", tmp_path / "points.csv", "--overlay", video
    video.write_text("mine")
    assert command(*arguments)[0] == 2 and video.read_text() == "mine" and not (tmp_path / "points.csv").exists()
    assert command(*arguments, "--overwrite")[0] == 0
    with av.open(video) as container:
        assert container.streams.video[0].average_rate == 25
        sheets = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]).astype(int)
    tops = sheets[:, GAP // 2 + LINE :, GAP:][:, :360, :360]
    assert (tops.std((1, 2, 3)) < 3).tolist() == [True, False, False, False, False]
    captions = sheets[:, GAP // 2 + LINE + 360 :][:, :LINE, 60:360]  # past the name
    assert (captions[..., 0] - captions[..., 1] > 60).any((1, 2)).tolist() == [True, False, False, False, False]


def test_a_rerun_recording_has_the_points_and_the_cameras_in_space(run, timed, tmp_path):
    seen = digitus.predict(run, timed, tmp_path / "points.csv", overlay=tmp_path / "seen.rrd")
    chunks = list(RrdReader(tmp_path / "seen.rrd").stream())

    def logged(entity, component):
        tables = [chunk.to_record_batch() for chunk in chunks if chunk.entity_path == entity]
        return [row for table in tables if component in table.schema.names for row in table[component].to_pylist()]

    np.testing.assert_allclose(logged("/world/predictions", "Points3D:positions"), seen.points[::-1], atol=1e-6)
    np.testing.assert_allclose(logged("/world/sigma", "Ellipsoids3D:half_sizes"), 2 * seen.sigma[::-1], rtol=1e-5)
    assert "top: dropped frame" in logged("/log", "TextLog:text")[0][0]
    for name, position in CAMERAS.items():
        ((place,),) = logged(f"/world/cameras/{name}", "Transform3D:translation")
        assert np.dot(place, position) > 0.98 * np.linalg.norm(place) * np.linalg.norm(position)
        assert len(logged(f"/world/cameras/{name}/image", "EncodedImage:blob")) == 5


def test_an_overlay_that_cannot_be_written_is_refused_at_once(command, run, timed, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    for name, cause in ("seen.rrd", "digitus[rerun]"), ("seen.gif", "End it in .mp4"):
        status, _, error = command(
            "predict", run.folder, timed, "--out", tmp_path / "p.csv", "--overlay", tmp_path / name
        )
        assert status == 2 and cause in error and list(tmp_path.iterdir()) == [timed]


def test_the_skeleton_of_a_chain_is_its_links():
    steps = np.random.default_rng(0).normal(size=(50, 5, 3))
    chain = np.cumsum(steps / np.linalg.norm(steps, axis=-1, keepdims=True) * np.c_[[1, 3, 1, 2, 1]], 1)
    chain[3] = np.nan
    assert sorted(skeleton(chain[:, [2, 0, 4, 1, 3]])) == [(0, 3), (0, 4), (1, 3), (2, 4)]
    assert skeleton(chain[:, :1]) == skeleton(chain[3:4]) == []
