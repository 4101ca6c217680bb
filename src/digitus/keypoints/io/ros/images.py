"""The pixels of `Image` and `CompressedImage` messages, and the lens in `CameraInfo`."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.frames import require_size
from digitus.keypoints.io.pictures import decompress

# By encoding: the type of a number, how many a pixel has, and OpenCV's conversion to RGB.
ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1, None)),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1, None)),
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    **{
        f"{name}{8 * size}": (f"u{size}", channels, conversion)
        for size in (1, 2)
        for name, channels, conversion in (
            ("rgb", 3, None),
            ("bgr", 3, cv2.COLOR_BGR2RGB),
            ("rgba", 4, cv2.COLOR_RGBA2RGB),
            ("bgra", 4, cv2.COLOR_BGRA2RGB),
            ("bayer_rggb", 1, cv2.COLOR_BayerRGGB2RGB),
            ("bayer_bggr", 1, cv2.COLOR_BayerBGGR2RGB),
            ("bayer_gbrg", 1, cv2.COLOR_BayerGBRG2RGB),
            ("bayer_grbg", 1, cv2.COLOR_BayerGRBG2RGB),
        )
    },
}
DEPTH_HEADER = struct.Struct("<iff")  # before the PNG of compressedDepth: a format, and how inverse depth is quantised
NOT_DEPTH = re.compile(r"(?i)(?<![a-z])(ir|infra(red)?|thermal|mono)(?![a-z])")


def pixels_of(image: Any, source: object) -> np.ndarray:
    """Return RGB (H, W, 3), or grey or depth (H, W)."""
    return raw_pixels(image, source) if hasattr(image, "encoding") else compressed_pixels(image, source)


def raw_pixels(image: Any, source: object) -> np.ndarray:
    if image.encoding.lower() not in ENCODINGS:
        raise ValueError(f"its encoding, {image.encoding[:40]!r}, is not one of colour or depth that digitus knows")
    code, channels, conversion = ENCODINGS[image.encoding.lower()]
    require_size(source, (image.width, image.height))
    dtype = np.dtype((">" if image.is_bigendian else "<") + code)
    rows = image.data.reshape(image.height, -1)[:, : image.width * channels * dtype.itemsize]  # which may be padded
    pixels = rows.view(dtype).reshape(image.height, image.width, channels).astype(code)
    return cv2.cvtColor(pixels, conversion) if conversion is not None else pixels[..., 0] if channels == 1 else pixels


def compressed_pixels(image: Any, source: object) -> np.ndarray:
    form, content = image.format.lower(), image.data.tobytes()
    if re.search("rvl|h26[45]|hevc", form):
        raise ValueError(f"it is compressed as {image.format[:60]!r}, and digitus reads JPEG, PNG and TIFF there")
    if "compresseddepth" not in form or content.startswith(b"\x89PNG"):
        pixels, original = decompress(content, source), form.partition(";")[0]
        if original.startswith("bayer") and pixels.ndim == 2 and original in ENCODINGS:
            return cv2.cvtColor(pixels, ENCODINGS[original][2] or 0)
        return pixels[..., ::-1] if re.search("compressed rgb", form) else pixels  # which OpenCV encoded as BGR
    codes = decompress(content[DEPTH_HEADER.size :], source)
    if not form.startswith("32f"):
        return codes
    _, scale, shift = DEPTH_HEADER.unpack_from(content)
    return np.divide(scale, codes - np.float32(shift), out=np.zeros(codes.shape, np.float32), where=codes > 0)


def is_depth(topic: str, image: Any, pixels: np.ndarray) -> bool:
    """Sixteen bits in one channel are depth, unless the topic or the encoding tells of a grey picture."""
    if pixels.ndim > 2 or pixels.itemsize == 1 or NOT_DEPTH.search(topic):
        return False
    return "depth" in topic.lower() or "mono" not in (getattr(image, "encoding", None) or image.format)


def camera_of(info: Any, topic: str, size: tuple[int, int]) -> Camera | str:
    """Return the lens for a topic's frames of this size, or else why there is none."""
    matrix, projection, distortion = (np.array(getattr(info, key, getattr(info, key.upper(), ()))) for key in "kpd")
    matrix, model = matrix.reshape(3, 3), info.distortion_model
    if re.search("rect(?!_raw)", topic) and projection[0] > 0:
        matrix, distortion = projection.reshape(3, 4)[:, :3], np.zeros(5)
    if not (np.isfinite([*matrix.flat, *distortion]).all() and matrix[0, 0] > 0 and matrix[1, 1] > 0):
        return "is of a camera that was never calibrated"
    if (info.width, info.height) != size:
        return f"is for frames of {info.width}×{info.height}, and they have {size[0]}×{size[1]}"
    if distortion[5:].any() or (distortion.any() and model not in ("plumb_bob", "rational_polynomial", "")):
        return f"has the lens model {model[:40]!r}, and digitus has five coefficients"
    return Camera(size, matrix, np.pad(distortion[:5], (0, 5 - len(distortion[:5]))))
