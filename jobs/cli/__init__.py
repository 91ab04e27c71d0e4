"""The `confsft` command line. Commands import their work when they run, to keep `--help` quick."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from confsft.errors import UserError, is_disk_full
from jobs.cli import episodes

_COMMANDS = (
    "train",
    "check",
    "problems",
    "eval",
    "grade",
    "compare",
    "probe",
    "calibrate",
    "replay",
    "audit",
    "serve",
    "reproduce",
    "report",
)


def main(arguments: Sequence[str] | None = None) -> None:
    app = typer.Typer(
        help="Make reasoning models cheaper to run without making them worse.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in _COMMANDS:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    app.add_typer(episodes.app, name="episodes")
    try:
        app(arguments, prog_name="confsft")
    except UserError as error:
        _refuse(str(error))
    except OSError as error:
        if not is_disk_full(error):
            raise
        _refuse(f"The disk is full ({error}). Free some space, and run the same command again.")


def _refuse(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
