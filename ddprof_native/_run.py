"""`ddprof-native run`: records a program from its start to the end of its exit handlers."""

import atexit
import contextlib
import os
import shlex
import sys

from . import _engine, _files, _log, _program, _recorders, _switch
from ._errors import ProfilerError
from ._native import Recorder
from ._profile import from_bytes
from ._settings import Settings
from .reports._summary import Summary
from .reports._terminal import harmless


def run(program: _program.Program, settings: Settings, output: str) -> str | None:
    """Runs the program, letting its exceptions pass, or else returns the reason for not doing so.

    The profile is written at exit, so that it covers the threads which python waits for.
    """
    path = os.path.join(os.getcwd(), output)  # the program may change directory
    try:
        _files.check_writable(path)
    except OSError as error:
        return f"cannot write {output}: {error.strerror}"
    if program.script and os.path.exists(path) and os.path.samefile(program.script, path):
        return f"cannot write {output}: it is the script itself"

    _log.apply(settings)
    os.environ[_switch.UNDER_RUN] = "1"
    try:
        execute = program.prepare()
        try:
            recorder = _recorders.start(**settings.sampling(), hidden_root=run.__code__)
        except ProfilerError as error:
            return str(error)
        # Exit handlers run in reverse, so this one follows the program's.
        atexit.register(_finish, recorder, os.getpid(), path, output)
        execute()
    except SystemExit:
        raise
    except BaseException:
        _program.hide_our_frames_from_next_traceback()
        raise
    return None


def _finish(recorder: Recorder, pid: int, path: str, output: str) -> None:
    if os.getpid() != pid:  # a forked child inherits exit handlers
        return
    data = _engine.stop(recorder, True)
    if data is None:
        _tell("ddprof-native: the profile could not be encoded\n")
        return
    try:
        _files.write_atomically(path, data)
        ending = f"Wrote {output}. To explore it: go tool pprof -http=: {shlex.quote(output)}"
    except OSError as error:
        ending = f"ddprof-native: cannot write {output}: {error.strerror}"
    summary = Summary()
    try:
        from_bytes(data).replay(summary)
        text = summary.render()
    except ValueError as error:
        text = f"ddprof-native: no summary, as the profile is {error}\n"
    _tell(f"\n{text}\n{harmless(ending)}\n")


def _tell(text: str) -> None:
    """Writes to the real stderr, whatever the program has done to sys.stderr."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with (
        contextlib.suppress(OSError),
        open(2, "w", encoding="locale", errors="backslashreplace", closefd=False) as stderr,
    ):
        stderr.write(text)
