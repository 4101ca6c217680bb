import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from pillow_heif import from_pillow

from digitus import digits
from digitus.digits.pictures.framing import frame

ROWS, COLUMNS = np.mgrid[:600, :800]
SHADE = 0.9 - 0.3 * COLUMNS / 800
PAPERS = {
    "white": np.ones((600, 800)),
    "shaded": SHADE,
    "shadow across the digits": SHADE * (1 - 0.4 * np.clip((COLUMNS + ROWS - 700) / 15, 0, 1)),
    "ruled": SHADE * np.where(ROWS % 50 < 2, 0.75, 1),
    "ruled askew": SHADE * np.where((ROWS + 0.12 * COLUMNS) % 50 < 2, 0.7, 1),
    "ruled as dark as the pen": SHADE * np.where(ROWS % 90 < 2, 0.35, 1),
    "squared": SHADE * np.where((ROWS % 40 < 1) | (COLUMNS % 40 < 1), 0.7, 1),
    "on a desk": np.where((abs(ROWS - 300 + 0.05 * COLUMNS) < 240) & (abs(COLUMNS - 400) < 360), SHADE, 0.2),
}


def grey(values):
    return Image.fromarray((np.clip(values, 0, 1) * 255).astype(np.uint8))


@pytest.fixture
def read(tmp_path):
    def save_and_predict(image, name="a.png", **options):
        image.save(tmp_path / name, **options)
        return digits.predict(tmp_path / name)[0].digits

    return save_and_predict


@pytest.mark.parametrize("paper", PAPERS)
@pytest.mark.parametrize("text", ["", "1", "40572", "98631"])
def test_ballpoint_is_read_on_any_paper_and_bare_paper_is_blank(read, write, paper, text):
    noise = np.random.default_rng(0).normal(0, 0.012, (600, 800))
    assert read(grey(PAPERS[paper] * (1 - 0.65 * write(text)) + noise), "a.jpg") == text


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize(
    ("shape", "at", "size", "pen"),
    [
        ((28, 28), (2, 2), 14, 1),
        ((64, 64), (16, 8), 46, 6),
        ((280, 280), (80, 40), 200, 30),
        ((212, 132), (6, 6), 200, 10),
        ((1500, 2000), (1700, 90), 70, 3),
    ],
)
def test_one_digit_is_read_at_any_size_place_and_polarity(read, write, light, shape, at, size, pen):
    inks = [write(digit, shape, at, size, pen) for digit in "01378"]
    assert [read(grey(ink if light else 1 - ink), "a.bmp") for ink in inks] == list("01378")


@pytest.mark.parametrize("light", [False, True])
def test_enlarged_and_tightly_cropped_digits_are_read(read, drawn, light):
    for picture, label in zip(drawn[0][:10], drawn[1], strict=False):
        large = Image.fromarray(picture).resize((280, 280), Image.Resampling.NEAREST)
        for image in (large, large.crop(large.getbbox())):
            assert read(image if light else ImageOps.invert(image), "a.bmp") == str(label)


def test_a_broad_marker_is_not_taken_for_the_desk(read, write):
    assert read(grey(PAPERS["ruled"] ** 2 * (1 - 0.85 * write("6", at=(250, 150), size=300, pen=44)))) == "6"


def test_chalk_is_read_on_an_unevenly_lit_board(read, write):
    assert read(grey(0.4 * SHADE**2 + 0.5 * write("26", pen=4))) == "26"


def test_lines_are_read_from_the_top_and_specks_are_ignored(read, write):
    ink = write("12", at=(300, 100)) + write("345", at=(100, 330))
    for spot in [(50, 50), (700, 500), (600, 200)]:
        cv2.circle(ink, spot, 3, 1.0, -1)
    assert read(grey(1 - ink)) == "12 345"


@pytest.mark.parametrize("colour", [0, 255])
def test_transparent_pictures_are_read_whatever_the_pen(read, write, colour):
    image = Image.new("RGB", (800, 600), (colour,) * 3)
    image.putalpha(grey(write("27", pen=5)))
    assert read(image) == "27"
    assert read(Image.new("RGBA", (90, 90))) == ""


def test_exif_rotation_heic_and_16_bits_are_read(read, write, tmp_path):
    page, exif = 1 - 0.8 * write("27"), Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    assert read(grey(np.rot90(page)), "a.jpg", exif=exif) == "27"
    assert read(Image.fromarray((page * 60000).astype(np.uint16))) == "27"
    assert read(from_pillow(grey(page[300:500, :400]).convert("RGB")), "a.HEIC") == "27"


def test_predict_prints_path_digits_and_confidence(command, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grey(1 - write("07")).save("=a.png")
    grey(SHADE).save("b.png")
    status, output, _ = command("digits", "predict", "=a.png", "./b.png", "--out", "out.csv")
    first, second = (line.split("\t") for line in output.splitlines())
    assert (status, first[:2], second) == (0, ["=a.png", "07"], ["./b.png", "blank", "0.000"])
    assert 0.9 < float(first[2]) <= 1
    assert (tmp_path / "out.csv").read_text().startswith("file,digits,confidence\n'=a.png,07,")


@pytest.mark.parametrize("length", [0, 20, 700])
def test_a_cut_picture_is_refused_by_name(command, write, tmp_path, length):
    grey(1 - write("07")).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:length])
    status, _, error = command("digits", "predict", path)
    assert status == 2 and "a.jpg" in error and "cut short" in error


def test_a_model_trained_on_photographs_reads_arrays_and_the_other_way_round(write, drawn, classic, tmp_path):
    random = np.random.default_rng(0)
    for index, label in enumerate("037" * 10):
        (tmp_path / label).mkdir(exist_ok=True)
        ink = write(label, (170, 200 + index), random.integers(15, 70, 2), random.integers(50, 90), 2, random)
        grey(0.8 - 0.5 * ink).save(tmp_path / label / f"{index}.png")
    model, chosen = digits.train(tmp_path, epochs=20).model, np.isin(drawn[1], [0, 3, 7])
    assert model.framed and np.mean(model.predict(drawn[0][chosen]) == drawn[1][chosen]) > 0.95
    assert digits.evaluate(tmp_path, classic).accuracy > 0.9


@pytest.mark.parametrize("width", range(1, 16))
def test_a_straight_stroke_of_any_width_is_centred(width):
    for stroke in (np.ones((60, width), np.float32), np.ones((width, 60), np.float32)):
        rows, columns = np.nonzero(frame(np.pad(stroke, 5)) > 0.5)
        assert (rows.mean(), columns.mean()) == pytest.approx((14, 14), abs=0.6)
