"""The `ddprof-native` command line."""

import argparse
import os
import sys

from ._program import Program
from ._settings import RECORDING_DEFAULTS, SAMPLING, TABLE, Settings
from ._version import VERSION
from .reports._terminal import harmless

_USAGE_ERROR = 2
_RUN_SETTINGS = tuple(row for row in TABLE if row in SAMPLING or row.name == "log_level")


def main() -> int:
    """Runs the command in sys.argv and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="ddprof-native", description="A sampling profiler for CPython.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    run = commands.add_parser(
        "run",
        help="profile a program into a file",
        usage="%(prog)s [-o FILE] [--rate HZ] (SCRIPT | -m MODULE | -c CODE) [ARGS]",
        description="Runs a program as python would, writes its profile to a pprof file, and "
        "prints a summary on stderr. Uploads nothing. Exits with the program's status.",
        allow_abbrev=False,
    )
    run_options = [
        run.add_argument(
            "-o", "--output", default="profile.pprof", metavar="FILE", help="default: %(default)s"
        ),
        run.add_argument("--rate", metavar="HZ", help="samples a second; default: 1000"),
    ]

    arguments = sys.argv[1:]
    split = _program_start(arguments, run_options) if arguments[:1] == ["run"] else len(arguments)
    options = parser.parse_args(arguments[:split])
    return _run(run, options, arguments[split:])


def _program_start(arguments: list[str], options: list[argparse.Action]) -> int:
    """Where the program's own words start, which argparse would reorder or take for ours."""
    with_value = {flag for option in options if option.nargs != 0 for flag in option.option_strings}
    index = 1
    while index < len(arguments):
        word = arguments[index]
        if word in ("-", "--") or word.startswith(("-m", "-c")) or not word.startswith("-"):
            break
        index += 2 if word in with_value else 1
    return index


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace, words: list[str]) -> int:
    # Here, so that --help and --version work without the extension.
    from ._run import run

    try:
        program = Program(words)
        keywords = {"rate": options.rate}
        settings = Settings(keywords, os.environ, rows=_RUN_SETTINGS, defaults=RECORDING_DEFAULTS)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        return _fail(f"cannot open {error.filename}: {error.strerror}")
    refusal = run(program, settings, options.output)
    return _fail(refusal) if refusal else 0


def _fail(message: str) -> int:
    print(f"ddprof-native: {harmless(message)}", file=sys.stderr)
    return _USAGE_ERROR
