"""A hand that writes lines: its slant, spacing and habits. Lengths are in digit heights."""

import math
import string
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from glyphs import SIGNS, Glyph, Glyphs, Stock
from numpy import ndarray as Array

UNLIKE_DIGITS = "EFHKMNRVWXacehkmnprvwx"
LETTERS = string.ascii_lowercase + "aeehnrmtu"


@dataclass(frozen=True)
class Mark:
    """A placed glyph. Its label is a digit, "?" for any other character, or "" for punctuation and stray strokes."""

    label: str
    glyph: Glyph


def stroke(*points: tuple[float, float]) -> Mark:
    return Mark("", Glyph(np.array(points, np.float32), [len(points)]))


def spread(random: Random, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return low * (high / low) ** random.random()


def number(random: Random, length: int) -> str:
    """Return digits: any, an amount with zeros and separators, mostly ones, or one digit repeated."""
    text, kind = "".join(random.choices(string.digits, k=length)), random.random()
    if kind < 0.05:
        return text[0] * length
    if kind > 0.94:  # strokes side by side, which are easily taken for ruling
        text = "".join(random.choice(["1", "1", digit]) for digit in text)
    if kind < 0.25 and length > 2:
        text = text[: random.randint(1, length - 1)].ljust(length, "0")
    if length > 1 and random.random() < 0.3:
        place = length - 3 if length > 3 and random.random() < 0.6 else random.randint(1, length - 1)
        text = text[:place] + random.choice("....,,- ") + text[place:]
    return text


def word(random: Random, length: int) -> str:
    """Return letters or doodles that would not pass for a number."""
    if random.random() < 0.2:
        return "?" * min(length, 3)
    letters = random.choices(string.ascii_uppercase if random.random() < 0.25 else LETTERS, k=length)
    for place in range(0, length, 2):
        letters[place] = random.choice(UNLIKE_DIGITS)
    return "".join(letters)


class Hand:
    """One writer."""

    def __init__(self, stock: Stock, random: Random, crowded: float) -> None:
        self.stock, self.random = stock, random
        self.font = random.choice(stock.fonts)
        self.sources = random.choices([(1, 0, 0), (0, 1, 0), (0, 0, 1), (5, 5, 1)], [22, 26, 7, 45])[0]
        self.outlines = random.random() < 0.25  # whether a glyph's own strokes may stand in for the pen's
        self.habits: dict[str, Glyph] = {}
        self.slant = min(max(random.gauss(0.12, 0.2), -0.35), 0.7)
        self.width = math.exp(random.gauss(0.04, 0.23))
        self.sloppy = random.uniform(0.3, 1.3)
        is_crowded = random.random() < crowded
        self.gap = random.uniform(-0.1, 0.2) if is_crowded else spread(random, 0.12, 1.8)
        self.joins = random.uniform(0.3, 1) if is_crowded and random.random() < 0.3 else 0
        self.zero_size = random.uniform(0.55, 0.9) if random.random() < 0.3 else 1
        self.zero_width = random.uniform(1, 1.45) if random.random() < 0.3 else 1
        self.tails = random.uniform(0.1, 0.45) if random.random() < 0.3 else 0

    def pick(self, character: str) -> Glyph:
        random = self.random
        if character in self.habits and random.random() < 0.6:
            return self.habits[character]
        source: Glyphs = self.stock.drawn if character == "?" else self.font
        if character.isdigit():
            source = random.choices([self.stock.mnist, self.stock.drawn, self.font], self.sources)[0]
        choices = source.get(character) or self.font["x"]
        while (glyph := random.choice(choices)).filled and not self.outlines:
            pass
        self.habits[character] = glyph
        return glyph

    def shape(self, character: str) -> Glyph:
        """Return a glyph as this hand writes it this time, standing on y = 0.5."""
        glyph, gauss, sloppy = self.pick(character), self.random.gauss, self.sloppy
        x, y = glyph.points.T
        terms = np.array([x, y, x * y, y * y, x * x, np.sin(6 * y + gauss(0, 9)), np.sin(7 * x + gauss(0, 9))])
        across = [gauss(0, sloppy * size) for size in (0.12, 0.08, 0.3, 0.15, 0.15, 0.018, 0.012)]
        down = [gauss(0, sloppy * size) for size in (0.1, 0.07, 0.15, 0.15, 0.15, 0.012, 0.02)]
        across[0] += self.width
        down[1] += 1
        points = terms.T @ np.array([across, down], np.float32).T
        points *= math.exp(gauss(0, 0.07 * sloppy))
        lift = gauss(0, 0.05 * sloppy)
        if character == "0":
            points *= (self.zero_size**0.6 * self.zero_width, self.zero_size)
            lift += (1 - self.zero_size) * (0.35 if self.sloppy < 1.1 else -0.3)
        elif self.tails and character in "1456789":
            tail = self.tails * self.random.random()
            points[:, 1] *= 1 + tail
            lift += tail / 2 * (1 if character in "479" else -1)
        points[:, 1] += lift
        return Glyph(points, glyph.ends, glyph.filled)

    def punctuation(self, character: str, x: float) -> Mark:
        uniform = self.random.uniform
        if character == ".":
            y = uniform(0.25, 0.55)
            return stroke((x, y), (x + uniform(0, 0.07), y + uniform(-0.05, 0.05)), (x + 0.03, y + 0.04))
        if character == ",":
            y = uniform(0.25, 0.5)
            return stroke((x + 0.08, y), (x + 0.08, y + 0.12), (x - uniform(-0.05, 0.08), y + uniform(0.2, 0.42)))
        y, length = uniform(-0.1, 0.45), uniform(0.3, 0.7) if character == "-" else uniform(0.6, 2)
        return stroke((x, y), (x + length / 2, y + uniform(-0.05, 0.03)), (x + length, y + uniform(-0.15, 0.06)))

    def write(self, text: str, pen: float, longest: float) -> list[Mark]:
        """Return the marks of a line that starts at x = 0 and stops once it passes `longest`."""
        random, marks, right, before = self.random, [], 0.0, None
        growth, wave, phase = random.gauss(0, 0.02), random.gauss(0, 0.1 * self.sloppy), random.uniform(0, 7)
        for character in text:
            if right > longest:
                break
            if character == " ":
                right, before = right + random.uniform(0.4, 1.2), None
                continue
            gap = self.gap + random.gauss(0, 0.06 + 0.2 * max(self.gap, 0)) + 0.7 * pen
            if character in ".,-_":
                mark, before = self.punctuation(character, right + min(max(gap, 0.05), 0.4)), None
                right = float(mark.glyph.points[:, 0].max()) + random.uniform(0, 0.15)
            else:
                glyph = self.shape(character)
                points = glyph.points
                points *= math.exp(growth * (min(right, 10) - 4)) if len(text) > 1 else 1
                low, high = float(points[:, 0].min()), float(points[:, 0].max())
                if before is not None:  # a narrow stroke must not vanish into its neighbour
                    gap = max(gap, 0.12 + pen - 0.45 * min(high - low, before[1]))
                points[:, 0] += right + gap - low
                mark = Mark(character if character.isdigit() else "?", glyph)
                joined = self.joins * (1 if character == "0" else 0.2)
                if before and before[0] in "0245689" and random.random() < joined:
                    marks.append(ligature(marks[-1], mark, random))
                right, before = right + gap + high - low, (character, high - low)
            marks.append(mark)
        for mark in marks:
            x, y = mark.glyph.points.T
            x -= self.slant * y
            y += wave * np.sin(0.5 * x + phase)
        return marks

    def spaced(self, text: list[str], step: float) -> list[Mark]:
        """Return digits at equal steps, as in a row of a table."""
        lean = np.array([[1, 0], [-self.slant, 1]], np.float32)
        places = np.array([(step * place + self.random.gauss(0, 0.04), 0) for place in range(len(text))], np.float32)
        return [moved(Mark(x, self.shape(x)), lean, place) for x, place in zip(text, places, strict=True)]

    def line(self, length: int, pen: float, longest: float, digits: bool = True) -> list[Mark]:
        """Return a number, sometimes with signs or a word beside it, or else a word."""
        random = self.random
        text = number(random, length) if digits else word(random, length)
        if digits and random.random() < (0.25 if length > 1 else 0.06):
            text += random.choice([".", ".", ",", ".-", "-", "_", " _", ",-", "=", "#"] if length > 1 else ".,")
        if digits and length > 1 and random.random() < 0.08:
            text = random.choice([*SIGNS, "-", word(random, 3) + " "]) + text
        return self.write(text, pen, longest)


def ligature(first: Mark, second: Mark, random: Random) -> Mark:
    """Return the stroke of a pen that was not lifted between two digits."""
    a, b = first.glyph.points, second.glyph.points
    leaves = (0.6, 1) if first.label == "2" else (random.uniform(0, 1), -1)
    start, end = a[(a @ leaves).argmax()], b[(b @ (random.uniform(-0.7, 0.4), -1)).argmax()]
    t = np.linspace(0, 1, 6)[:, None]
    return stroke(*(start + (end - start) * t + np.array([0, random.uniform(-0.2, 0.8)]) * t * (1 - t)))


def moved(mark: Mark, matrix: Array, offset: Array) -> Mark:
    return Mark(mark.label, replace(mark.glyph, points=mark.glyph.points @ matrix + offset))
