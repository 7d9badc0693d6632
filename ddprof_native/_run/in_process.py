"""Records one process of a program under `ddprof-native run`, from its start to its end.

This is loaded before the program, so it imports only built-in modules. A separate interpreter
prints the summary, so that the program's modules, patches and limits cannot interfere with it.
"""

import os
import sys

# Imported now and from `posix`, as gevent and test suites replace the functions of `os`.
from posix import execve, getpid, posix_spawn, waitpid

from .. import _log, _native
from .._runtime import process, recorders
from .plan import Plan

_WRITE_TIMEOUT = 30.0
_SUMMARY_CODE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from ddprof_native._commands.run_summary import main; main(*sys.argv[2:])"
)
# The other PYTHON* variables are meant for the program, not for the summary's interpreter.
_KEPT_VARIABLES = (
    "PYTHONHOME",
    "PYTHONPLATLIBDIR",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX",
    "PYTHONUTF8",
    "PYTHONIOENCODING",
)


class _ProcessRecorder:
    """The recorder of this process. A forked child inherits the object and starts its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._recorder: _native.Recorder | None = None
        self._is_over = False
        package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        arguments = [os.path.dirname(package), plan.encode()]
        self._summary_command = [sys.executable, "-SP", "-c", _SUMMARY_CODE, *arguments]
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PYTHON") or name in _KEPT_VARIABLES
        }

    def start(self) -> None:
        """Starts recording. Never raises, as the program must go on."""
        self._recorder = None
        if self._is_over:
            return
        try:
            self._recorder = recorders.start(
                **self._plan.sampling,
                output_file=os.fsencode(self._plan.choose_file()),
                upload_timeout=_WRITE_TIMEOUT,
            )
        except Exception as error:
            _log.once(_log.ERROR, f"process {getpid()} runs without the profiler: {error}")

    def finish(self) -> None:
        """Completes the file at a normal exit. The first process then prints the summary."""
        _native.catch_up_with_fork()
        try:
            if self._recorder is not None:
                recorders.stop(self._recorder, True)
            if self._claim_summary():
                _flush_streams()
                command = self._summary_command
                waitpid(posix_spawn(command[0], command, self._environment), 0)
        except (KeyboardInterrupt, ChildProcessError):  # the program may reap all children
            pass
        except OSError as error:
            _log.once(_log.ERROR, f"no summary of {self._plan.output}: {error}")

    def finish_now(self, status: int) -> None:
        """Does the same for os._exit(). Like it, exec ends other threads and flushes no buffer."""
        if self._recorder is not None:
            self._recorder.stop_with_gil()
        if self._claim_summary():
            command = [*self._summary_command, str(status)]
            execve(command[0], command, self._environment)

    def _claim_summary(self) -> bool:
        """Returns True only once, and only in the program's first process."""
        was_over, self._is_over = self._is_over, True
        return not was_over and getpid() == self._plan.first_pid


def start(encoded_plan: str, *, is_our_command: bool) -> None:
    """Starts recording this interpreter, unless it is not part of the program."""
    plan = Plan.decode(encoded_plan)
    # multiprocessing's resource tracker does none of the program's work, and outlives it.
    is_tracker = "from multiprocessing.resource_tracker import main;" in sys.orig_argv[-1]
    if getpid() != plan.first_pid and (is_our_command or is_tracker):
        return
    _native.set_log_level(plan.log_level)
    recorder = _ProcessRecorder(plan)
    process.register_run(
        restart=recorder.start, finish=recorder.finish, finish_now=recorder.finish_now
    )
    recorder.start()


def _flush_streams() -> None:
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            pass
