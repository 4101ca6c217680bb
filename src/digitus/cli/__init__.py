"""The `digitus` command: parsing and printing. Commands import their work late, so that `--help` is quick."""

import sys

import typer

from digitus.cli import digits, keypoints
from digitus.cli.console import showing_progress, tolerate_any_text
from digitus.cli.memory import keep_freed_memory
from digitus.errors import InputError, StoppedError

app = typer.Typer(
    help="Digits of both kinds: 3D fingertips from RGB-D cameras, and handwritten numerals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(keypoints.app)
app.add_typer(digits.app, name="digits")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    tolerate_any_text()
    keep_freed_memory()
    try:
        with showing_progress():
            app(arguments, prog_name="digitus")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except StoppedError as stop:
        sys.exit(str(stop))
