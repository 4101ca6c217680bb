"""A base and keypoints for a robot of which some joints are logged."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.kinematics import Joint, path_between
from digitus.keypoints.io.capture import SENSOR
from digitus.keypoints.io.robot_file import KeypointEntry
from digitus.keypoints.io.urdf import Urdf

TOOL = re.compile(r"(?i)tip|tcp|tool|gripper_frame|flange|(?<![a-z])(ee|eef)(?![a-z])")


def parse_tip(text: str) -> tuple[str, KeypointEntry]:
    name, _, place = text.rpartition("=")
    link, _, offset = place.partition("@")
    try:
        return name or link, KeypointEntry.model_validate({"link": link, "at": (offset or "0,0,0").split(",")})
    except ValueError:
        raise InputError(f"--tip {text} is not NAME=LINK or NAME=LINK@X,Y,Z, with an offset in metres.") from None


def unknown_joints(urdf: Urdf, logged: Collection[str]) -> set[Joint]:
    return {joint for name, joint in urdf.joints.items() if name in urdf.loose or joint.driver not in (None, *logged)}


def propose_base(urdf: Urdf, logged: Collection[str]) -> str:
    """Return the link nearest to the root from which the log reaches most of its joints."""
    tree, unknown, tops = list(urdf.joints.values()), unknown_joints(urdf, logged), Counter[str]()
    for name in logged:
        chain = path_between(tree, urdf.links[0], urdf.joints[name].parent)
        tops[next((joint.child for joint in reversed(chain) if joint in unknown), urdf.links[0])] += 1
    return tops.most_common(1)[0][0]


def propose_tips(urdf: Urdf, logged: Collection[str], base: str) -> dict[str, KeypointEntry]:
    """Return the far end of each limb, and each link that is named as a tool."""
    tree, unknown = list(urdf.joints.values()), unknown_joints(urdf, logged)
    bodies: dict[Joint, dict[str, float]] = {}  # by the last joint that moves them: links, and how far out they are
    inner: set[Joint] = set()
    for link in urdf.links:
        chain = path_between(tree, base, link)
        moving = [joint for joint in chain if joint.driver]
        if moving and not unknown.intersection(chain) and not any(SENSOR.search(joint.child) for joint in chain):
            pose = np.eye(4)
            for joint in chain[chain.index(moving[-1]) + 1 :]:
                pose = pose @ joint.origin
            bodies.setdefault(moving[-1], {})[link] = float(np.linalg.norm(pose[:3, 3]))
            inner.update(moving[:-1])
    tips = {}
    for joint, links in bodies.items():
        link = max(links, key=lambda link: (bool(TOOL.search(link)), links[link]))
        if joint not in inner or TOOL.search(link):
            at_joint = not links[link] and not TOOL.search(link)  # then its end is twice as far out as its centre
            x, y, z = (round(2 * value * at_joint, 4) + 0.0 for value in urdf.centres.get(link, (0, 0, 0)))
            name = link.removesuffix("_link")
            tips[link if name in urdf.links else name] = KeypointEntry(link=link, at=(x, y, z))
    return tips
