"""Fit the reader's confidence on composed pictures of digits that it was not trained on.

    python benchmarks/digits/reader/calibrate.py MNIST FONTS reader.safetensors

It is a logistic regression (Platt scaling) from the evidence of `reader.read_page` to whether the whole reading is
right. It uses MNIST's test part, and rewrites the file.
"""

import argparse
from pathlib import Path
from random import Random

import numpy as np
from glyphs import gather
from pages import compose
from sklearn.linear_model import LogisticRegression
from train import font_files

from digitus import digits
from digitus.digits.pictures.reader import confidence, read_page
from digitus.digits.pictures.weights import load_weights, save_weights
from examples import SLIVER, WHOLE

SEED = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files, or 'mnist' to download them")
    parser.add_argument("fonts", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--pictures", type=int, default=2000)
    arguments = parser.parse_args()
    mnist, weights = digits.read(arguments.mnist, "test")[:3000], load_weights(arguments.weights)
    stock = gather(mnist.pictures, mnist.known_labels, font_files(arguments.fonts), SEED)
    random, evidence, right = Random(SEED), [], []
    for _ in range(arguments.pictures):
        page = compose(stock, random)
        if any(((line.shown > SLIVER) & (line.shown < WHOLE)).any() for line in page.lines):
            continue  # a digit that is half out of the picture may be read or not
        truth = [x for line in page.lines for x, shown in zip(line.labels, line.shown, strict=True) if shown >= WHOLE]
        lines, found = read_page(weights, page.grey)
        if lines:  # a blank reading has confidence 0
            evidence.append(found)
            right.append([str(digit) for line in lines for digit in line.digits] == [x for x in truth if x != "?"])
    weights.calibration = LogisticRegression(fit_intercept=False).fit(evidence, right).coef_[0].round(4).tolist()
    save_weights(weights, arguments.weights)
    sure, right = np.array([confidence(weights, found) for found in evidence]), np.array(right)
    print(f"{right.mean():.1%} of {len(right)} readings are right. Coefficients: {weights.calibration}")
    for low, high in [(0, 0.5), (0.5, 0.9), (0.9, 0.99), (0.99, 1)]:
        if (some := (sure > low) & (sure <= high)).any():
            print(f"{low} to {high}: {right[some].mean():.1%} of {some.sum()} right, mean {sure[some].mean():.3f}")


if __name__ == "__main__":
    main()
