import struct
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from digitus import InputError
from digitus.keypoints.io.frames import MAX_PIXELS, read_colour, read_depth
from digitus.keypoints.io.table import read_table

PICTURE = np.arange(20 * 30, dtype=np.uint16).reshape(20, 30) * 100
COLOUR = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "16-bit"])
def test_any_kind_of_grey_picture_gives_the_same_colour(tmp_path, mode):
    grey = (PICTURE >> 8).astype(np.uint8)
    (Image.fromarray(PICTURE) if mode == "16-bit" else Image.fromarray(grey).convert(mode)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_colour(tmp_path / "a.png"), np.dstack([grey] * 3))


@pytest.mark.parametrize(("name", "dtype"), [("d.png", "u2"), ("d.tif", "u2"), ("d.tif", "f4"), ("d.npy", ">f8")])
def test_depth_keeps_its_values_in_every_format(tmp_path, name, dtype):
    depth = PICTURE.astype(dtype)
    np.save(tmp_path / name, depth) if name == "d.npy" else Image.fromarray(depth).save(tmp_path / name)
    np.testing.assert_array_equal(read_depth(tmp_path / name), PICTURE)


def test_frames_past_the_limit_or_larger_than_their_file_are_refused(tmp_path):
    Image.new("L", (9000, 20)).save(tmp_path / "wide.png")
    with pytest.raises(InputError, match="past the limit"):
        read_colour(tmp_path / "wide.png")
    with (tmp_path / "d.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (4000, 4000)})
    with pytest.raises(InputError, match=r"d\.npy cannot be read"):
        read_depth(tmp_path / "d.npy")


@pytest.mark.parametrize(("name", "factor"), [("a.png", 257), ("a.png", 256), ("a.png", 1), ("a.tif", 257)])
def test_colour_in_16_bits_gives_its_8(tmp_path, name, factor):
    cv2.imwrite(str(tmp_path / name), COLOUR[..., ::-1].astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_colour(tmp_path / name), COLOUR)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize("colours", [4, 200])
def test_a_palette_is_looked_up(tmp_path, name, colours):
    picture = Image.fromarray(COLOUR).quantize(colours)
    picture.save(tmp_path / name, transparency=0)
    np.testing.assert_array_equal(read_colour(tmp_path / name), np.asarray(picture.convert("RGB")))


@pytest.mark.parametrize("dtype", ["f2", ">f2", "f4", ">f4", "f8", "u2", "i4", "i8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib"},
        {"compression": "lzw"},
        {"bigtiff": True},
        {"tile": (16, 16)},
        {"photometric": "rgb"},
    ],
    ids=str,
)
def test_depth_in_any_tiff_keeps_its_values(tmp_path, dtype, options):
    saved = np.dstack([PICTURE] * 3) if "photometric" in options else PICTURE
    tifffile.imwrite(tmp_path / "d.TIF", saved.astype(dtype), **options)
    np.testing.assert_array_equal(read_depth(tmp_path / "d.TIF"), PICTURE.astype(dtype))


@pytest.mark.parametrize(
    "saved", [PICTURE[None], PICTURE[..., None], np.dstack([PICTURE] * 3), np.asfortranarray(PICTURE)]
)
def test_depth_may_have_a_spare_axis_or_lie_by_columns(tmp_path, saved):
    np.save(tmp_path / "d.npy", saved)
    np.testing.assert_array_equal(read_depth(tmp_path / "d.npy"), PICTURE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("side", "message"), [(4000, "cannot be read"), (8000, "past the limit"), (2**30, "past the limit")]
)
def test_a_png_that_claims_more_pixels_than_it_has_is_refused(tmp_path, side, message):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_colour(tmp_path / "a.png")


def test_a_faulty_colour_profile_is_passed_over_in_silence(tmp_path, capfd):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", icc_profile=bytes(200))
    np.testing.assert_array_equal(read_colour(tmp_path / "a.png"), COLOUR)
    assert capfd.readouterr() == ("", "")


def test_a_folder_in_place_of_a_frame_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_colour(tmp_path)


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("name", ["c.png", "c.jpg", "d.png", "d.tif", "d.npy"])
@given(
    changes=st.dictionaries(st.integers(0, 180), st.integers(0, 255), max_size=4),
    cut=st.integers(0, 1) | st.integers(0, 99),
)
def test_a_damaged_file_gives_a_frame_within_the_limits_or_a_clear_error(tmp_path_factory, name, changes, cut):
    path, is_colour = tmp_path_factory.getbasetemp() / name, name[0] == "c"
    np.save(path, PICTURE) if name == "d.npy" else Image.fromarray(COLOUR if is_colour else PICTURE).save(path)
    content = bytearray(path.read_bytes())
    for place, value in changes.items():
        content[place % len(content)] = value
    path.write_bytes(content[: len(content) * (100 - cut) // 100])
    with suppress(InputError):
        frame = read_colour(path) if is_colour else read_depth(path)
        assert frame.shape[2:] == ((3,) if is_colour else ())
        assert 0 < frame.shape[0] * frame.shape[1] <= MAX_PIXELS


@pytest.mark.parametrize("name", ["png", "tif", "ppm"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_camera_of_any_bit_depth_keeps_its_levels_and_a_dark_frame_stays_dark(tmp_path, name, bits):
    for number, colour in enumerate(colours := [COLOUR // 20, COLOUR]):
        cv2.imwrite(str(tmp_path / f"{number}.{name}"), colour[..., ::-1].astype(np.uint16) << bits - 8)
    (tmp_path / "a.csv").write_text(f"top_rgb\n0.{name}\n1.{name}\n")
    dataset = read_table(tmp_path / "a.csv")
    np.testing.assert_array_equal([dataset.read(row, ["top"])[0].rgb for row in (0, 1)], colours)


@pytest.mark.parametrize("maxval", [4095, 10_000, 65535])
def test_a_pgms_maxval_does_not_rescale_depth(tmp_path, maxval):
    (tmp_path / "d.pgm").write_bytes(b"P5 30 20 %d\n" % maxval + (PICTURE // 20).astype(">u2").tobytes())
    np.testing.assert_array_equal(read_depth(tmp_path / "d.pgm"), PICTURE // 20)


def test_a_pgms_maxval_is_the_white_of_colour(tmp_path):
    (tmp_path / "c.pgm").write_bytes(b"P5 2 1 4095\n" + np.array([0, 819], ">u2").tobytes())
    assert read_colour(tmp_path / "c.pgm").tolist() == [[[0] * 3, [51] * 3]]


def test_depth_with_a_transparent_value_is_read(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "d.png", transparency=0)
    assert b"tRNS" in (tmp_path / "d.png").read_bytes()
    np.testing.assert_array_equal(read_depth(tmp_path / "d.png"), PICTURE)
