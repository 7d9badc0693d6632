"""The `ddprof-native` command line. It hands the arguments to the module of the chosen command."""

import argparse
import importlib
import os
import shlex
import signal
import sys

from .._version import VERSION
from ..reports._terminal import escape_controls
from . import CommandError

_PROGRAM = "ddprof-native"
_USAGE_ERROR = 2

# Each command's module, and its line in --help.
_COMMANDS = {
    "run": (".run", "profile a program into a file"),
    "report": (".report", "turn profiles into a report"),
    "diff": (".diff", "compare two profiles"),
    "dump": (".live.dump", "show every thread and task of a running process"),
    "top": (".live.top", "watch where a running process spends its time"),
    "record": (".live.record", "profile a running process into a file"),
    "attach": (".live.attach", "put a running process on standby (Python 3.14+)"),
    "check": (".check.command", "show the settings in effect, and what works here"),
}


def main() -> int:
    """Runs the command in sys.argv and returns its exit status."""
    name, *arguments = sys.argv[1:] or [""]
    if name not in _COMMANDS:
        _show_help_or_error()
        return _USAGE_ERROR
    # Only the chosen command is imported, which keeps start-up short.
    module, _ = _COMMANDS[name]
    command = importlib.import_module(module, __package__)
    parser = argparse.ArgumentParser(prog=f"{_PROGRAM} {name}", allow_abbrev=False)
    try:
        status: int = command.main(parser, arguments)
    except CommandError as error:
        print(f"{_PROGRAM}: {escape_controls(str(error))}", file=sys.stderr)
        return _USAGE_ERROR
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would fail too
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _show_help_or_error() -> None:
    """Answers --help and --version, or says what is wrong with the first word."""
    parser = argparse.ArgumentParser(
        prog=_PROGRAM, description="A sampling profiler for CPython.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    first = sys.argv[1:2]
    if first in (["-m"], ["-c"]) or "".join(first).endswith(".py"):
        parser.error(f"to profile a program, type: {_PROGRAM} run {shlex.join(sys.argv[1:])}")
    parser.parse_args(["--help"] if first == ["help"] else first)
