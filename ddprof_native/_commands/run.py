"""`ddprof-native run`: checks the arguments, then executes a python that runs the program."""

import argparse
import contextlib
import os
import shutil
import tempfile

from .._config.settings import BY_NAME, RECORDING_DEFAULTS, SAMPLING, Settings
from .._data import atomic_write
from .._errors import ProfilerError
from .._run import reexec
from .._run.plan import Plan
from .._runtime.env_switch import UNDER_RUN
from . import CommandError
from .suffixes import format_of

_SETTINGS = (BY_NAME["log_level"], BY_NAME["control"], *SAMPLING)


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Never returns: it replaces this process, or raises."""
    parser.usage = (
        "%(prog)s [-o FILE] [--rate HZ] [--memory] [--exceptions] "
        "(SCRIPT | -m MODULE | -c CODE) [ARGS]"
    )
    parser.description = (
        "Runs a program as python would, keeps its profile in a pprof file, and prints a summary "
        "on stderr. Its other Python processes add .<pid> before the suffix. Uploads nothing. "
        "Exits with the program's status."
    )
    ours = [
        parser.add_argument(
            "-o", "--output", default="profile.pprof", metavar="FILE", help="default: %(default)s"
        ),
        parser.add_argument("--rate", metavar="HZ", help="samples a second; default: 1000"),
        parser.add_argument(
            "--memory", action="store_true", default=None, help="sample allocations and the heap"
        ),
        parser.add_argument(
            "--exceptions",
            action="store_true",
            default=None,
            help="count raised exceptions; needs Python 3.12",
        ),
    ]
    split = _program_start(arguments, ours)
    options = parser.parse_args(arguments[:split])
    words = arguments[split:]
    if words in ([], ["--"], ["-m"], ["-c"]):
        parser.error("give a program to run: SCRIPT, -m MODULE or -c CODE")
    try:
        keywords = {
            "rate": options.rate,
            "memory": options.memory,
            "exceptions": options.exceptions,
        }
        settings = Settings(keywords, os.environ, rows=_SETTINGS, defaults=RECORDING_DEFAULTS)
    except ValueError as error:
        parser.error(str(error))

    _check_script(words, options.output)
    if (implied := format_of(options.output)) not in (None, "pprof"):
        raise CommandError(
            f"cannot write {options.output}: its suffix asks for {implied}, but run writes pprof; "
            "give -o a name such as app.pprof, which `ddprof-native report` can then convert"
        )
    _check_recorder(settings)
    try:
        plan = _make_plan(options.output, settings)
    except OSError as error:
        raise CommandError(f"cannot write {options.output}: {error.strerror}") from None
    try:
        reexec.exec_python(words, {UNDER_RUN: plan.encode()})
    except OSError as error:
        raise CommandError(f"cannot start python: {error}") from None


def _program_start(arguments: list[str], options: list[argparse.Action]) -> int:
    """The index of the program's first argument. argparse would reorder those, or parse them."""
    with_value = {flag for option in options if option.nargs != 0 for flag in option.option_strings}
    index = 0
    while index < len(arguments):
        word = arguments[index]
        if word in ("-", "--") or word.startswith(("-m", "-c")) or not word.startswith("-"):
            break
        index += 2 if word in with_value else 1
    return index


def _check_script(words: list[str], output: str) -> None:
    """Catches a mistyped script before the last profile is deleted. It never opens a pipe."""
    script = words[1] if words[0] == "--" else words[0]
    if script == "-" or words[0].startswith(("-m", "-c")):
        return
    try:
        if os.path.isfile(script):
            open(script, "rb").close()
        found = os.stat(script)
    except NotADirectoryError:  # a folder inside a zip file
        return
    except OSError as error:
        raise CommandError(f"cannot open {script}: {error.strerror}{_hint(script)}") from None
    if os.path.isfile(output) and os.path.samestat(found, os.stat(output)):
        raise CommandError(f"cannot write {output}: it is the script itself")


def _hint(script: str) -> str:
    """Advice for a user who gave a shell command in place of a script."""
    if os.path.basename(script).rstrip("0123456789.t") == "python":
        return f"; leave out `{script}`, and give what would follow it"
    if command := shutil.which(script):
        return f"; if that command is a Python script, give its path, {command}, or -m MODULE"
    return ""


def _check_recorder(settings: Settings) -> None:
    """Tries a recorder now, because once the program has started it is too late to refuse."""
    try:
        from .. import _log
        from .._runtime import recorders
    except ImportError as error:
        raise CommandError(f"cannot load the profiler: {error}") from None
    if reason := reexec.why_impossible():
        raise CommandError(reason)
    _log.configure(settings.log_level(), settings.warnings)
    try:
        # The program's own recorder says if it cannot have exceptions, and once is enough.
        recorders.stop(recorders.start(**settings.sampling() | {"exceptions": False}), False)
    except ProfilerError as error:
        raise CommandError(str(error)) from None


def _make_plan(output: str, settings: Settings) -> Plan:
    """Also deletes an earlier profile, which could be mistaken for this one. Raises OSError."""
    path = os.path.join(os.getcwd(), output)
    atomic_write.check_writable(path)
    stream = None
    if os.path.exists(path) and not os.path.isfile(path):
        stream, path = path, os.path.join(tempfile.mkdtemp(prefix="ddprof-"), "profile.pprof")
    since_ns = atomic_write.read_clock_beside(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.realpath(path))
    return Plan(
        first_pid=os.getpid(),
        path=path,
        output=output,
        stream=stream,
        since_ns=since_ns,
        sampling=settings.sampling(),
        control=settings.values["control"],
        log_level=settings.log_level(),
    )
