"""`ddprof-native record`: profiles a running process and its workers into one file."""

import argparse
import os
import shlex
import signal
import sys
import threading

from ..._config import parsers
from ..._data import atomic_write
from ..._data.merge import Merger
from ..._data.pprof import reader
from ..._data.profile import Profile
from ...reports._terminal import escape_controls, for_locale, wants_colour
from ...reports._text.report import TextReport
from .. import CommandError
from ..suffixes import format_of
from . import connection, protocol

_STDOUT = "/dev/stdout"


class _Recording(threading.Thread):
    """Receives one process's profile. If it ends early, its last checkpoint is what is left."""

    def __init__(self, pid: int, seconds: float) -> None:
        super().__init__(daemon=True)
        self.session = protocol.Session(pid, protocol.RECORD, seconds)
        self.content = b""
        self.error: CommandError | None = None

    def run(self) -> None:
        try:
            with self.session:
                for _, content in self.session.messages():
                    self.content = content
        except CommandError as error:
            self.error = error


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Returns 0 if anything was recorded, even if a process ended meanwhile."""
    parser.description = (
        "Has a running process and its workers sample themselves at 1 kHz, writes one pprof file, "
        "and prints a summary on stderr. Ctrl-C ends it early, and keeps what was recorded. The "
        "process needs a running profiler or DDPROF_NATIVE_ENABLED=standby."
    )
    connection.add_pid_argument(parser)
    parser.add_argument(
        "--duration",
        type=_duration,
        default="10s",
        metavar="TIME",
        help="such as 500ms, 30s or 10m, which is the most; default: %(default)s",
    )
    parser.add_argument(
        "-o",
        "--output",
        default="profile.pprof",
        metavar="FILE",
        help="- for stdout; default: %(default)s",
    )
    options = parser.parse_args(arguments)
    output: str = _STDOUT if options.output == "-" else options.output
    if output == _STDOUT and os.isatty(1):
        raise CommandError("pprof is not for a terminal; name a file with -o")
    if (implied := format_of(output)) not in (None, "pprof"):
        raise CommandError(
            f"cannot write {output}: its suffix asks for {implied}, but record writes pprof; "
            "give -o a name such as app.pprof, which `ddprof-native report` can then convert"
        )
    try:
        atomic_write.check_writable(output)
        profile = _merge(_record(connection.find(options.pid), options.duration))
        profile.save(output)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror}") from None
    _summarise(profile, output)
    return 0


def _duration(text: str) -> object:
    try:
        return parsers.seconds(0.01, protocol.MAX_SECONDS)(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _say(line: str) -> None:
    print(escape_controls(line), file=sys.stderr, flush=True)


def _record(found: list[connection.Process], seconds: float) -> list[_Recording]:
    """Those that have a profile. Raises CommandError if none has."""
    recordings = [_Recording(process.pid, seconds) for process in found]

    def finish(*_: object) -> None:
        signal.signal(signal.SIGINT, before)  # a second Ctrl-C gives up
        for recording in recordings:
            recording.session.finish()

    before = signal.signal(signal.SIGINT, finish)
    try:
        _start(recordings)
        what = f"process {found[0].pid}" if len(found) == 1 else f"{len(found)} processes"
        _say(f"Recording {what} for {seconds:g} s. Ctrl-C ends it early.")
        for recording in recordings:
            while recording.is_alive():
                recording.join(0.1)  # a signal that another thread takes would not end the wait
    finally:
        signal.signal(signal.SIGINT, before)
    kept = [recording for recording in recordings if recording.content]
    if not kept:
        raise CommandError(f"nothing was recorded: {recordings[0].error}")
    for recording in recordings:
        if recording.error is not None:
            what = "only the earlier part is kept" if recording.content else "it is left out"
            _say(f"ddprof-native: {recording.error} ({what})")
    return kept


def _start(recordings: list[_Recording]) -> None:
    """Raises CommandError if no process agrees."""
    errors = []
    for recording in recordings:
        try:
            recording.session.open()
        except CommandError as error:
            recording.error = error
            errors.append(error)
        else:
            recording.start()
    if len(errors) == len(recordings):
        raise errors[0]


def _merge(recordings: list[_Recording]) -> Profile:
    merger = Merger()
    for recording in recordings:
        name = f"process {recording.session.pid}"
        try:
            rows, resolve = reader.decode_rows(recording.content)
            merger.add(rows, name, resolve)
        except ValueError as error:
            raise CommandError(f"{name} sent a bad profile: {error}") from None
    table = merger.finish()
    return Profile(table.header, table)


def _summarise(profile: Profile, output: str) -> None:
    report = TextReport(colour=wants_colour(2))
    profile.replay(report)
    print("", for_locale(str(report)), sep="\n", file=sys.stderr)
    if output == _STDOUT or not os.path.isfile(output):
        _say(f"Wrote {output}.")
        return
    path = os.path.join(".", output) if output.startswith("-") else output
    page = f"{os.path.splitext(path)[0]}.html"
    _say(f"Wrote {output}. To explore the profile:")
    _say(f"  ddprof-native report {shlex.quote(path)} --format html -o {shlex.quote(page)}")
