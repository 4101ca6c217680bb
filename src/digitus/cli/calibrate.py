"""The `calibrate` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import digitus
from digitus.cli.check import printable, show_findings
from digitus.cli.options import CamerasFile, Data, Overwrite, RobotFile
from digitus.cli.settings import OPTIONS


def calibrate(
    data: Data,
    out: Annotated[Path, Option(help="The .yaml file to write. A picture and ROS's files go beside it.")],
    robot: RobotFile = None,
    cameras: CamerasFile = None,
    label_unit: Annotated[str | None, Option(help=OPTIONS["label_unit"][1])] = None,
    effort: Annotated[float, Option(help="Scales the frames that are looked at, and so the time.")] = 1.0,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find each camera's pose, lens and delay, and the joints' offsets, with no board."""
    from digitus.keypoints.calibration.documents import summary
    from digitus.keypoints.diagnostics.checking.calibration import calibration_findings

    found = digitus.calibrate(
        data, out, robot=robot, cameras=cameras, label_unit=label_unit, effort=effort, overwrite=overwrite
    )
    if as_json:
        print(json.dumps(summary(found) | {"files": list(map(str, found.files))}))
        return
    show_findings(calibration_findings(found, found.corrected_robot))
    print(f"Trusted, and written: {sum(one.trusted for one in found.cameras)} of {len(found.cameras)} cameras.")
    print("Files:", *(printable(str(file)) for file in found.files), sep="\n  ")
