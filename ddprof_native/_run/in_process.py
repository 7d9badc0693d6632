"""Records one process of a program under `ddprof-native run`, from its start to its end.

This is loaded before the program, so it imports only what is built in. The summary is made by
another interpreter, which the program's modules, patches and limits cannot get in the way of.
"""

import atexit
import os
import sys

# Taken now, as gevent and test suites replace those of `os`.
from posix import _exit, execve, getpid, posix_spawn, waitpid

from .. import _log, _native
from .._runtime import process as _endings
from .._runtime import recorders
from .plan import Plan

_WRITE_TIMEOUT = 30.0
_SUMMARISE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from ddprof_native._commands.run_summary import main; main(*sys.argv[2:])"
)
_VARIABLES_OF_THE_INSTALLATION = (
    "PYTHONHOME",
    "PYTHONPLATLIBDIR",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX",
    "PYTHONUTF8",
    "PYTHONIOENCODING",
)


class _Process:
    """The recorder of this process. A forked child inherits the object and starts its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._recorder: _native.Recorder | None = None
        self._is_over = False
        home = os.path.abspath(__file__).rsplit(os.sep, 3)[0]
        self._summariser = [sys.executable, "-SP", "-c", _SUMMARISE, home, plan.encode()]
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PYTHON") or name in _VARIABLES_OF_THE_INSTALLATION
        }

    def start(self) -> None:
        """Never raises: the program must go on."""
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
            _log.once("error", f"process {getpid()} runs without the profiler: {error}")

    def finish(self) -> None:
        """The last of the exit handlers."""
        _native.catch_up_with_fork()
        try:
            if self._recorder is not None:
                recorders.stop(self._recorder, True)
            if self._take_summary():
                _flush_streams()
                waitpid(posix_spawn(self._summariser[0], self._summariser, self._environment), 0)
        except (KeyboardInterrupt, ChildProcessError):  # the program may reap all children
            pass
        except OSError as error:
            _log.once("error", f"no summary of {self._plan.output}: {error}")

    def finish_at_once(self, status: int) -> None:
        """For os._exit(). An exec ends the other threads and drops buffers, just as that does."""
        if self._recorder is not None:
            self._recorder.stop_with_gil()
        if self._take_summary():
            execve(self._summariser[0], [*self._summariser, str(status)], self._environment)

    def _take_summary(self) -> bool:
        was_over, self._is_over = self._is_over, True
        return not was_over and getpid() == self._plan.first_pid


class _Exit:
    """Stands in for os._exit. Like a built-in, it binds to no class and is pickled by name."""

    def __init__(self, process: _Process) -> None:
        self._process = process
        self.__module__ = "os"
        self.__name__ = self.__qualname__ = "_exit"

    def __call__(self, status: int) -> None:
        if not isinstance(status, int) or not -(2**31) <= status < 2**31:
            _exit(status)  # which raises
        try:
            self._process.finish_at_once(status & 0xFF)
        finally:
            _exit(status)

    def __reduce__(self) -> str:
        return self.__name__


def join(encoded_plan: str, *, is_our_command: bool) -> None:
    """Starts recording this interpreter, unless it is no part of the program."""
    plan = Plan.decode(encoded_plan)
    # multiprocessing's tracker does none of the program's work, and outlives it.
    is_tracker = "from multiprocessing.resource_tracker import main;" in sys.orig_argv[-1]
    if getpid() != plan.first_pid and (is_our_command or is_tracker):
        return
    _native.set_log_level(plan.log_level)
    process = _Process(plan)
    atexit.register(process.finish)  # handlers run in reverse, so it follows the program's
    recorders.after_fork.append(process.start)
    # Forked workers leave by the first, and `with Pool()` ends its workers by the second.
    os._exit = _Exit(process)  # type: ignore[assignment]
    _endings.always_flush_on_sigterm()
    process.start()


def _flush_streams() -> None:
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            pass
