"""Erasing the lines of ruled and squared paper, and mending the strokes that crossed them."""

import cv2
import numpy as np
from numpy import ndarray as Array

STEEPEST = 0.27  # 15 degrees
PROBES = 40  # places along a line where it is looked for
SLACK = 2  # pixels that a line may stray from straight


def erase_ruling(ink: Array, noise: float, paper: Array) -> Array:
    """Return the ink without thin, straight lines that run from one edge of the paper to the other."""
    faintest = max(0.025, 2.5 * noise)
    across = find_lines(ink, faintest, paper)
    down = find_lines(np.ascontiguousarray(ink.T), faintest, paper.T).T
    if not (across.any() or down.any()):
        return ink
    lines = across + down
    clear = np.where(lines > 0, np.where(ink > 1.25 * lines + 2 * noise, ink, 0), ink)  # a darker pen shows through
    # Where the pen is no darker than the line, a stroke is kept if it goes on at both sides.
    for found, disc in ((across, (3, reach(across))), (down, (reach(down.T), 3))):
        if found.any():
            bridged = cv2.morphologyEx(clear, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_RECT, disc))
            clear = np.where(found > 0, np.minimum(ink, bridged), clear)
    return clear


def reach(lines: Array) -> int:
    """Return an odd number of pixels a little over the thickness of these nearly horizontal lines."""
    on = lines[:, ::8] > 0
    return int(on.sum() / max(int(np.count_nonzero(on[1:] & ~on[:-1])), 1) + 4) | 1


def find_lines(ink: Array, faintest: float, paper: Array) -> Array:
    """Return a picture of the nearly horizontal lines alone, each as dark as it usually is."""
    height, width = ink.shape
    lines = np.zeros_like(ink)
    if width < 2 * PROBES:
        return lines
    columns = np.linspace(0, width - 1, PROBES).astype(int)
    slopes = np.arange(-STEEPEST, STEEPEST, 2 * SLACK / width)
    rises = np.rint(slopes[:, None] * (columns - width / 2)).astype(int)  # (slopes, probes)
    pad = 2 * int(np.abs(rises).max())

    def along_every_line(probed: Array) -> Array:
        """Read (height, probes) booleans along each slope through each row: (slopes, probes, rows)."""
        padded = np.pad(probed.T.astype(np.uint8), ((0, 0), (pad, pad)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, height + pad, axis=1)
        return windows[np.arange(PROBES), rises + pad // 2]

    near = cv2.dilate(ink[:, columns], np.ones((2 * SLACK + 1, 1), np.uint8))
    hits = along_every_line(near > faintest)
    inked = hits.sum(axis=1, dtype=np.uint8)
    on_paper = along_every_line(paper[:, columns]).sum(axis=1, dtype=np.uint8)
    whole = inked >= np.maximum(0.9 * on_paper, 3)
    long = whole & (inked >= 0.7 * on_paper.max())
    # On a desk as bright as itself the sheet's edge is not known, but many long parallel lines are ruling anyway.
    unbroken = (hits[:, :-3] & hits[:, 1:-2] & hits[:, 2:-1] & hits[:, 3:]).sum(axis=1, dtype=np.uint8) >= PROBES / 3
    rows_with_lines = unbroken.any(axis=0)
    count = np.count_nonzero(rows_with_lines[1:] & ~rows_with_lines[:-1])
    # A line that leaves by the top or the bottom is short, and so is a stroke near a corner: only the
    # slopes of the long lines are believed for those.
    certain = long | (whole & long.any(axis=1, keepdims=True))
    slope, row = np.nonzero(certain | (unbroken & (count >= 5)))
    if not len(row):
        return lines
    rows = (row - pad // 2)[:, None] + rises[slope]  # (lines, probes)
    close = cv2.dilate(ink[:, columns], np.ones((3, 1), np.uint8))
    seen = np.where((rows >= 0) & (rows < height), close[rows.clip(0, height - 1), np.arange(PROBES)], 0)
    darkness = np.sort(seen)[np.arange(len(seen)), PROBES - 1 - inked[slope, row] // 3]  # a little above the median
    # A doubtful line that is darker than the rest, or one of a few as dark as the pen, may be a stroke.
    plausible = darkness < min(1.5 * np.quantile(darkness, 0.85), 0.6 * ink.max() if count < 12 else 1)
    darkness *= certain[slope, row] | plausible
    for index in np.argsort(darkness):
        ends = (0, int(rows[index, 0])), (width - 1, int(rows[index, -1]))
        cv2.line(lines, *ends, float(darkness[index]))
    lines = cv2.morphologyEx(lines, cv2.MORPH_CLOSE, np.ones((3, 1), np.uint8))
    if reach(lines) > max(width, height) / 25 + 6 * SLACK:  # too thick for ruling: a stroke that fills a tight crop
        lines[:] = 0
    return lines
