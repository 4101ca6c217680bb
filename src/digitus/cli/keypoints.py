"""The commands for 3D keypoints."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import digitus
from digitus.cli.calibrate import calibrate
from digitus.cli.check import check
from digitus.cli.console import is_first_process, print_table
from digitus.cli.options import CamerasFile, Data, Device, Overwrite, RobotFile, with_options
from digitus.cli.robot import robot
from digitus.cli.settings import OPTIONS

if TYPE_CHECKING:
    from digitus.keypoints.geometry.metrics import Score
    from digitus.keypoints.runs.folder import Run

app = typer.Typer()

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `digitus train` wrote.")]


def described(score: Score) -> str:
    return (
        f"RMSE {score.rmse_mm:.3f} mm on {score.samples} samples "
        f"(distance: mean {score.mean_mm:.3f}, median {score.median_mm:.3f}, 95th percentile {score.p95_mm:.3f} mm)"
    )


def print_report(run: Run) -> None:
    from digitus.keypoints.runs.folder import REPORT

    if (run.folder / REPORT).exists():
        print(f"Report: {run.folder / REPORT}")


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="The folder to write. [default: digitus-demo]")] = None,
    minutes: Annotated[float, Option(help="Time for training.")] = 1.0,
    device: Device = "auto",
) -> None:
    """Draw a small simulated rig, calibrate it, train on it and show the result."""
    result = digitus.demo(out, minutes, device)
    for name, pixels in result.camera_errors_px.items():
        print(f"Calibrated {name!r} with no board: the labels fall {pixels:.2f} pixels from their true places.")
    print(f"Held out: {described(result.held_out)}\nTest set: {described(result.test)}")
    print(f"Data: {result.data}\nRun: {result.run.folder}\nPicture: {result.picture}")
    print_report(result.run)


app.command()(robot)
app.command()(check)
app.command()(calibrate)


@app.command()
@with_options(OPTIONS)
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    robot: RobotFile = None,
    cameras: CamerasFile = None,
    init: Annotated[Path | None, Option(metavar="RUN", help="Carry this run's model over to the new data.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    **options: Any,
) -> None:
    """Find the cameras and train a model."""
    started = time.monotonic()  # before torch is imported
    from digitus.keypoints.geometry.metrics import best_check

    options |= {"robot": robot, "cameras": cameras, "init": init, "resume": resume, "overwrite": overwrite}
    run = digitus.train(data, out, started=started, **options)
    if not is_first_process():
        return
    if run.held_out:
        best = best_check(run.history())
        print(f"Held out: {described(run.held_out)}")
        if run.error_unknown:
            print(run.error_unknown)
        epoch, rmse_mm = round(best["epoch"], 1), best["held_out_rmse_mm"]
        print(f"Best epoch: {epoch:g}, with {rmse_mm:.3f} mm. The saved model is the last.")
    print(f"Run: {run.folder}")
    print_report(run)


@app.command()
@with_options(OPTIONS)
def compare(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the runs, results.csv and curves.png.")],
    vary: Annotated[list[str] | None, Option(help="An option and its values: lr=0.01,0.001. Repeatable.")] = None,
    robot: RobotFile = None,
    seeds: Annotated[int, Option(help="Runs of each combination, to show their spread.")] = 1,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train every combination of some settings, and rank them."""
    trials = digitus.compare(data, out, vary or (), robot=robot, seeds=seeds, overwrite=overwrite, **options)
    rows = [[*trials[0].varied, "RMSE (mm)", "over seeds", "best epoch", "epochs", "seconds"]]
    for x in trials:
        spread = f"{x.lowest_mm:.3f} to {x.highest_mm:.3f}" + (f", {x.diverged} diverged" if x.diverged else "")
        figures = [f"{x.rmse_mm:.3f}", spread, f"{x.best_epoch:.0f}", f"{x.epochs_run:.1f}", f"{x.seconds:.0f}"]
        rows.append([*map(str, x.varied.values()), *(figures if x.histories else ["diverged", "", "", "", ""])])
    print_table(rows, without="" if seeds > 1 else "over seeds")


@app.command()
def predict(
    run: RunFolder,
    data: Data,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    robot: RobotFile = None,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Add each sigma, ok, and the faults.")] = False,
    smooth: Annotated[bool, Option("--smooth", help="Filter each recording over time, in both directions.")] = False,
    overlay: Annotated[
        Path | None, Option(help="Show the points on the frames: a .mp4, a .rrd or a new folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the keypoints of every sample."""
    seen = digitus.predict(run, data, out, uncertainty, overlay, overwrite, robot, smooth)
    print(f"Wrote {len(seen.points)} rows to {out}")
    if overlay:
        print(f"Overlay: {overlay}")


@app.command()
def track(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx file, or a run folder.")],
    camera: Annotated[
        list[str] | None, Option(metavar="NAME=SOURCE", help="A device's number, a video or a stream. Repeatable.")
    ] = None,
    replay: Annotated[Path | None, Option(metavar="DATA", help="Play recorded data instead.")] = None,
    max_sigma_mm: Annotated[float | None, Option(help="The most sigma that is ok. [default: the run's own]")] = None,
    threads: Annotated[int, Option(help="For the model.")] = 1,
) -> None:
    """Follow the keypoints live, and print a line of JSON for each sample."""
    with suppress(KeyboardInterrupt):
        for seen in digitus.track(model, camera or (), replay, max_sigma_mm, threads):
            print(json.dumps(seen.to_json()), flush=True)


@app.command()
def cameras(
    run: RunFolder, out: Annotated[Path, Option(help="The YAML file to write.")], overwrite: Overwrite = False
) -> None:
    """Save the cameras that a run found, for OpenCV."""
    print(f"Wrote {len(digitus.cameras(run, out, overwrite))} cameras to {out}")


@app.command()
def evaluate(
    run: RunFolder,
    data: Data,
    robot: RobotFile = None,
    labels: Annotated[Path | None, Option(help="Labels in the format of predictions, joined on the id.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a model's error."""
    result = digitus.evaluate(run, data, labels, robot)
    prefix = "Held out: " if result.scored == "held-out" else ""
    print(json.dumps(asdict(result)) if as_json else prefix + described(result))


@app.command()
def export(
    run: RunFolder, out: Annotated[Path, Option(help="The .onnx file to write.")], overwrite: Overwrite = False
) -> None:
    """Write one ONNX file, from raw frames to points, that needs only onnxruntime."""
    from digitus.keypoints.inference.export import ExportError

    try:
        done = digitus.export(run, out, overwrite)
    except ExportError as error:
        raise SystemExit(f"Error: {error}") from None
    print(f"Wrote {out}, which takes {', '.join(done.inputs)}. It is within {done.difference_mm:.4f} mm of the run.")
