"""`ddprof-native attach`: puts a running process and its workers on standby, by sys.remote_exec."""

import argparse
import contextlib
import os
import re
import sys
import tempfile
import time

from ...reports._terminal import escape_controls
from .. import CommandError
from . import connection, processes

_OLDEST = (3, 14)
_WAIT = 5.0  # seconds
_INSTEAD = "start it with DDPROF_NATIVE_ENABLED=standby"

# The script stays until the process has run it. If we removed it sooner, a process that ran it late
# would print an error, or run whatever had taken its name.
_SCRIPT = """\
import os
try:
    from ddprof_native._runtime import standby
    standby.start()
    outcome = "ok"
except Exception as error:
    is_missing = isinstance(error, ImportError) and error.name in (
        "ddprof_native", "ddprof_native._runtime"
    )
    outcome = "missing" if is_missing else "failed " + " ".join(str(error).split())
def write(path):
    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
        file.write(outcome.encode(errors="replace") + b"\\n")
for step, path in (write, {outcome!a}), (os.unlink, {outcome!a}), (os.unlink, {script!a}):
    try:
        step(path)
    except OSError:
        pass
"""


class _Attempt:
    """A script that one process has been asked to run, and a file for its outcome."""

    def __init__(self, pid: int) -> None:
        """Raises CommandError."""
        self.pid = pid
        self._paths: list[str] = []
        self._descriptors = contextlib.ExitStack()
        try:
            self._write_files()
            self._send()
        except BaseException:
            self._remove()
            self.close()
            raise

    def _new_file(self, suffix: str) -> tuple[int, str]:
        descriptor, path = tempfile.mkstemp(prefix="ddprof-attach-", suffix=suffix)
        self._paths.append(path)
        self._descriptors.callback(os.close, descriptor)
        return descriptor, path

    def _write_files(self) -> None:
        try:
            self._outcome, outcome = self._new_file(".txt")
            self._script, self._path = self._new_file(".py")
            os.write(self._script, _SCRIPT.format(outcome=outcome, script=self._path).encode())
        except OSError as error:
            raise CommandError(
                f"cannot write the script for process {self.pid}: {error.strerror}; "
                "set TMPDIR to a folder that both can use"
            ) from None

    def _send(self) -> None:
        pid, target = self.pid, processes.status(self.pid)
        try:
            if target is None:
                raise ProcessLookupError
            if os.geteuid() == 0:
                # The process may have rights that its user lacks, so that user must not be able
                # to change the script.
                os.fchmod(self._script, 0o444)
                os.fchown(self._outcome, target.users[1], -1)
            if not self._is_visible():
                raise CommandError(
                    f"process {pid} cannot see {os.path.dirname(self._path)}; run this in its "
                    "container, or set TMPDIR to a folder that both can use"
                )
            getattr(sys, "remote_exec")(pid, self._path)  # noqa: B009, as only 3.14+ has it
        except ProcessLookupError:
            raise CommandError(f"process {pid} has ended") from None
        except PermissionError:
            raise _no_ptrace(pid) from None
        except (OSError, RuntimeError, ValueError) as error:
            if isinstance(error.__cause__ or error.__context__, PermissionError):
                raise _no_ptrace(pid) from None
            if _version_of(pid) is None:
                raise _not_python(pid) from None
            raise CommandError(f"cannot attach to process {pid}: {error}; {_INSTEAD}") from None

    def _is_visible(self) -> bool:
        try:
            theirs = os.stat(f"/proc/{self.pid}/root{self._path}")
        except FileNotFoundError:
            return False
        return os.path.samestat(theirs, os.fstat(self._script))

    def _remove(self) -> None:
        for path in self._paths:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def close(self) -> None:
        """Leaves the files, for a process that has yet to run the script."""
        self._descriptors.close()

    def wait(self, deadline: float) -> None:
        """Returns once the process answers on its socket. Raises CommandError."""
        process = f"process {self.pid}"
        while not (line := os.pread(self._outcome, 1000, 0)):
            if processes.status(self.pid) is None:
                self._remove()
                raise CommandError(f"{process} has ended")
            if time.monotonic() > deadline:
                if connection.answers(self.pid):  # to it, the folder may be read-only
                    self._remove()
                    return
                raise CommandError(
                    f"{process} has not run our script in {_WAIT:g} s, as its main thread is "
                    "waiting or in C code; it will go on standby when that next runs Python"
                )
            time.sleep(0.01)
        self._remove()
        outcome, _, cause = line.decode(errors="replace").strip().partition(" ")
        if outcome == "missing":
            raise CommandError(
                f"{process} cannot import this version of ddprof_native; "
                "install it in that process's environment, and attach again"
            )
        if outcome != "ok":
            raise CommandError(f"{process} could not go on standby: {cause}")
        if not connection.answers(self.pid, _WAIT):
            raise CommandError(connection.why_unreachable(self.pid))


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Returns 2 if any Python process among them is not listening afterwards."""
    parser.description = (
        "Puts a running process and its workers on standby, so that dump, top and record can reach "
        "them. They need Python 3.14+ and this package, and this command needs ptrace rights."
    )
    connection.add_pid_argument(parser)
    pids = connection.family(parser.parse_args(arguments).pid)
    # The first may be a shell or a supervisor. If nothing looks like Python, it is tried anyway.
    pids = [pid for pid in pids if _version_of(pid) is not None] or pids[:1]
    problems: list[CommandError] = []
    with contextlib.ExitStack() as stack:
        attempts = []
        for pid in pids:
            try:
                if connection.answers(pid):
                    print(f"Process {pid} is listening already.")
                else:
                    _check_versions(pid)
                    attempts.append(stack.enter_context(contextlib.closing(_Attempt(pid))))
            except CommandError as error:
                problems.append(error)
        deadline = time.monotonic() + _WAIT
        for attempt in attempts:
            try:
                attempt.wait(deadline)
                print(f"Process {attempt.pid} is on standby.")
            except CommandError as error:
                problems.append(error)
    for problem in problems:
        print(f"ddprof-native: {escape_controls(str(problem))}", file=sys.stderr)
    return 2 if problems else 0


def _version_of(pid: int) -> tuple[int, int] | None:
    """Of the Python whose files it has mapped. None if it has none, or if we may not look."""
    found = re.search(rb"/(?:lib)?python3\.(\d+)t?(?:\.so|/lib-dynload/|\n| \(del)", _maps(pid))
    return (3, int(found[1])) if found else None


def _maps(pid: int) -> bytes:
    return processes.maps(pid) or b""


def _check_versions(pid: int) -> None:
    if processes.maps(pid) is None:
        raise _no_ptrace(pid)
    version, own = _version_of(pid), sys.version_info[:2]
    if version is None and own < _OLDEST:
        raise _not_python(pid)
    if version is not None and version < _OLDEST:
        raise CommandError(
            f"process {pid} runs Python 3.{version[1]}, and attach needs 3.14 or later; {_INSTEAD}"
        )
    if version not in (None, own):
        raise CommandError(
            f"process {pid} runs another version of Python than this command, which has "
            f"3.{own[1]}; use its own interpreter, with `-m ddprof_native attach {pid}`"
        )


def _not_python(pid: int) -> CommandError:
    return CommandError(f"process {pid} does not seem to run Python; give a process that does")


def _no_ptrace(pid: int) -> CommandError:
    return CommandError(
        f"attach needs ptrace rights over process {pid}; run it as root with CAP_SYS_PTRACE, "
        f"or {_INSTEAD}"
    )
