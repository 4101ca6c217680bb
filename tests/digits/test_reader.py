"""The line reader, on each kind of picture that cutting by rules gets wrong. All but the last tests draw their own."""

import csv
import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from digitus import InputError, digits
from digitus.digits.pictures.finding import into_lines
from digitus.digits.pictures.views import STRIP_HEIGHT, cut_strip


@pytest.fixture
def save(tmp_path):
    def picture(grey, name="a.png", **options):
        Image.fromarray((np.clip(grey, 0, 1) * 255).astype(np.uint8)).save(tmp_path / name, **options)
        return tmp_path / name

    return picture


@pytest.fixture
def read(save):
    return lambda grey: digits.predict(save(grey))[0]


def strokes(shape, pen, *paths):
    page = np.zeros(shape, np.uint8)
    cv2.polylines(page, [np.array(path) for path in paths], False, 255, pen, cv2.LINE_AA)
    return page / 255


@pytest.mark.parametrize("turn", [0, -7, 9])
def test_close_lines_are_kept_apart_at_any_tilt(read, write, turn):
    texts = ["88888", "66666", "77777", "20359"]
    ink = sum(write(text, (330, 330), (55, 50 + 58 * row), 50) for row, text in enumerate(texts))
    ink = cv2.warpAffine(ink, cv2.getRotationMatrix2D((165, 165), turn, 1), (330, 330))
    assert read(0.6 - 0.45 * ink).digits == " ".join(texts)


def test_a_table_of_digits_is_not_taken_for_ruling(read, write):
    texts = ["11711", "11411", "11911", "11111", "71114"]
    assert read(
        1 - sum(write(x, (190, 150), (6, 6 + 36 * row), 30, 3) for row, x in enumerate(texts))
    ).digits == " ".join(texts)


@pytest.mark.parametrize("text", ["50000", "2386", "9040"])
def test_touching_digits_are_read(read, write, text):
    ink = np.max([write(digit, (70, 170), (12 + 27 * place, 10), 48) for place, digit in enumerate(text)], axis=0)
    assert cv2.connectedComponents((ink > 0.5).view(np.uint8))[0] - 1 < len(text)
    assert read(0.9 - 0.7 * ink).digits == text


@pytest.mark.parametrize("level", [52, 58, 62])
def test_underlines_dots_and_dashes_are_passed_over(read, write, level):
    marks = strokes((70, 260), 2, [(0, level), (260, level)], [(47, 49), (48, 50)], [(200, 35), (235, 34)])
    assert read(0.8 - 0.6 * np.maximum(write("2948", (70, 260), (12, 10), 48), marks)).digits == "2948"


def test_clear_ink_on_patterned_paper_is_not_blank(read, write):
    rows, columns = np.mgrid[:44, :150]
    pattern = 0.07 * np.sin(rows + 4 * np.sin(columns / 17)) + np.random.default_rng(0).normal(0, 0.04, rows.shape)
    assert read(0.65 + pattern - 0.4 * write("12000", (44, 150), (5, 6), 31, 1)).digits == "12000"


@pytest.mark.parametrize(("shade", "expected"), [(0.08, "2560"), (0.35, "2560 34789 98743")])
def test_the_back_of_the_sheet_is_passed_over_but_pencil_beside_a_pen_is_not(read, write, shade, expected):
    pen = write("2560", (260, 300), (30, 20), 50, 3)
    faint = write("34789", (260, 300), (30, 105), 50, 3) + write("98743", (260, 300), (30, 190), 50, 3)
    assert read(0.9 * (1 - 0.9 * pen - shade * faint)).digits == expected


def test_a_digits_own_base_is_not_taken_for_ruling(read, write):
    assert read(1 - write("2", (330, 200), (8, 15), 300, 7)).digits == "2"


def test_the_desk_and_a_thumb_are_not_digits(read, write):
    grey = 0.75 - 0.6 * write("3", (360, 480), (260, 80), 170, 8)
    grey[:, :110] = np.where(np.arange(110) % 22 < 6, 0.35, 0.08)
    assert read(cv2.ellipse(grey, (470, 320), (70, 35), 20, 0, 360, 0.4, -1)).digits == "3"


def test_a_four_in_two_separate_strokes_is_one_digit(read, write):
    four = strokes((90, 300), 2, [(122, 20), (114, 50), (136, 50)], [(143, 24), (139, 72)])
    assert (
        read(0.7 - 0.5 * (four + write("3", (90, 300), (20, 20), 50) + write("5", (90, 300), (230, 20), 50))).digits
        == "345"
    )


def test_european_forms_are_read(read):
    one, seven = [[(10, 60), (42, 15), (42, 85)]], [[(70, 15), (112, 15), (88, 85)], [(78, 52), (120, 50)]]
    nine = [[(180, 25), (163, 14), (146, 24), (146, 40), (162, 47), (180, 27), (180, 68), (165, 86), (143, 80)]]
    assert read(1 - strokes((100, 200), 3, *one, *seven, *nine)).digits == "179"


def test_a_small_picture_may_hold_several_digits(read, write):
    assert (
        read(1 - cv2.resize(write("32", (116, 160), (15, 15), 85, 5), (40, 29), interpolation=cv2.INTER_AREA)).digits
        == "32"
    )


def test_digits_of_eight_pixels_are_read(read, write):
    inks = [cv2.resize(write(x, (112, 112), (26, 7), 98, 16), (8, 8), interpolation=cv2.INTER_AREA) for x in "023467"]
    assert "".join(read(ink).digits for ink in inks) == "023467"


def test_pictures_with_no_digits_get_a_low_confidence(read):
    random, words = np.random.default_rng(0), np.ones((120, 420), np.uint8) * 230
    cv2.putText(words, "Thank you", (15, 75), cv2.FONT_HERSHEY_SIMPLEX, 2, 30, 2)
    clouds = cv2.resize(random.random((9, 12)), (320, 240), interpolation=cv2.INTER_CUBIC)
    bricks = np.where((np.arange(240)[:, None] % 30 < 3) | (np.arange(320) % 70 < 3), 0.8, 0.3)
    scribble = 1 - strokes((200, 200), 2, random.integers(20, 180, (25, 2)))
    for grey in (words / 255, clouds, bricks, scribble, random.random((100, 100))):
        assert read(grey).confidence < 0.5


def test_a_digit_that_is_half_one_and_half_another_lowers_the_confidence(read, write):
    clear = read(1 - write("237", (100, 220), (20, 20), 60))
    ink = np.maximum(write("237", (100, 220), (20, 20), 60), write("4", (100, 220), (74, 20), 60))
    assert read(1 - ink).confidence < 0.9 < clear.confidence


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (3, 2), (12, 5000)])
def test_a_picture_of_any_shape_can_be_read(read, shape):
    assert read(np.ones(shape)).digits == ""
    assert read(np.random.default_rng(0).random(shape)).confidence < 0.9


@pytest.mark.parametrize("own_model", [False, True])
def test_boxes_are_in_the_pixels_of_the_upright_picture_at_full_size(save, write, classic, own_model):
    places = [("2", (300, 200)), ("7", (600, 210)), ("0", (1500, 900))]
    inks, exif = [write(digit, (1500, 2400), at, 240, 12) for digit, at in places], Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    [reading] = digits.predict(save(np.rot90(1 - sum(inks)), "a.jpg", exif=exif), classic if own_model else None)
    assert [(x.digit, x.line) for x in reading.boxes] == [("2", 1), ("7", 1), ("0", 2)]
    for digit, ink in zip(reading.boxes, inks, strict=True):
        assert digit.box == pytest.approx(cv2.boundingRect((ink > 0.5).view(np.uint8)), abs=25)
        assert reading.confidence <= digit.confidence <= 1


def test_boxes_are_written_and_drawn(command, save, write, npz, tmp_path):
    photo, blank = save(1 - write("07", (200, 300), (40, 40))), save(np.ones((50, 50)), "b.png")
    assert command("digits", "predict", photo, blank, "--out", tmp_path / "a.csv", "--boxes")[0] == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["digits"], row["line"], row["digit"]) for row in rows] == [
        ("07", "1", "0"),
        ("07", "1", "7"),
        ("blank", "", ""),
    ]
    assert [int(rows[1][name]) for name in ("left", "top", "width", "height")] == pytest.approx(
        [148, 40, 72, 120], abs=12
    )
    assert command("digits", "show", photo, "--out", tmp_path / "a.svg")[0] == 0
    assert "07, with confidence" in (tmp_path / "a.svg").read_text()
    assert command("digits", "show", photo, "--out", photo, "--overwrite")[0] == 2
    for arguments in ([photo], [npz, None, tmp_path / "b.csv"]):
        with pytest.raises(InputError, match="--boxes"):
            digits.predict(*arguments, boxes=True)


def test_a_model_of_other_marks_reads_them_in_a_row(save, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"X": [[(0, 0), (6, 10)], [(6, 0), (0, 10)]], "N": [[(0, 10), (0, 0), (6, 10), (6, 0)]]}

    def row(text):
        paths = [np.add(path, (3 + 10 * place, 3)) for place, x in enumerate(text) for path in shapes[x]]
        return 1 - strokes(
            (96, 20 + 60 * len(text)), 3, *((6 * x + random.normal(0, 2, x.shape)).astype(int) for x in paths)
        )

    for index, label in enumerate("XN" * 8):
        (tmp_path / "set" / label).mkdir(parents=True, exist_ok=True)
        save(row(label), f"set/{label}/{index}.png")
    assert digits.predict(save(row("NXXN")), digits.train(tmp_path / "set", epochs=30).model)[0].digits == "NXXN"


@given(st.integers(0, 1000), st.floats(-0.2, 0.2), st.lists(st.integers(3, 9), min_size=1, max_size=4))
def test_boxes_fall_into_their_lines_in_reading_order(seed, slope, lengths):
    random = np.random.default_rng(seed)
    x, y = np.array([(30.0 * place, 40.0 * row) for row, count in enumerate(lengths) for place in range(count)]).T
    boxes = np.c_[x, y + slope * x, np.full((len(x), 2), (18, 30))] + random.uniform(-2, 2, (len(x), 4))
    order = random.permutation(len(x))
    ends = itertools.pairwise(np.cumsum([0, *lengths]))
    assert [order[line].tolist() for line in into_lines(boxes[order])] == [list(range(*pair)) for pair in ends]


@given(st.integers(15, 90), st.floats(-0.2, 0.2), st.booleans())
def test_a_point_of_a_strip_maps_back_to_where_it_was(height, slope, light):
    boxes = np.array([(100 + 60 * place, 150 + 60 * slope * place, height / 2, height) for place in range(4)])
    spot = (190, round(150 + 90 * slope - height / 5))
    dot = cv2.circle(np.zeros((300, 400), np.float32), spot, height // 7, 1.0, -1)
    strip = cut_strip(dot if light else 1 - dot, boxes, light)
    moments = cv2.moments(strip.ink)
    centre = [moments[name] / moments["m00"] + 0.5 for name in ("m10", "m01")]
    assert len(strip.ink) == STRIP_HEIGHT
    assert strip.to_picture(np.array([[*centre, 1, 1]]))[0, :2] == pytest.approx(np.add(spot, 0.5), abs=0.04 * height)


@pytest.mark.parametrize(
    "name",
    [
        *["40px_32.png", "background_1.jpg", "base_erased_2.jpg", "blank_0.png", "blank_12000.jpg", "european_9.png"],
        *["lines_88888_66666_77777.jpg", "split4_3456.png", "touching_50000.jpg", "underline_948.jpg"],
        pytest.param("european_7.png", marks=pytest.mark.xfail(reason="A 7 with a deep wave on top is read as 4")),
    ],
)
def test_real_pictures_that_were_once_misread(real_data, name):
    path = real_data / "handwriting" / "misread" / name
    assert digits.predict(path)[0].digits == " ".join(part for part in path.stem.split("_") if part.isdecimal())
