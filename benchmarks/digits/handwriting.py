"""Accuracy, calibration and time on real pictures, beside Tesseract and RapidOCR.

    python benchmarks/digits/handwriting.py FOLDER [--half a|b] [--readers digitus,tesseract,rapidocr] [--mistakes]

FOLDER has a folder for each source, with pictures and a `labels.csv` of `file,text`. Sorted by name, a source's
pictures fall in turn into halves a and b. Half a was studied while the reader was made.
The rivals need `apt install tesseract-ocr` and `pip install rapidocr`.
"""

import argparse
import csv
import os
import re
import subprocess
import time
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from digitus import digits
from digitus.digits.pictures.framing import border
from digitus.digits.pictures.opening import open_grey

SURE = 0.9
UNJUDGED = "dida"  # each picture's label is one digit, but many show two or three
LOOKALIKES = str.maketrans("OoDQ〇lI|/\\iZzSsbGBgq", "00000111111225566899")

type Read = Callable[[Path], tuple[str, float]]


def ours(path: Path) -> tuple[str, float]:
    [reading] = digits.predict(path)
    return reading.digits, reading.confidence


def prepared(path: Path, side: int) -> Image.Image:
    """Return a picture as the rivals like it: dark on light, not tiny, and with a margin."""
    grey = open_grey(path)
    image = Image.fromarray((255 * (1 - grey if np.median(border(grey)) < 0.2 else grey)).astype(np.uint8))
    if image.height < side:
        image = image.resize((image.width * side // image.height, side), Image.Resampling.BICUBIC)
    return ImageOps.expand(image, side // 6, int(np.quantile(border(np.asarray(image)), 0.75)))


def tesseract(mode: int) -> Read:
    def read(path: Path) -> tuple[str, float]:
        prepared(path, 48).save(file := BytesIO(), "PNG", compress_level=1)
        command = ["tesseract", "-", "-", "--psm", str(mode), "-c", "tessedit_char_whitelist=0123456789"]
        environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
        text = subprocess.run(command, input=file.getvalue(), capture_output=True, env=environment, check=False).stdout
        return " ".join(text.decode().replace(" ", "").split()), np.nan

    return read


@cache
def rapid_engine() -> Any:
    from rapidocr import RapidOCR

    options = {"EngineConfig.onnxruntime.intra_op_num_threads": 1, "Global.log_level": "critical"}
    return RapidOCR(params=options | {"Global.text_score": 0.1, "Det.limit_side_len": 128})


def rapidocr(detect: bool) -> Read:
    def read(path: Path) -> tuple[str, float]:
        result = rapid_engine()(prepared(path, 48).convert("RGB"), use_det=detect, use_cls=False)
        texts = getattr(result, "txts", None) or ()
        return " ".join(re.sub("[^0-9]", "", text.translate(LOOKALIKES)) for text in texts), np.nan

    return read


# Each rival is scored in the mode that suits a source best, which is more than a user would know.
READERS: dict[str, dict[str, Read]] = {
    "digitus": {"": ours},
    "tesseract": {"block": tesseract(6), "raw line": tesseract(13)},
    "rapidocr": {"detected": rapidocr(True), "one line": rapidocr(False)},
}


def edits(a: str, b: str) -> int:
    """Return the Levenshtein distance."""
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def processor_seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


def measure(read: Read, pictures: list[tuple[Path, str]]) -> list[dict[str, Any]]:
    """Return a record of each picture. Where lines break is not judged, but their order is."""
    records = []
    for path, label in pictures:
        start = processor_seconds()
        text, confidence = read(path)
        seconds, truth = processor_seconds() - start, label.replace(" ", "")
        wrong = min(edits(text.replace(" ", ""), truth), len(truth))
        records.append(
            {"path": path, "label": label, "text": text, "confidence": confidence, "seconds": seconds}
            | {"digits": len(truth), "wrong": wrong}
        )
    return records


def summary(records: list[dict[str, Any]]) -> str:
    right, total = sum(not x["wrong"] for x in records), sum(x["digits"] for x in records)
    of_digits, ms = 1 - sum(x["wrong"] for x in records) / total, 1000 * np.mean([x["seconds"] for x in records])
    return f"{right:3} of {len(records):3} = {right / len(records):6.1%}, {of_digits:6.1%} of digits, {ms:4.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=["a", "b"])
    parser.add_argument("--readers", default="digitus")
    parser.add_argument("--mistakes", action="store_true", help="list them")
    arguments = parser.parse_args()
    part = {"a": np.s_[::2], "b": np.s_[1::2], None: np.s_[:]}[arguments.half]
    sources = {
        table.parent.name: sorted(
            (table.parent / row["file"], row["text"]) for row in csv.DictReader(table.read_text().splitlines())
        )[part]
        for table in sorted(arguments.folder.glob("*/labels.csv"))
    }
    for reader in arguments.readers.split(","):
        judged = []
        for read in READERS[reader].values():  # so that loading is not timed
            read(next(iter(sources.values()))[0][0])
        for source, pictures in sources.items():
            modes = {mode: measure(read, pictures) for mode, read in READERS[reader].items()}
            mode = min(modes, key=lambda mode: sum(x["wrong"] for x in modes[mode]))
            print(f"{reader:10} {source:14} {summary(modes[mode])}  {mode}", flush=True)
            judged += modes[mode] * (source != UNJUDGED)
        print(f"{reader:10} {'all but ' + UNJUDGED:14} {summary(judged)}")
        for low, high in [(SURE, 1), (0.5, SURE), (-1, 0.5)] if reader == "digitus" else []:
            some = [x for x in judged if low <= x["confidence"] < high + (high == 1)]
            wrong, mean = sum(x["wrong"] > 0 for x in some), np.mean([x["confidence"] for x in some] or [np.nan])
            print(f"confidence {max(low, 0)} to {high}: {wrong} of {len(some)} wrong, mean confidence {mean:.3f}")
        for x in judged if arguments.mistakes else []:
            if x["wrong"]:
                print(f"{x['path']}: {x['label']} as {x['text'] or 'blank'}, at {x['confidence']:.3f}")


if __name__ == "__main__":
    main()
