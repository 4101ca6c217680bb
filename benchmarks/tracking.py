"""Measure what the tracker and `predict --smooth` gain over single frames, on test recordings with exact labels.

    python benchmarks/tracking.py RUN DATA

The true velocity is the central difference of the labels. The lag is the delay that best explains the errors.
A point is wrong if it is ok, and further off than both 5 mm and five sigma. The model sees each frame twice: alone,
and aimed by the tracker, whose measurements are also those that are smoothed.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from sets import confidently_wrong, rms, test_part

import digitus
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.inference.batch import apply
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.tracking.recordings import both_ways, followed, takes_and_times


def main(run: Path, data: Path) -> None:
    logging.getLogger("digitus").setLevel(logging.ERROR)
    opened, (dataset, labels) = digitus.load(run).run, test_part(data)
    (takes, times), millimetres = takes_and_times(dataset), MILLIMETRES[opened.label_unit]
    single, tracker = apply(opened, dataset)[0], digitus.Tracker(opened)
    _, tracked, measured = zip(*sorted(followed(tracker, dataset, takes, times), key=lambda step: step[0]), strict=True)
    smoothed = both_ways(Measurement.stack(measured), takes, times, tracker.about)
    live = {name: np.array([getattr(one, name) for one in tracked]) for name in ("points", "sigma", "ok", "velocity")}
    truth, differences = np.full((2, *labels.shape), np.nan)
    for rows in takes:
        truth[rows[1:]] = np.gradient(labels[rows], times[rows], axis=0)[1:]
        differences[rows[1:]] = np.diff(single.points[rows], axis=0) / np.diff(times[rows])[:, None, None]
    methods = {"Single frames": vars(single) | {"velocity": differences}, "Tracker": live, "Smoothed": vars(smoothed)}
    print(
        "| Method | RMSE (mm) | Median distance | Velocity's RMSE (mm/s) | Lag (ms) | Within two sigma | ok | Wrong |"
    )
    for name, seen in methods.items():
        error = seen["points"] - labels
        lag, distance = -np.nansum(error * truth) / np.nansum(truth**2), np.linalg.norm(error, axis=-1)
        wrong = confidently_wrong(seen["ok"], error * millimetres, seen["sigma"] * millimetres)
        print(
            f"| {name} | {rms(error) * millimetres:.2f} | {np.nanmedian(distance) * millimetres:.2f} "
            f"| {rms(seen['velocity'] - truth) * millimetres:.1f} | {1000 * lag:.1f} "
            f"| {np.mean(abs(error) < 2 * seen['sigma']):.1%} | {seen['ok'].mean():.1%} | {wrong.mean():.2%} |"
        )
    if smoothed.posture and dataset.angles is not None:
        errors = np.degrees(np.abs(smoothed.posture.angles - dataset.angles))
        for joint, error, sigma in zip(
            opened.robot.joints, errors.T, np.degrees(smoothed.posture.sigma).T, strict=True
        ):
            print(f"{joint}: a median error of {np.nanmedian(error):.1f}°, with a sigma of {np.nanmedian(sigma):.1f}°")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    main(**vars(parser.parse_args()))
