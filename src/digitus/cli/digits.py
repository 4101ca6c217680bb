"""`digitus digits`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from digitus.cli.console import print_table
from digitus.cli.options import Overwrite, with_options

app = typer.Typer(help="Read handwritten digits with a network written from scratch.", no_args_is_help=True)

FORMS = "An IDX, .mat, .csv or .npz file, a folder of them or of pictures for each label, or 'mnist' to download it."
Data = Annotated[str, Argument(metavar="DATA", help=FORMS)]
Model = Annotated[Path | None, Option(help="A model file or .mat weights. Without it, the recogniser that ships.")]
L2 = "The penalty lambda: adds lambda/2m times the squared weights to the cost."
OPTIONS: dict[str, tuple[type, str]] = {  # of `train` and `compare`
    "recipe": (str, "default, quick, or classic (the course exercise). It sets the options below."),
    "hidden": (str, "Units in each dense hidden layer, such as 100,50; 0 for none."),
    "channels": (str, "Filters in each convolution, such as 16,32; 0 for none."),
    "optimizer": (str, "adam, sgd (with momentum) or descent (without)."),
    "lr": (float, "The learning rate."),
    "epochs": (int, "Passes over the data. In the classic recipe, iterations."),
    "batch_size": (int, "Samples in a step; 0 for all."),
    "l2": (float, f"{L2} 0 by default."),
    "augment": (float, "Strength of the random distortions; 0 for none, 1 is usual."),
    "holdout": (float, "Share of the samples kept from training, to measure accuracy."),
    "seed": (int, "The same seed gives the same model. 0 by default."),
}


@app.command()
@with_options(OPTIONS)
def train(
    data: Data,
    out: Annotated[Path, Option(help="The model file to write. With the classic recipe it may be a .mat file.")],
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train a network and save it."""
    from digitus import digits

    run = digits.train(data, out, overwrite=overwrite, **options)
    which = "held-out" if run.held_out else "training"
    print(f"Accuracy {run.score.accuracy:.2%}, cost {run.score.cost:.4f}, on {run.score.samples:,} {which} samples.")
    print(f"Trained in {run.seconds:.1f} s and saved as {out}.")


@app.command()
def evaluate(
    data: Data,
    model: Model = None,
    l2: Annotated[float, Option("--l2", help=L2)] = 0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on labelled data."""
    from digitus import digits

    score = digits.evaluate(data, model, l2)
    if as_json:
        print(json.dumps(asdict(score)))
    else:
        print(f"Accuracy {score.accuracy:.2%}, cost {score.cost:.10f}, on {score.samples:,} samples.")
    if score.hint:
        typer.echo(score.hint, err=as_json)


@app.command()
def predict(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Pictures, folders of them, or a data set.")],
    model: Model = None,
    out: Annotated[Path | None, Option(help="A CSV file to write. For a data set, Kaggle's submission.")] = None,
    boxes: Annotated[bool, Option("--boxes", help="Give --out a row for each digit, with its box.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Read pictures. Prints the path, the digits and the confidence, with tabs between."""
    from digitus import digits
    from digitus.digits.prediction import BLANK

    for reading in digits.predict(files, model, out, overwrite=overwrite, boxes=boxes):
        if out is None or reading.row is None:
            print(f"{reading.name}\t{reading.digits or BLANK}\t{reading.confidence:.3f}")


@app.command()
@with_options(OPTIONS)
def compare(
    data: Data,
    out: Annotated[Path, Option(help="The folder for results.csv and costs.png.")],
    vary: Annotated[list[str], Option(help="An option and its values: lr=0.1,2 or hidden=25,100x50. Repeatable.")],
    seeds: Annotated[int, Option(help="Runs of each combination, to show their spread.")] = 1,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train every combination of some settings; print a table and plot the costs."""
    from digitus import digits

    trials = digits.compare(data, out, vary, seeds, overwrite=overwrite, **options)
    rows = [[*trials[0].varied, "accuracy", "over seeds", "cost", "seconds", "scored on"]]
    for x in trials:
        spread = f"{x.lowest:.2%} to {x.highest:.2%}" + (f", {x.diverged} diverged" if x.diverged else "")
        figures = [f"{x.accuracy:.2%}", spread, f"{x.cost:.4f}", f"{x.seconds:.2f}", x.scored_on]
        rows.append([*x.varied.values(), *(figures if x.costs else ["diverged", "", "", "", ""])])
    print_table(rows, without="" if seeds > 1 else "over seeds")


@app.command()
def show(
    out: Annotated[Path, Option(help="The picture to write: .png, .svg or .pdf.")],
    picture: Annotated[Path | None, Argument(help="A picture to read, and to draw the digits' boxes on.")] = None,
    model: Model = None,
    data: Annotated[str | None, Option(help="Labelled data, for the confusion matrix and the mistakes.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a picture's digits, or what a model learned, its confusion matrix and its worst mistakes."""
    from digitus import digits

    digits.show(model, data, picture=picture, out=out, overwrite=overwrite)
    print(f"Drew {out}.")
