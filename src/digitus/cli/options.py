"""Giving several commands the same options."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Command = Callable[..., None]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file even if digitus did not write it.")]
Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A LeRobot set, folders of videos, ROS bags, HDF5, a table or the course's data."),
]
RobotFile = Annotated[Path | None, Option(help="How joints become labels. [default: robot.toml in DATA]")]
CamerasFile = Annotated[Path | None, Option(help="Known lenses or cameras: OpenCV's, ROS's or Anipose's files.")]


def with_options(options: dict[str, tuple[type, str]]) -> Callable[[Command], Command]:
    """Replace a command's `**options` with these, each a type and its help, and pass on those that were given."""
    shared = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, Option(help=text)]
        )
        for name, (kind, text) in options.items()
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def given(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if value is not None or name not in options})

        own = [part for part in inspect.signature(command).parameters.values() if part.kind != part.VAR_KEYWORD]
        given.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return given

    return decorate
