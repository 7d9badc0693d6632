"""The arguments of `ddprof-native run`."""

import argparse
import os

from .._program import Program
from .._settings import RECORDING_DEFAULTS, SAMPLING, TABLE, Settings
from . import CommandError

_SETTINGS = tuple(row for row in TABLE if row in SAMPLING or row.name == "log_level")


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Runs the program, whose exceptions pass."""
    parser.usage = "%(prog)s [-o FILE] [--rate HZ] (SCRIPT | -m MODULE | -c CODE) [ARGS]"
    parser.description = (
        "Runs a program as python would, writes its profile to a pprof file, and prints a summary "
        "on stderr. Uploads nothing. Exits with the program's status."
    )
    ours = [
        parser.add_argument(
            "-o", "--output", default="profile.pprof", metavar="FILE", help="default: %(default)s"
        ),
        parser.add_argument("--rate", metavar="HZ", help="samples a second; default: 1000"),
    ]
    split = _program_start(arguments, ours)
    options = parser.parse_args(arguments[:split])

    from .._run import run

    try:
        program = Program(arguments[split:])
        keywords = {"rate": options.rate}
        settings = Settings(keywords, os.environ, rows=_SETTINGS, defaults=RECORDING_DEFAULTS)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        raise CommandError(f"cannot open {error.filename}: {error.strerror}") from None
    if refusal := run(program, settings, options.output):
        raise CommandError(refusal)
    return 0


def _program_start(arguments: list[str], options: list[argparse.Action]) -> int:
    """Where the program's own words start, which argparse would reorder or take for ours."""
    with_value = {flag for option in options if option.nargs != 0 for flag in option.option_strings}
    index = 0
    while index < len(arguments):
        word = arguments[index]
        if word in ("-", "--") or word.startswith(("-m", "-c")) or not word.startswith("-"):
            break
        index += 2 if word in with_value else 1
    return index
