"""Using what is known of a camera, or is usual, wherever the tracks do not contradict it.

Most lenses are centred with square pixels, and most joints are zeroed well. Holding such an unknown at its usual value
makes the others more precise, so each is held unless the free adjustment clearly puts it elsewhere.
"""

from dataclasses import replace

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.calibration.bodies import Bodies, Mount
from digitus.keypoints.calibration.bundle import (
    ASPECT,
    CX,
    CY,
    FOCAL,
    K1,
    K2,
    LATE,
    OWN,
    Bundle,
    Prior,
    View,
    difference,
)
from digitus.keypoints.calibration.first_fit import HELD
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import inverse
from digitus.keypoints.io.robot_file import choices

USUAL_SIGMAS = 2.5  # an unknown within this many sigmas of its usual value is held there
USUAL_SHARE = 0.02  # of its wide prior's sigma
CONTRADICTED = 4.5**2  # a squared Mahalanobis distance in six unknowns; chance passes it 3 times in 1,000
GIVEN_POSE = np.repeat([np.radians(0.2), 0.002], 3)  # the sigmas of a good hand-eye calibration
URDF_POSE = np.repeat([np.radians(1.0), 0.012], 3)  # of a camera's link, which is seldom at its lens


def at_size(name: str, camera: Camera, size: tuple[int, int]) -> Camera:
    """Return a given camera for frames that were scaled to this size. A size of (0, 0) was not stated."""
    if camera.size in (size, (0, 0)):
        return replace(camera, size=size)
    scale = np.divide(size, camera.size)
    if abs(scale[0] / scale[1] - 1) > 0.01:
        raise InputError(
            f"Camera {name!r} is given for frames of {camera.size[0]}×{camera.size[1]}, and its frames are "
            f"{size[0]}×{size[1]}, which may be cropped or stretched. Give it for that size, or leave it out."
        )
    resize = np.array([[scale[0], 0, (scale[0] - 1) / 2], [0, scale[1], (scale[1] - 1) / 2], [0, 0, 1]])
    return replace(camera, size=size, intrinsics=resize @ camera.intrinsics)


def on_body(name: str, camera: Camera, bodies: Bodies) -> Camera:
    """Return a given camera from the frame of the body that carries it, whichever of its links it was given in."""
    if camera.link is None:
        return camera
    frames = [*bodies.links, *(Mount(link, body, np.eye(4)) for body, link in enumerate(bodies.names))]
    if (frame := next((each for each in frames if each.link == camera.link), None)) is None:
        names = choices(camera.link, dict.fromkeys(each.link for each in frames))
        raise InputError(f"Camera {name!r} is given on {camera.link!r}, whose pose the log does not give. {names}")
    return replace(camera.at(camera.pose @ inverse(frame.pose)), link=bodies.names[frame.body] if frame.body else None)


def use_given(bundle: Bundle, place: int, given: Camera | None, spread: np.ndarray) -> str:
    """Tighten a view's priors about a given camera, or else the URDF's, and return how the tracks contradict them."""
    view, bodies, complaints = bundle.views[place], bundle.bodies, []
    if given is not None:
        allowed = np.array([0.005, 0.002, 0.003 * max(view.size), 0.003 * max(view.size), 0.02, 0.02])
        if given.mirrored != view.mirrored:
            complaints.append(f"its pictures are {'' if view.mirrored else 'not '}mirrored")
        elif _distance(view.departure[:LATE], spread[:LATE, :LATE], allowed) > CONTRADICTED:
            complaints.append(_lens_complaint(view, np.sqrt(spread.diagonal()[:LATE] + allowed**2)))
        else:
            view = replace(view, prior=Prior(view.prior.mean, np.r_[np.full(LATE, HELD), view.prior.sigma[LATE]]))
    if given is not None and given.has_pose:
        link = bodies.names[view.carrier] if view.carrier else None
        if given.link != link:
            complaints.append(f"it rides on {link}" if link else "it is fixed")
        elif (tightened := _use_pose(view, [given.pose], GIVEN_POSE, spread)) is not None:
            view = tightened
        else:
            apart = min(difference(view.poses, given.pose), key=np.linalg.norm)
            turn, shift = np.degrees(np.linalg.norm(apart[:3])), 1000 * np.linalg.norm(apart[3:])
            complaints.append(f"it is {shift:,.0f} mm and {turn:.1f}° from the given pose")
    else:
        mounts = [inverse(mount.pose) for mount in bodies.mounts if mount.body == view.carrier]
        view = _use_pose(view, mounts, URDF_POSE, spread) or view
    bundle.views[place] = view
    return ", and ".join(complaints)


def hold_usual(bundle: Bundle, spread: np.ndarray) -> None:
    usual = np.abs(bundle.departure) < USUAL_SIGMAS * np.sqrt(spread.diagonal())
    shares = np.where(usual, USUAL_SHARE, 1)
    for place, (view, columns) in enumerate(zip(bundle.views, bundle.columns, strict=True)):
        own = shares[columns[:OWN]]
        own[[FOCAL, LATE]] = 1
        own[[CX, CY]] = own[[CX, CY]].max()
        own[[K1, K2]] = own[[K1, K2]].max()
        bundle.views[place] = replace(view, prior=Prior(view.prior.mean, np.maximum(view.prior.sigma * own, HELD)))
    bundle.offset_sigmas = bundle.offset_sigmas * shares[len(shares) - len(bundle.offsets) :]


def _distance(apart: np.ndarray, spread: np.ndarray, allowed: np.ndarray) -> float:
    return float(apart @ np.linalg.solve(spread + np.diag(allowed**2), apart))


def _use_pose(view: View, poses: list[np.ndarray], sigmas: np.ndarray, spread: np.ndarray) -> View | None:
    """Return the view with the first of its placements that agrees with one of the poses drawn towards it."""
    for pose in poses:
        for placement, apart in enumerate(difference(view.poses, pose)):
            block = slice(OWN + 6 * placement, OWN + 6 * placement + 6)
            if _distance(apart, spread[block, block], sigmas) < CONTRADICTED:
                prior = Prior(view.pose_prior.mean.copy(), view.pose_prior.sigma.copy())
                prior.mean[placement], prior.sigma[placement] = pose, sigmas
                return replace(view, pose_prior=prior)
    return None


def _lens_complaint(view: View, sigmas: np.ndarray) -> str:
    worst = int(np.argmax(np.abs(view.departure[:LATE]) / sigmas))
    found, given = view.values[worst], view.prior.mean[worst]
    if worst in (FOCAL, ASPECT):
        found, given = np.exp(found), np.exp(given)
    return f"its {('focal length', 'fy / fx', 'cx', 'cy', 'k1', 'k2')[worst]} is {found:.4g}, not {given:.4g}"
