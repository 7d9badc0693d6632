"""Records one process of a program under `ddprof-native run`, from its start to its end.

This is loaded before the program, so it imports only built-in modules. A separate interpreter
prints the summary, so that the program's modules, patches and limits cannot interfere with it.
"""

import os
import sys
from posix import getpid  # not from `os`, whose functions test suites replace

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

    def start(self) -> None:
        """Starts recording. Never raises, as the program must go on."""
        self._recorder = None
        if self._is_over:
            return
        try:
            self._recorder = recorders.start(
                **self._plan.sampling,
                control=self._plan.control,
                output_file=os.fsencode(self._plan.choose_file()),
                upload_timeout=_WRITE_TIMEOUT,
                ending_timeout=_WRITE_TIMEOUT,
            )
        except Exception as error:
            _log.once(_log.ERROR, f"process {getpid()} runs without the profiler: {error}")

    def finish(self) -> None:
        """Completes the file at a normal exit. The first process then prints the summary."""
        _native.catch_up_with_fork()
        self._is_over = True
        if self._recorder is not None:
            recorders.stop(self._recorder, True)
        if getpid() == self._plan.first_pid:
            _flush_streams()
            _native.print_summary()


def start(encoded_plan: str, *, is_our_command: bool) -> None:
    """Starts recording this interpreter, unless it is not part of the program."""
    plan = Plan.decode(encoded_plan)
    # multiprocessing's resource tracker does none of the program's work, and outlives it.
    is_tracker = "from multiprocessing.resource_tracker import main;" in sys.orig_argv[-1]
    if getpid() != plan.first_pid and (is_our_command or is_tracker):
        return
    _native.set_log_level(plan.log_level)
    recorder = _ProcessRecorder(plan)
    if getpid() == plan.first_pid:
        _arrange_summary(plan)
    process.register_run(restart=recorder.start, finish=recorder.finish)
    recorder.start()


def _arrange_summary(plan: Plan) -> None:
    """The extension keeps the command, as it runs no Python code at os._exit()."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    words = [sys.executable, "-SP", "-c", _SUMMARY_CODE, os.path.dirname(package), plan.encode()]
    variables = [
        f"{name}={value}"
        for name, value in os.environ.items()
        if not name.startswith("PYTHON") or name in _KEPT_VARIABLES
    ]
    _native.set_summary_command(tuple(map(os.fsencode, words)), tuple(map(os.fsencode, variables)))


def _flush_streams() -> None:
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            pass
