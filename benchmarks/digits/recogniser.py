"""Rebuild the recogniser that ships with the package.

    python benchmarks/digits/recogniser.py MNIST

It learns from MNIST's training part, from some of the same digits redrawn with a fine pen, and from drawn
forms that MNIST lacks. The last `SPARED` training digits are left for tuning the reading of photographs.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from pen import FORMS, SIDE, centre_line, inked, other_form

from digitus import digits
from digitus.digits.pictures.framing import frame
from digitus.digits.storage import SHIPPED

SPARED, REDRAWN, DRAWN = 3000, 20_000, 4000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files, or 'mnist' to download them")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("digitus.digits").setLevel(logging.INFO)

    random = np.random.default_rng(0)
    mnist = digits.read(arguments.mnist, "train")[:-SPARED]
    drawn = random.choice([label for label, forms in FORMS.items() for _ in forms], DRAWN)
    lines = [*map(centre_line, mnist.pictures[:REDRAWN]), *(other_form(label, random) for label in drawn)]
    fine = np.stack([frame(inked(line, SIDE, random.uniform(1.5, 9))) for line in lines])
    labels = np.concatenate([mnist.known_labels, mnist.known_labels[:REDRAWN], drawn])
    samples = digits.Samples(np.concatenate([mnist.pictures, fine]), labels, "MNIST")
    model = digits.train(samples, hidden=256, epochs=12, holdout=0.01).model
    del model.notes["held_out_accuracy"]  # flattered: a held-out digit's redrawn twin was trained on
    model.notes["credit"] = "Trained on MNIST, by LeCun, Cortes and Burges (CC BY-SA 3.0)"
    digits.save(model, arguments.out)


if __name__ == "__main__":
    main()
