"""What a calibration says of each camera and of the joints, in words."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.diagnostics.checking.finding import Finding, counted, some_of

JOINTS = "joints"
MOVED_PX = 2.0  # a camera that turned by less has only crept on its mount


def calibration_findings(calibration: Calibration, corrected_robot: Path | None = None) -> list[Finding]:
    found = [finding for estimate in calibration.cameras for finding in camera_findings(estimate)]
    return [*found, *joint_findings(calibration, corrected_robot)]


def camera_findings(estimate: Estimate) -> Iterator[Finding]:
    subject, camera = f"camera {estimate.name}", estimate.camera
    if camera is None:
        yield Finding("warning", subject, "Not found: no camera explains its pictures.", estimate.advice)
        return
    x, y, z = 1000 * camera.position
    text = f"{f'It rides on {camera.link},' if camera.link else 'It is fixed'} at ({x:.0f}, {y:.0f}, {z:.0f}) mm"
    if estimate.position_sigma_mm is not None and estimate.rotation_sigma_deg is not None:
        text += f", with a sigma of {estimate.position_sigma_mm:.1f} mm and {estimate.rotation_sigma_deg:.2f}°"
    text += f". Its focal length is {abs(camera.intrinsics[0, 0]):.1f} pixels"
    text += f", and k1 is {camera.distortion[0]:.2f}." if abs(camera.distortion[0]) >= 0.005 else "."
    if camera.mirrored:
        text += " Its pictures are mirrored."
    if estimate.late_ms is not None and abs(estimate.late_ms) >= 1:
        text += f" Its pictures are {abs(estimate.late_ms):.0f} ms {'late' if estimate.late_ms > 0 else 'early'}."
    if estimate.trusted:
        yield Finding("ok", subject, text)
    else:
        yield Finding("warning", subject, f"Not trusted as a calibration. The best guess: {text}", estimate.advice)
    if estimate.contradiction:
        text = f"The data contradicts what was given about it: {estimate.contradiction}. The data's own is used."
        advice = (
            "See that the file is of this camera at this size, and that its pose is from the labels' frame in metres."
        )
        yield Finding("warning", subject, text, advice)
    turns = {
        name: np.linalg.norm(other.rotation - camera.rotation) / np.sqrt(2) for name, other in estimate.poses.items()
    }
    if moved := [name for name, turn in turns.items() if turn * camera.intrinsics[1, 1] > MOVED_PX]:
        text = (
            f"It stood otherwise, by up to {np.degrees(max(turns.values())):.1f}°, in "
            f"{counted(len(moved), 'recording')}: {some_of(moved)}. Those have their own poses."
        )
        yield Finding("warning", subject, text, "To use one calibration for all, keep the camera where it is.")


def joint_findings(calibration: Calibration, corrected_robot: Path | None) -> Iterator[Finding]:
    offsets, sigmas = calibration.joint_offsets_deg, calibration.joint_sigmas_deg
    if off := calibration.joints_off:
        text = ", ".join(f"{joint} is at {offsets[joint]:+.1f}° ± {sigmas[joint]:.1f}°" for joint in off)
        advice = (
            f"To correct the labels, give --robot {corrected_robot}, or set the joints' zeros anew."
            if corrected_robot
            else "digitus calibrate writes a robot file that corrects the labels."
        )
        yield Finding("warning", JOINTS, f"Against the log, {text}. The cameras hold for the corrected angles.", advice)
    elif offsets and any(estimate.trusted for estimate in calibration.cameras):
        text = f"No inner joint is clearly off its logged angle. Their sigmas are at most {max(sigmas.values()):.1f}°."
        yield Finding("ok", JOINTS, text)
