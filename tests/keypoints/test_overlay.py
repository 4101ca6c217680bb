import numpy as np
import pytest
from PIL import Image

import digitus
from digitus.keypoints.diagnostics.drawing import GAP, LINE, colour_of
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
