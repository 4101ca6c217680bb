"""One camera by itself: from the search's guesses to the view that explains its tracks best, in all its placements."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from digitus.keypoints.calibration.bodies import Bodies
from digitus.keypoints.calibration.bundle import FOCAL, LATE, OWN, Bundle, Equations, Prior, View, difference, explained
from digitus.keypoints.calibration.corners import Footage
from digitus.keypoints.calibration.placements import Placements, turn_between
from digitus.keypoints.calibration.search import USUAL_FOCAL, Guess, Search, guess_delay
from digitus.keypoints.calibration.trust import FOUND_SHARE
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import inverse

LEAST_TRACKS = 30
TRIAL_TRACKS = 350
CLOSE_COST = 0.3  # a guess that the search puts this near its best is tried too
CONVINCING_SHARE = 0.6  # of the tracks; once a camera explains that many, no other kind is searched for
CLEAR_WIN = 0.1  # in the mean logarithm of the tracks' errors
HELD = 1e-6  # the sigma of a prior that holds an unknown
FREE_POSE = np.r_[[1.0] * 3, [1.0] * 3]  # radians, and lengths of the robot
REAIMED = np.r_[[0.1] * 3, [0.05] * 3]  # what is expected of a camera that was moved, after its background's turn


class Trial(NamedTuple):
    view: View
    equations: Equations

    @property
    def errors(self) -> np.ndarray:
        """Each track's error, in which a point far from its body counts as a bad fit."""
        return np.asarray(np.sqrt(self.equations.squares) * (1 + self.equations.strays / 12))

    @property
    def costs(self) -> np.ndarray:
        return np.asarray(np.log(np.clip(self.errors, 0.03, 0.05 * self.view.tracks.travel)))

    @property
    def cost(self) -> float:
        return float(self.costs.mean()) + CLEAR_WIN * self.view.mirrored


class FirstFit(NamedTuple):
    view: View
    rivals: list[View]  # other cameras that explain the tracks about as well


def lens_prior(size: tuple[int, int], given: Camera | None, late_s: float) -> Prior:
    """What is expected of any camera. It is wide even about a given lens, so that the tracks can contradict that."""
    mean = np.array([np.log(USUAL_FOCAL * max(size)), 0, (size[0] - 1) / 2, (size[1] - 1) / 2, 0, 0, late_s])
    if given is not None:
        fx, fy = np.abs(given.intrinsics.diagonal()[:2])
        mean[:LATE] = np.log(fx), np.log(fy / fx), *given.intrinsics[:2, 2], *given.distortion[:2]
    return Prior(mean, np.array([0.5, 0.05, 0.02 * max(size), 0.02 * max(size), 0.2, 0.1, 0.3]))


def first_fit(
    bodies: Bodies,
    footage: Footage,
    placements: Placements | None,
    recordings: int,
    given: Camera | None,
    fixed_only: bool,
) -> FirstFit | None:
    if len(footage.tracks) < LEAST_TRACKS or (fixed_only and placements is None):
        return None
    late_s, of = guess_delay(bodies, footage), np.zeros(recordings, int) if placements is None else placements.of
    counts = np.bincount(of[footage.tracks.recording], minlength=of.max() + 1)
    order = np.argsort(-counts, kind="stable")
    enough = order[: 1 + np.searchsorted(np.cumsum(counts[order]), min(TRIAL_TRACKS // 2, len(footage.tracks)))]
    some = footage._replace(tracks=footage.tracks[np.isin(of[footage.tracks.recording], enough)])
    focal = USUAL_FOCAL * max(footage.size) if given is None else abs(given.intrinsics[0, 0])
    known = [Guess(mount.body, inverse(mount.pose), focal) for mount in bodies.mounts]
    if given is not None and given.has_pose:
        known.append(Guess(bodies.names.index(given.link) if given.link else 0, given.pose, focal, given.mirrored))

    def start(guess: Guess) -> View:
        prior = lens_prior(footage.size, given, late_s)
        values = np.where(np.arange(OWN) == FOCAL, np.log(guess.focal), prior.mean)
        poses = Prior(guess.pose[None], (FREE_POSE * np.repeat([1, bodies.length], 3))[None])
        view = View(
            some.tracks[:TRIAL_TRACKS],
            footage.size,
            footage.frame_s,
            guess.carrier,
            guess.mirrored,
            values,
            guess.pose[None],
            0 * of,
            np.tile(np.eye(4), (recordings, 1, 1)),
            prior,
            poses,
        )
        return replace(
            view,
            noise=max(footage.size) / 400,
            redundancy=10.0,
            higher_terms=np.zeros(3) if given is None else given.distortion[2:],
        )

    def known_views() -> list[View]:
        glances = sorted((polish(bodies, start(guess), 1) for guess in known), key=lambda trial: trial.cost)
        return [trial.view for trial in glances[:2]]

    def searched_views(*kinds: bool) -> list[View]:
        guesses = [guess for riding in kinds for guess in Search(bodies, some, late_s, focal, riding).run()]
        guesses.sort(key=lambda guess: guess.cost)
        return [start(guess) for guess in guesses[:3] if guess.cost < guesses[0].cost + CLOSE_COST]

    # The likeliest come first. A still background speaks for a fixed camera, and a moving one for neither kind.
    searches = [(False, True)] if placements is None else [(False,)] if fixed_only else [(False,), (True,)]
    trials: list[Trial] = []
    for kinds in (None, *searches):
        views = known_views() if kinds is None else searched_views(*kinds)
        trials = sorted([*trials, *(polish(bodies, view, 10) for view in views)], key=lambda trial: trial.cost)
        if trials and explained(*trials[0]).mean() > CONVINCING_SHARE:
            break
    best, *others = trials
    if explained(*best).mean() < FOUND_SHARE:
        return None
    rivals = [
        trial.view for trial in others if trial.cost < best.cost + CLEAR_WIN / 2 and _differ(trial.view, best.view)
    ]
    view = replace(best.view, tracks=footage.tracks)
    return FirstFit(view if placements is None or view.carrier else place(bodies, view, placements, order), rivals)


def _differ(one: View, other: View) -> bool:
    turn = np.linalg.norm(difference(one.poses[0], other.poses[0])[:3])
    return one.carrier != other.carrier or one.mirrored != other.mirrored or turn > np.radians(15)


def polish(bodies: Bodies, view: View, steps: int) -> Trial:
    """Adjust one view, with the joints as they are logged."""
    bundle = Bundle(bodies, [view], np.zeros(len(bodies.inner)), np.full(len(bodies.inner), HELD))
    bundle.adjust(steps)
    return Trial(bundle.views[0], bundle.equations[0])


def place(bodies: Bodies, view: View, placements: Placements, order: np.ndarray) -> View:
    """Give the view a pose for each placement where the robot has moved in the picture, as well as the background."""
    shown = np.bincount(placements.shown[view.tracks.recording], minlength=len(placements.backgrounds))
    main, poses, of, creep = view.poses[0], [view.poses[0]], np.zeros_like(placements.of), view.creep.copy()
    held, first = replace(view, prior=Prior(view.values, np.full(OWN, HELD))), None
    for placement in order:
        members = np.flatnonzero(placements.groups == placement)
        reference = placements.backgrounds[members[shown[members].argmax()]]
        if first is None:
            first = reference
        else:
            turn, turned = turn_between(first, reference, view.camera(), near=False), main.copy()
            turned[:3] = main[:3] if turn is None else turn @ main[:3]
            tracks = view.tracks[placements.of[view.tracks.recording] == placement][:TRIAL_TRACKS]
            pose = _moved(bodies, replace(held, tracks=tracks), turned) if len(tracks) >= LEAST_TRACKS else turned
            if pose is None:
                continue
            of[placements.of == placement] = len(poses)
            poses.append(pose)
        for member in members:
            if (turn := turn_between(reference, placements.backgrounds[member], view.camera(), near=True)) is not None:
                creep[placements.shown == member, :3, :3] = turn
    sigmas = np.vstack([view.pose_prior.sigma, np.tile(REAIMED, (len(poses) - 1, 1))])
    return replace(view, poses=np.array(poses), placements=of, creep=creep, pose_prior=Prior(np.array(poses), sigmas))


def _moved(bodies: Bodies, view: View, turned: np.ndarray) -> np.ndarray | None:
    """Return the pose that the view's tracks call for, or None if its own is as good."""

    def trial(pose: np.ndarray, steps: int) -> Trial:
        return polish(bodies, replace(view, poses=pose[None], pose_prior=Prior(pose[None], REAIMED[None])), steps)

    stayed, followed, free = trial(view.poses[0], 1), trial(turned, 1), trial(turned, 6)
    gains = stayed.costs - free.costs
    clearly = gains.mean() > 4 * gains.std() / np.sqrt(len(gains))
    return free.view.poses[0] if clearly or followed.cost < stayed.cost else None
