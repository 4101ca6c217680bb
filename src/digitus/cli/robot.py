"""`digitus robot`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import digitus
from digitus.cli.options import Data, Overwrite


def robot(
    data: Data,
    out: Annotated[Path, Option(help="The robot.toml to write.")],
    urdf: Annotated[Path | None, Option(help="The robot's URDF. [default: a bag's /robot_description]")] = None,
    tip: Annotated[list[str] | None, Option(help="A keypoint: NAME=LINK or NAME=LINK@X,Y,Z. Repeatable.")] = None,
    base: Annotated[str | None, Option(help="The link that the cameras are fixed to.")] = None,
    calibration: Annotated[Path | None, Option(help="LeRobot's calibration file of the arm.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draft the robot.toml that turns a log of joints into labels."""
    draft = digitus.robot(data, out, urdf=urdf, tip=tip or (), base=base, calibration=calibration, overwrite=overwrite)
    for guess in draft.guesses:
        print(f"Guess: {guess}")
    print(f"Wrote {draft.path}, with {len(draft.joints)} joints and the keypoints {', '.join(draft.keypoints)}")
