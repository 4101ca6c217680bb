"""Track keypoints with a file from `digitus export`, and print a JSON line a sample. docs/robot.md explains it.

`Tracker` needs onnxruntime alone. The two sources need OpenCV. To use other cameras, write a source of your own: any
iterable of `Frames`.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime

# One moment's frames under the names of a table's columns: "top_rgb" is (H, W, 3) uint8 RGB, and "top_depth" is (H, W)
# in the unit of training. A dropped frame is left out.
Frames = dict[str, np.ndarray]
MILLIMETRES = {"m": 1000, "cm": 10, "mm": 1}


class Tracker:
    """The model, which takes frames by name and withholds the points that are not safe to act on."""

    def __init__(self, path: str | Path, max_sigma_mm: float = 5, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads  # onnxruntime would take every core, and spin on them between frames
        self.session = onnxruntime.InferenceSession(Path(path).read_bytes(), options, ["CPUExecutionProvider"])
        about = self.session.get_modelmeta().custom_metadata_map
        self.cameras, self.keypoints, inputs = (json.loads(about[key]) for key in ("cameras", "keypoints", "inputs"))
        self.max_sigma = max_sigma_mm / MILLIMETRES[about["unit"]]
        self.inputs: dict[str, np.ndarray] = {}
        self.slots: Frames = {}  # each frame's part of the inputs
        for given in self.session.get_inputs():
            kind, cameras = inputs[given.name]["kind"], inputs[given.name]["cameras"]
            array = np.zeros([1, *given.shape[1:]], np.uint8 if kind == "rgb" else np.float32)
            parts = array[0] if given.name == kind else array  # cameras that are alike share an input
            self.inputs[given.name] = array
            self.slots |= {f"{camera}_{kind}": part for camera, part in zip(cameras, parts, strict=True)}

    def __call__(self, frames: Frames) -> dict[str, object]:
        """Return each keypoint's place, or None, with its largest sigma, and the cameras that were believed."""
        if unknown := frames.keys() - self.slots.keys():
            raise ValueError(f"The model takes no {min(unknown)}. Name the frames {', '.join(self.slots)}.")
        for name, slot in self.slots.items():
            if name in frames and frames[name].shape != slot.shape:
                raise ValueError(f"{name} is {frames[name].shape}, and was {slot.shape} in training. Set that size.")
            np.copyto(slot, frames.get(name, 0))  # zeros mean a dropped frame
        points, sigma, used = (part[0] for part in self.session.run(["points", "sigma", "used"], self.inputs))
        sure = used.any() & (sigma.max(1) <= self.max_sigma)
        return {
            "points": {name: points[k].tolist() if sure[k] else None for k, name in enumerate(self.keypoints)},
            "sigma": {name: float(sigma[k].max()) if used.any() else None for k, name in enumerate(self.keypoints)},
            "used": [camera for camera, believed in zip(self.cameras, used, strict=True) if believed],
        }


def webcams(devices: dict[str, str], slots: Frames) -> Iterator[Frames]:
    """Yield colour from OpenCV's cameras, each a device's number or a video file, until none gives any."""
    import cv2

    captures = {f"{name}_rgb": cv2.VideoCapture(int(at) if at.isdecimal() else at) for name, at in devices.items()}
    try:
        for (name, capture), device in zip(captures.items(), devices.values(), strict=True):
            if name not in slots or not capture.isOpened():
                raise ValueError(f"{device!r} cannot be opened as {name}. The model takes {', '.join(slots)}.")
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, slots[name].shape[0])
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, slots[name].shape[1])
            capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # a queue of frames is a delay
        while grabbed := [name for name, capture in captures.items() if capture.grab()]:  # all, before any is decoded
            pictures = {name: captures[name].retrieve()[1] for name in grabbed}
            yield {name: cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) for name, bgr in pictures.items() if bgr is not None}
    finally:
        for capture in captures.values():
            capture.release()


def replay(table: Path, names: Iterable[str]) -> Iterator[Frames]:
    """Yield these frames of each row of a table, which is comma-separated UTF-8."""
    import cv2

    def read(path: Path, colour: bool) -> np.ndarray:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION if colour else cv2.IMREAD_ANYDEPTH
        if (picture := cv2.imread(str(path), flags)) is None:
            raise ValueError(f"{path} is missing, or is not a picture. Correct {table}.")
        return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if colour else picture

    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        if missing := set(names) - set(rows.fieldnames or ()):
            raise ValueError(f"{table} has no column {min(missing)}. Give a comma-separated table of the model's rig.")
        for row in rows:
            yield {name: read(table.parent / row[name], name.endswith("_rgb")) for name in names if row[name]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the .onnx file")
    sources = parser.add_mutually_exclusive_group(required=True)
    sources.add_argument("--camera", action="append", metavar="NAME=DEVICE", help="a webcam or a video; repeatable")
    sources.add_argument("--replay", type=Path, metavar="TABLE", help="recorded frames")
    parser.add_argument("--max-sigma-mm", type=float, default=5, help="a point that is less sure is given as null")
    options = parser.parse_args()
    try:
        tracker = Tracker(options.model, options.max_sigma_mm)
        devices = dict(text.partition("=")[::2] for text in options.camera or ())
        for frames in replay(options.replay, tracker.slots) if options.replay else webcams(devices, tracker.slots):
            print(json.dumps(tracker(frames)), flush=True)  # your robot's turn
    except (ValueError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
