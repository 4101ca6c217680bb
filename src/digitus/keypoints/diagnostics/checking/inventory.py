"""What the files show before any training: cameras, sizes, units, gaps and copies."""

from collections.abc import Iterator

import numpy as np

from digitus.keypoints.diagnostics.checking.finding import Finding, counted, some_of
from digitus.keypoints.diagnostics.checking.scan import KINDS, Glimpse, Scan, size
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.paths import fold

OTHER_UNIT = 5  # a depth this many times the usual one, or that much less, is not the same scene in the same unit
MANY_DROPPED = 0.2
LEAST_SPREAD_MM, MOST_SPREAD_MM = 0.5, 5000


def coverage(scan: Scan, part: str) -> Finding:
    total, read = len(scan.dataset), len(scan.rows)
    if read == total:
        return Finding("ok", "files", f"Read all {counted(total, f'{part} sample')}.")
    text = f"Read {read:,} of the {total:,} {part} samples, picked at random"
    text += ", and looked for the files of all." if scan.listed else ". There was no time to look for every file."
    return Finding("ok", "files", text, "A larger --minutes reads more.")


def describe_labels(dataset: Dataset, unit: str) -> Iterator[Finding]:
    known = np.isfinite(dataset.labels[..., 0])
    if not known.any():
        return
    labels = np.ma.masked_invalid(dataset.labels[:: 1 + len(dataset) // 5000]) * MILLIMETRES[unit]
    spread_mm = float(np.ma.median(np.ma.sqrt(((labels - np.ma.median(labels, (0, 1))) ** 2).sum(-1))))
    text = (
        f"{counted(len(dataset.keypoints), 'keypoint')} ({some_of(dataset.keypoints)}), with {1 - known.mean():.0%} of "
        f"the labels missing. Taken as {unit}, they lie about {spread_mm:,.{0 if spread_mm > 10 else 2}f} mm from "
        "their centre."
    )
    if LEAST_SPREAD_MM < spread_mm < MOST_SPREAD_MM:
        yield Finding("ok", "labels", text)
    else:
        yield Finding("warning", "labels", text, "If that is wrong, give --label-unit.")
    if still := [name for name, moves in zip(dataset.keypoints, labels.ptp(0).max(1), strict=True) if moves == 0]:
        yield Finding("ok", "labels", f"Always at the same place: {some_of(still)}.")


def describe_camera(scan: Scan, camera: str) -> Iterator[Finding]:
    subject, recorded = f"camera {camera}", scan.dataset.recorded[:, scan.dataset.cameras.index(camera)]
    for kind, noun in enumerate(KINDS):
        if not (seen := scan.glimpses.get((camera, kind))):
            continue
        text = f"{noun.capitalize()} of {size(scan.shapes[camera, kind])}"
        if kind:
            holes, typical = np.mean([one.holes for one in seen.values()]), typical_of(seen)
            text += f", with no reading in {holes:.0%} of the pixels"
            text += f", and typically {figure(typical)}{likely_unit(typical)}" if typical > 0 else ""
        dropped = 1 - recorded[:, kind].mean()
        text += f". {counted(int(np.sum(~recorded[:, kind])), 'frame')} dropped." if dropped else "."
        if dropped > MANY_DROPPED:
            yield Finding("warning", subject, text, "Record at a rate and a size that the camera can keep up.")
        else:
            yield Finding("ok", subject, text)
        yield from oddities(scan, subject, kind, seen)


def oddities(scan: Scan, subject: str, kind: int, seen: dict[int, Glimpse]) -> Iterator[Finding]:
    def warn(rows: list[int], what: str, advice: str) -> Iterator[Finding]:
        if rows:
            ids = some_of([scan.dataset.ids[row] for row in rows])
            yield Finding("warning", subject, f"In {counted(len(rows), 'sample')} its {what}: {ids}.", advice)

    blank = [row for row, one in seen.items() if one.blank]
    yield from warn(blank, f"{KINDS[kind]} is blank", "Was it covered, or still starting? Drop those frames.")
    if kind:
        usual = typical_of(seen)
        rows = [row for row, one in seen.items() if max(one.typical / usual, usual / one.typical) > OTHER_UNIT]
        cure = "Save all of a camera's depth in one unit."
        yield from warn(rows, f"depth is far from the usual {figure(usual)}", cure)
    firsts: dict[bytes, int] = {}
    earlier = {row: firsts.setdefault(one.digest, row) for row, one in seen.items() if not one.blank}
    stuck = [row for row, first in earlier.items() if first != row and content(scan, first) != content(scan, row)]
    cure = "The camera froze, or runs slower than the others. Drop the repeats."
    yield from warn(stuck, f"{KINDS[kind]} repeats an earlier one, while other frames change", cure)


def twins(scan: Scan) -> Iterator[Finding]:
    """Find cameras that were given the same files."""
    owners: dict[tuple[bytes, ...], str] = {}
    for (camera, kind), seen in scan.glimpses.items():
        digests = tuple(one.digest for one in seen.values() if not one.blank)
        if digests and (owner := owners.setdefault(digests, camera)) != camera:
            text = f"Its {KINDS[kind]} frames are the same as those of camera {owner}."
            yield Finding("warning", f"camera {camera}", text, "Give each camera its own files.")


def compare_parts(train: Scan, test: Scan) -> Iterator[Finding]:
    """Find what would stop or mislead `predict` and `evaluate` on the test part."""
    ours, theirs = ({fold(name): name for name in scan.dataset.cameras} for scan in (train, test))
    if ours.keys() != theirs.keys():
        text = f"It has the cameras {test.dataset.cameras}, and the training part has {train.dataset.cameras}."
        yield Finding("error", "test part", text, "They are matched by name. Rename them, or add empty columns.")
    for (camera, kind), seen in train.glimpses.items():
        if not (others := test.glimpses.get(key := (theirs.get(fold(camera), ""), kind))):
            continue
        if (shape := test.shapes[key]) != (usual := train.shapes[camera, kind]):
            text = f"Camera {camera} gives {KINDS[kind]} of {size(shape)}, and of {size(usual)} in training."
            yield Finding("error", "test part", text, "Give every frame as the camera took it, at one size.")
        if kind and max(ratio := typical_of(others) / typical_of(seen), 1 / ratio) > OTHER_UNIT:
            text = f"Camera {camera} gives {ratio:.3g} times the depth that it gives in training."
            yield Finding("warning", "test part", text, "Save all of a camera's depth in one unit.")
    trained = {content(train, row) for row in train.rows} - {frozenset()}
    if copies := [test.dataset.ids[row] for row in sorted(test.rows) if content(test, row) in trained]:
        text = f"The training part has the frames of {counted(len(copies), 'sample')} too: {some_of(copies)}."
        yield Finding("warning", "test part", text, "Remove them from one part, or they will flatter the error.")


def content(scan: Scan, row: int) -> frozenset[bytes]:
    return frozenset(seen[row].digest for seen in scan.glimpses.values() if row in seen)


def typical_of(seen: dict[int, Glimpse]) -> float:
    return float(np.median([one.typical for one in seen.values() if one.typical > 0] or [np.nan]))


def figure(depth: float) -> str:
    return f"{depth:,.0f}" if depth >= 100 else f"{depth:.3g}"


def likely_unit(depth: float) -> str:
    """Guess from the distances at which depth cameras work. Nothing depends on the guess."""
    if depth < 20:
        return " (metres, it seems)"
    return "" if depth < 100 else " (mm, it seems)" if depth < 1500 else " (mm, or tenths of one)"
