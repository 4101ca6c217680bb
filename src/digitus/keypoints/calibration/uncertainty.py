"""How far an adjusted bundle may be from the truth, going by how the recordings that were left out would change it."""

from dataclasses import replace

import numpy as np

from digitus.keypoints.calibration.bundle import FOLDS, LATE, OWN, Bundle, View, by_offsets, by_pose, project
from digitus.keypoints.calibration.search import sample_poses
from digitus.keypoints.geometry.kinematics import transform

SAFETY = 1.5  # for what all corners have in common, which leaving some out cannot show; from simulated rigs


def jackknife(bundle: Bundle, sigmas: np.ndarray | None = None) -> list[np.ndarray]:
    """Return for each view how all unknowns change (2 F, P) without each of its folds, scaled as a jackknife."""
    normal, gradient = bundle.system(sigmas)
    whole, changes = np.linalg.solve(normal, gradient), []
    for equations, columns in zip(bundle.equations, bundle.columns, strict=True):
        steps = []
        for part, pull in zip(np.concatenate(equations.normal), np.concatenate(equations.gradient), strict=True):
            rest, others = normal.copy(), gradient.copy()
            rest[np.ix_(columns, columns)] -= part
            others[columns] -= pull
            steps.append(whole - np.linalg.solve(rest, others))
        changes.append(np.array(steps) * np.sqrt(1 - 1 / FOLDS))
    return changes


def weigh_views(bundle: Bundle) -> None:
    """Scale each view's tracks to what they are worth.

    Tracks of the same moment share the errors of the log, and of the light, so they tell less than their number
    suggests. Their true worth sets how they weigh against the priors and against other cameras.
    """
    for place, (changes, equations, columns) in enumerate(
        zip(jackknife(bundle), bundle.equations, bundle.columns, strict=True)
    ):
        normal, view = equations.normal[0].sum(0), bundle.views[place]
        determined = np.trace(np.linalg.solve(normal + np.diag(bundle.sigmas[columns] ** -2.0), normal))
        excess = np.vecdot(changes[:, columns] @ normal, changes[:, columns]).sum() / max(determined, 1)
        bundle.views[place] = replace(view, redundancy=float(np.clip(view.redundancy * excess, 1, 1000)))
        factor = view.redundancy / bundle.views[place].redundancy
        bundle.equations[place] = equations._replace(
            normal=equations.normal * factor, gradient=equations.gradient * factor
        )


def covariance(bundle: Bundle, sigmas: np.ndarray) -> np.ndarray:
    """Return the covariance of all unknowns under priors of these sigmas.

    Its tracks' part is the mean of the jackknife, which has few folds, and of the normal equations, which are smooth.
    """
    inverted = np.linalg.inv(bundle.system(sigmas)[0])
    of_priors, changes = inverted / sigmas**2 @ inverted, np.vstack(jackknife(bundle, sigmas))
    return np.asarray(of_priors + SAFETY**2 * (inverted - of_priors + changes.T @ changes) / 2)


def projection_sigma(bundle: Bundle, view: View, placement: int, spread: np.ndarray) -> float:
    """Return the RMS sigma of the keypoints' pixels over the tracked motion, for a covariance of the view's columns."""
    bodies, tracks = bundle.bodies, view.tracks[view.placements[view.tracks.recording] == placement][:200]
    if not len(tracks):
        return float("inf")
    poses, frames = sample_poses(bodies, tracks, view.values[LATE], bundle.offsets)
    poses = replace(view, tracks=tracks).seen(poses, frames)
    poses = poses[np.isfinite(poses).all((1, 2, 3))]
    carriers = bodies.carriers[bodies.carriers >= 0]
    seen = transform(poses[:, carriers], bodies.keypoints[bodies.carriers >= 0])  # (T, K, 3)
    pixels, by_point, by_lens = project(view, seen)
    turns, moved_by = by_pose(by_point, seen), bodies.moved_by
    joints = turns @ by_offsets(bodies, poses)[:, None] * (moved_by[carriers] - moved_by[view.carrier])[:, None]
    jacobian = np.zeros((*pixels.shape, len(spread)))
    jacobian[..., :LATE], jacobian[..., OWN + 6 * placement :][..., :6] = by_lens, turns
    jacobian[..., len(spread) - len(bundle.offsets) :] = joints
    variances = np.vecdot(jacobian @ spread, jacobian).sum(-1)
    shown = (seen[..., 2] > 0.01) & ((pixels > 0) & (pixels < view.size)).all(-1)
    return float(np.sqrt(np.median(variances[shown]))) if shown.any() else float("inf")
