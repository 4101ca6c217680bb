"""The `check` command."""

import json
import shutil
import textwrap
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import digitus
from digitus.cli.options import Data, Device, Overwrite, RobotFile
from digitus.cli.settings import OPTIONS

if TYPE_CHECKING:
    from digitus.keypoints.diagnostics.checking.check import Checkup
    from digitus.keypoints.diagnostics.checking.finding import Finding

LISTED = 100  # bad files; a folder that is missing would otherwise scroll all else away


def check(
    data: Data,
    out: Annotated[Path | None, Option(help="The .png of the labels on each view. [default: in the cache]")] = None,
    keypoints: Annotated[str | None, Option(help=OPTIONS["keypoints"][1])] = None,
    label_unit: Annotated[str | None, Option(help=OPTIONS["label_unit"][1])] = None,
    minutes: Annotated[float, Option(help="Time to spend. More reads more files, and trains the trial longer.")] = 0.85,
    device: Device = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    robot: RobotFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Say within a minute whether a data set will work, and what to mend."""
    started = time.monotonic()  # before torch is imported
    checkup = digitus.check(
        data,
        out,
        keypoints=keypoints,
        label_unit=label_unit,
        minutes=minutes,
        device=device,
        robot=robot,
        overwrite=overwrite,
        started=started,
    )
    if as_json:
        print(json.dumps(asdict(checkup), default=str))
    else:
        show(checkup)
    if errors := [finding for finding in checkup.findings if finding.level == "error"]:
        first = checkup.bad_files[0] if checkup.bad_files else f"{data}: {errors[0].text} {errors[0].advice}"
        raise digitus.InputError(first)


def say(mark: str, text: str) -> None:
    width = min(shutil.get_terminal_size((120, 0)).columns, 120)
    lines = textwrap.wrap(printable(text), max(width - 11, 30), break_long_words=False, break_on_hyphens=False)
    print(f"  {mark:9}" + f"\n{'':11}".join(lines))


def show_findings(findings: list[Finding]) -> None:
    for subject in dict.fromkeys(finding.subject for finding in findings):
        print(printable(subject))
        for finding in findings:
            if finding.subject == subject:
                say(finding.level, finding.text)
                if finding.advice:
                    say("", f"-> {finding.advice}")


def show(checkup: Checkup) -> None:
    show_findings(checkup.findings)
    if checkup.bad_files:
        print("bad files")
        for message in checkup.bad_files[:LISTED]:
            say("error", message)
        if len(checkup.bad_files) > LISTED:
            say("", f"and {len(checkup.bad_files) - LISTED:,} more, which --json lists.")
    if checkup.picture:
        print(f"Picture: {checkup.picture}")
    print(checkup.verdict)


def printable(text: str) -> str:
    """Replace what in a user's names would steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
