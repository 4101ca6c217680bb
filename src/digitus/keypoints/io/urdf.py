"""The joints of a URDF. Meshes are not read."""

import math
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from digitus.errors import InputError
from digitus.keypoints.geometry.kinematics import Joint, Vector

MAX_BYTES = 1 << 24
MAX_JOINTS = 2048


@dataclass(frozen=True)
class Urdf:
    source: str
    joints: dict[str, Joint]  # by name, each after the joint that carries its parent
    limits: dict[str, tuple[float, float] | None]  # of those that move and mimic no other
    loose: dict[str, str]  # the types of those with several degrees of freedom, which one number cannot drive
    centres: dict[str, Vector]  # of each link's mass, in its own frame

    @property
    def links(self) -> list[str]:
        tree = list(self.joints.values())
        return [tree[0].parent, *(joint.child for joint in tree)]


def parse_urdf(content: bytes, source: object) -> Urdf:
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is past the limit of {MAX_BYTES >> 20} MB for a URDF. Give the robot's own file.")
    try:
        return parse(content, str(source))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        cure = "Expand it with xacro first." if b"xacro:" in content or b"${" in content else "Mend it."
        raise InputError(f"{source} cannot be read as a URDF: {error}. {cure}") from None


def parse(content: bytes, source: str) -> Urdf:
    root = ElementTree.fromstring(content.lstrip())
    if any("xacro" in element.tag for element in root.iter()):
        raise ValueError("it has macros")
    elements = {attribute(element, "name"): element for element in root.findall("joint")}
    if root.tag != "robot" or not 0 < len(elements) == len(root.findall("joint")) <= MAX_JOINTS:
        raise ValueError(f"it needs a <robot> with 1 to {MAX_JOINTS:,} joints, each with a name of its own")
    joints, limits, loose = {}, {}, dict[str, str]()
    for name, element in elements.items():
        kind, (driver, multiplier, offset) = attribute(element, "type"), drive(name, elements)
        parent, child = (attribute(element.find(end), "link", f"the {end} of {name!r}") for end in ("parent", "child"))
        place = parent, child, vector(element.find("origin"), "xyz"), vector(element.find("origin"), "rpy")
        if kind not in ("revolute", "continuous", "prismatic"):
            joints[name] = Joint(*place)
            loose |= {} if kind == "fixed" else {name: kind}
            continue
        x, y, z = vector(element.find("axis"), "xyz", "1 0 0")
        if not (length := math.hypot(x, y, z)):
            raise ValueError(f"the axis of {name!r} has no length")
        motion: Literal["revolute", "prismatic"] = "prismatic" if kind == "prismatic" else "revolute"
        joints[name] = Joint(*place, motion, (x / length, y / length, z / length), driver, multiplier, offset)
        if driver == name:
            limit = element.find("limit")
            lower, upper = (0.0 if limit is None else float(limit.get(end, 0)) for end in ("lower", "upper"))
            limits[name] = (lower, upper) if kind != "continuous" and lower < upper else None
    if strays := {joint.driver for joint in joints.values() if joint.driver} - set(limits):
        raise ValueError(f"{min(strays)!r} is mimicked, but does not move")
    centres = {link.get("name", ""): vector(link.find("inertial/origin"), "xyz") for link in root.findall("link")}
    joints = from_the_root(joints)
    return Urdf(source, joints, {name: limits[name] for name in joints if name in limits}, loose, centres)


def drive(name: str, elements: dict[str, ElementTree.Element]) -> tuple[str, float, float]:
    """Follow a joint's mimics to the joint that drives it, and return that with the multiplier and the offset."""
    multiplier, offset = 1.0, 0.0
    for _ in elements:
        if (mimic := elements[name].find("mimic")) is None or elements[name].get("type") == "fixed":
            return name, multiplier, offset
        offset += multiplier * float(mimic.get("offset", 0))
        multiplier *= float(mimic.get("multiplier", 1))
        if (name := attribute(mimic, "joint")) not in elements:
            raise ValueError(f"{name!r} is mimicked, but is no joint")
    raise ValueError(f"{name!r} mimics itself")


def from_the_root(joints: dict[str, Joint]) -> dict[str, Joint]:
    children = {joint.child for joint in joints.values()}
    links = list({joint.parent for joint in joints.values()} - children)
    if len(links) != 1 or len(children) < len(joints):
        raise ValueError("its links do not form one tree")
    ordered: dict[str, Joint] = {}
    for link in links:  # which grows
        below = {name: joint for name, joint in joints.items() if joint.parent == link}
        ordered |= below
        links += [joint.child for joint in below.values()]
    if len(ordered) < len(joints):
        raise ValueError("its links do not form one tree")
    return ordered


def attribute(element: ElementTree.Element | None, name: str, owner: str = "a joint") -> str:
    if element is None or not (value := element.get(name)):
        raise ValueError(f"{owner} has no {name}")
    return value


def vector(element: ElementTree.Element | None, name: str, default: str = "0 0 0") -> Vector:
    text = default if element is None else element.get(name, default)
    numbers = [float(word) for word in text.split()]
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name}={text!r} is not three numbers")
    return numbers[0], numbers[1], numbers[2]
