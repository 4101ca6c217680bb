"""`robot.toml`, which says how a log of joints becomes labels."""

import difflib
import math
import re
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from digitus.errors import InputError, reading
from digitus.files import read_text
from digitus.keypoints.geometry.kinematics import Encoder, Keypoint, Robot, path_between
from digitus.keypoints.io.urdf import MAX_BYTES, Urdf, parse_urdf

NAME = "robot.toml"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class KeypointEntry(Section):
    link: str
    at: tuple[float, float, float] = (0, 0, 0)


class JointEntry(Section):
    source: str | None = Field(None, alias="from")
    scale: float = 1
    offset: float = 0


class RobotFile(Section):
    urdf: str | None = None  # None takes the one that a bag carries
    base: str | None = None
    angles: Literal["radians", "degrees"] = "radians"
    keypoints: dict[str, KeypointEntry] = Field(min_length=1)
    joints: dict[str, JointEntry] = {}


def read_robot(path: Path, logged: Collection[str], carried: bytes | None = None) -> Robot:
    """Return the robot that a file describes, for a log with these names, which may have `carried` a URDF."""
    with reading(path, "a robot file"):
        require_small(path)
        try:
            content = RobotFile.model_validate(tomllib.loads(read_text(path)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not TOML: {error}. Mend that line.") from None
        except ValidationError as error:
            first = error.errors()[0]
            cause = "There is no such key" if first["type"] == "extra_forbidden" else first["msg"]
            key = ".".join(map(str, first["loc"]))
            raise InputError(f"{path}, {key}: {cause}. docs/robot-toml.md lists the keys.") from None
    if content.urdf is not None:
        urdf = read_urdf(path.parent / content.urdf.replace("\\", "/"))
    elif carried is not None:
        urdf = parse_urdf(carried, "The bag's /robot_description")
    else:
        raise InputError(f'{path} names no URDF. Add a line such as urdf = "robot.urdf".')
    return assemble(content, urdf, logged, path)


def read_urdf(path: Path) -> Urdf:
    with reading(path, "a URDF"):
        require_small(path)
        return parse_urdf(path.read_bytes(), path)


def require_small(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES or not path.is_file():
        raise InputError(
            f"{path} is not a file of under {MAX_BYTES >> 20} MB, so it describes no robot. Check the path."
        )


def assemble(content: RobotFile, urdf: Urdf, logged: Collection[str], source: object) -> Robot:
    """Keep the joints that the keypoints need, and all the links whose poses the log also gives."""
    tree, base = list(urdf.joints.values()), content.base or urdf.links[0]
    keypoints = tuple(Keypoint(name, entry.link, entry.at) for name, entry in content.keypoints.items())
    for link in (base, *(point.link for point in keypoints)):
        if link not in urdf.links:
            raise InputError(f"{source}: {urdf.source} has no link {link!r}. {choices(link, urdf.links)}")
    for name in content.joints.keys() - urdf.limits.keys():
        raise InputError(f"{source}: {urdf.source} has no driven joint {name!r}. {choices(name, urdf.limits)}")
    needed = {joint for point in keypoints for joint in path_between(tree, base, point.link)}
    for name, kind in urdf.loose.items():
        if urdf.joints[name] in needed:
            raise InputError(f"{source}: joint {name!r} is {kind}. Give a base on the keypoints' side of it.")
    if not (drivers := {joint.driver for joint in needed if joint.driver}):
        raise InputError(f"{source}: no joint moves a keypoint against {base!r}. Check base, and the keypoints' links.")
    encoders = {}
    for name in urdf.limits:
        entry = content.joints.get(name, JointEntry.model_validate({}))
        unit = math.pi / 180 if content.angles == "degrees" and urdf.joints[name].kind == "revolute" else 1
        if name in drivers or find_channel(entry.source or name, logged):
            encoders[name] = Encoder(entry.source or name, unit * entry.scale, unit * entry.offset)
    unknown = {
        joint for name, joint in urdf.joints.items() if name in urdf.loose or joint.driver not in (None, *encoders)
    }
    known = tuple(
        joint
        for joint in tree
        if not any(unknown.intersection(path_between(tree, base, end)) for end in (joint.parent, joint.child))
    )
    joints = tuple(name for name in encoders if any(joint.driver == name for joint in known))
    limits = tuple(urdf.limits[name] for name in joints)
    return Robot(known, base, joints, limits, keypoints, tuple(encoders[name] for name in joints))


def find_channel(name: str, logged: Collection[str]) -> str | None:
    """Return a joint's name as the log spells it: in any letter case, and perhaps with LeRobot's `.pos`."""
    if name in logged:
        return name
    return next((one for one in logged if without_suffix(one) == without_suffix(name)), None)


def without_suffix(name: str) -> str:
    return re.sub(r"[./](pos|position|q)$", "", name.casefold())


def choices(name: str, known: Iterable[str]) -> str:
    known = list(known)
    if close := difflib.get_close_matches(name, known, 3):
        return f"The nearest names are {', '.join(close)}."
    return f"It has {', '.join(known[:12])}{', …' if len(known) > 12 else '.'}"
