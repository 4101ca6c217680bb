"""Whether a log fits the URDF's limits in the stated unit. One that does not gives labels that are quietly wrong."""

import math

import numpy as np

from digitus.keypoints.geometry.kinematics import Robot

DEGREE = math.pi / 180
SLACK = 0.15  # of a joint's range: real joints, grippers above all, pass their URDF's limits by some degrees
OUTLIERS = 0.02  # the share of readings that may be glitches
SERVO_STEP = 360 / 4095  # degrees, of the servos in LeRobot's arms
RANGE_CURE = (
    "LeRobot logs each joint from -100 to 100 over its calibrated range, unless it was told to use degrees. Run "
    "`digitus robot` with --calibration and the arm's file, from ~/.cache/huggingface/lerobot/calibration/robots."
)


def misfit(robot: Robot, angles: np.ndarray, names: list[str]) -> str | None:
    """Say why angles (T, J), from the channels with these names, cannot be this robot's. None if they can."""
    turning = {joint.driver for joint in robot.tree if joint.kind == "revolute"}
    readings = {place: column[np.isfinite(column)] for place, column in enumerate(angles.T)}
    readings = {place: column for place, column in readings.items() if len(column)}
    turns = [place for place in readings if robot.joints[place] in turning]
    degrees = {  # the numbers in the log, of the joints for which it is said to hold degrees
        place: (readings[place] - encoder.offset) / encoder.scale
        for place in turns
        if math.isclose(abs((encoder := robot.encoders[place]).scale), DEGREE)
    }
    servos = [place for place in degrees if names[place].endswith(".pos")]
    arm = [degrees[place] for place in servos if not is_gripper(names[place])]  # a gripper is never in degrees
    steps = np.array([step for column in arm if (step := step_of(column))])
    in_range = is_in_percent({names[place]: degrees[place] for place in servos})

    for place, column in readings.items():
        if (limits := robot.limits[place]) is None:
            continue
        beyond = past(column, limits, place in turns)
        slack = max(SLACK * (limits[1] - limits[0]), 15 * DEGREE if place in turns else 0.005)
        if (in_range and place in servos and beyond.max() > 1.5 * DEGREE) or np.mean(beyond > slack) > OUTLIERS:
            scale, unit = (1 / DEGREE, "°") if place in turns else (1, " m")
            low, high, lower, upper = (f"{scale * value:.4g}{unit}" for value in (column.min(), column.max(), *limits))
            fact = f"{robot.joints[place]!r} would run from {low} to {high}, past its limits of {lower} to {upper}."
            return f"{fact} {likely_cause(robot, readings, turns, place, in_range)}"
    if in_range and any(np.sum(np.abs(column) == 100) > 2 for column in arm):
        return f"its joints stop at exactly ±100, so they are not in degrees. {RANGE_CURE}"
    if in_range and len(steps) > 1 and np.ptp(steps) > 0.02 * SERVO_STEP:
        return f"its joints stay within ±100 and move in steps of their own, so they are not in degrees. {RANGE_CURE}"
    if len(degrees) > 1 and all(np.abs(column).max() <= 2 * math.pi for column in degrees.values()):
        return 'no joint would ever be more than 6.3° from zero. The log is likely in radians: set angles = "radians".'
    return None


def is_in_percent(readings: dict[str, np.ndarray]) -> bool:
    """Whether channels may hold LeRobot's -100 to 100: they stay within it, and lack the step of a servo in degrees."""
    arm = [column for name, column in readings.items() if not is_gripper(name)]
    steps = [step for column in arm if (step := step_of(column))]
    within = bool(arm) and all(np.abs(column).max() <= 100.001 for column in readings.values())
    return within and not (steps and np.allclose(steps, SERVO_STEP, rtol=2e-3))


def past(values: np.ndarray, limits: tuple[float, float], turns: bool) -> np.ndarray:
    """Return how far each value is outside the limits. An encoder that wraps may be one whole turn off."""
    away = np.abs(values - sum(limits) / 2)
    if turns and np.abs(values).max() <= 2 * math.pi + 1e-3:
        away = np.minimum(away, np.abs(away - 2 * math.pi))
    return np.asarray(away - (limits[1] - limits[0]) / 2)


def step_of(values: np.ndarray) -> float | None:
    """Return the step of an encoder's readings, or None if they do not show one."""
    gaps = np.diff(np.unique(values))
    gaps = gaps[gaps > 1e-4]
    if len(gaps) < 20 or gaps.min() < 0.01:
        return None
    step = float(np.median(gaps[gaps < 1.5 * gaps.min()]))
    counts = gaps[gaps < 20 * step] / step
    return step if len(counts) >= 20 and np.abs(counts - counts.round()).max() < 0.05 else None


def is_gripper(name: str) -> bool:
    return "gripper" in name.casefold()


def likely_cause(robot: Robot, readings: dict[int, np.ndarray], turns: list[int], place: int, in_range: bool) -> str:
    entry = f"Give its scale and offset under [joints.{robot.joints[place]}]."
    if place not in turns:
        return f"A sliding joint is in metres. {entry}"
    if in_range:
        return f"The log never passes ±100, so it is likely not in degrees. {RANGE_CURE}"
    largest = [np.abs(readings[one]).max() for one in turns]
    if np.median(largest) > 2 * math.pi:
        if np.median(largest) * DEGREE > 2 * math.pi or abs(robot.encoders[place].scale) < 2 * DEGREE:
            return f"The log may be in the encoders' own counts. {entry}"
        hint = f" If that does not fit either: {RANGE_CURE}" if max(largest) <= 100.001 else ""
        return f'The log is likely in degrees: set angles = "degrees".{hint}'
    return f"Its zero, its direction or its unit likely differs from the URDF's. {entry}"
