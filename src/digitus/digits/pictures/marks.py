"""Cutting marks out of a picture and framing them, for the models that take one mark at a time."""

import cv2
import numpy as np
from numpy import ndarray as Array

from digitus.digits.pictures.finding import claimed, find_marks, into_lines, strongest_first
from digitus.digits.pictures.framing import FRAME, border, frame, looks_framed, resize
from digitus.digits.pictures.views import cut_strip, ink_of, resized
from digitus.digits.pictures.weights import load_weights

THUMBNAIL = 40  # in a data set, a picture no longer than this is one sample, and needs no search
FAINTEST_PEN = 0.09
WORKING_SIZE = 100  # of a mark while it is cut out


def as_it_is(grey: Array) -> Array:
    """Return a whole picture, changed only to have a dark background."""
    return 1 - grey if np.quantile(border(grey), 0.25) > 0.5 else grey


def lines_of_marks(grey: Array) -> list[tuple[Array, bool]]:
    """Return each line's boxes, and whether its ink is light. The marks may be digits, letters or other shapes."""
    marks = find_marks(load_weights().finder, grey)
    marks = marks[marks.is_mark > 0.5]
    lines, kept, taken = [marks[line] for line in into_lines(marks.boxes)], [], np.zeros((0, 4))
    for place in strongest_first(lines):
        if not claimed(lines[place].boxes, taken):
            kept.append(place)
            taken = np.r_[taken, lines[place].boxes]
    found = [(lines[place].boxes, bool(lines[place].light_ink.mean() > 0.5)) for place in sorted(kept)]
    return [(joined(grey, boxes, light), light) for boxes, light in found]


def joined(grey: Array, boxes: Array, light_ink: bool) -> Array:
    """Return a line's boxes, with neighbours that share ink as one. The finder may take an N for two ones."""
    strip = cut_strip(grey, boxes, light_ink)
    inked = strip.left + (np.flatnonzero(strip.ink.max(axis=0) > 0.5) + 0.5) / strip.scale
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    spans = zip(boxes[:-1, 0], boxes[1:, 0], strict=True)
    bare = np.array([(b - a) * strip.scale - ((inked > a) & (inked < b)).sum() for a, b in spans])  # columns
    starts = np.flatnonzero(np.r_[True, (bare >= 1) | (low[1:, 0] > high[:-1, 0])])
    low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
    return np.c_[(low + high) / 2, high - low]


def cut_out(grey: Array, box: Array, light_ink: bool, margin: float = 0.12) -> Array:
    """Return the mark in a box, framed (28, 28), without faint ruling or the tips of its neighbours."""
    size = box[2:].max()
    reach = box[2:] / 2 + margin * size
    start = np.clip(box[:2] - reach, 0, np.array(grey.shape[::-1]) - 1).astype(int)
    end = np.maximum(np.ceil(box[:2] + reach).astype(int), start + 1)
    part, scale = grey[start[1] : end[1], start[0] : end[0]], WORKING_SIZE / size
    ink = ink_of(resized(1 - part if light_ink else part, scale), WORKING_SIZE // 2 + 1)
    ink = np.maximum(ink - np.quantile(ink, 0.25), 0)
    _, pieces = cv2.connectedComponents((ink > 0.35 * ink.max()).view(np.uint8))
    low, high = (((box[:2] + sign * 0.35 * box[2:] - start) * scale).clip(0).astype(int) for sign in (-1, 1))
    own = np.isin(pieces, np.setdiff1d(pieces[low[1] : high[1] + 1, low[0] : high[0] + 1], 0))
    return frame(ink * (own if own.any() else pieces > 0))


def sole_mark(grey: Array) -> Array | None:
    """Return the mark in a picture that is known to hold just one, framed. A blank picture gives None."""
    if max(grey.shape) > THUMBNAIL and len(marks := find_marks(load_weights().finder, grey)):
        best = marks[np.argsort(-marks.is_mark * marks.boxes[:, 3])[:1]]
        if best.is_mark[0] > 0.5:
            return cut_out(grey, best.boxes[0], best.light_ink[0] > 0.5, margin=0.5)
    return all_ink(grey)


def all_ink(grey: Array) -> Array | None:
    """Return all that stands out from plain paper as one mark, untouched if it is framed already."""
    paper = np.median(border(grey))
    ink = np.maximum(paper - grey if paper - grey.min() > grey.max() - paper else grey - paper, 0)
    if ink.max() < max(FAINTEST_PEN, 6 * np.median(np.abs(border(grey) - paper))):
        return None
    ink /= ink.max()
    return resize(ink[None], FRAME)[0] if looks_framed(ink[None]) else frame(ink)
