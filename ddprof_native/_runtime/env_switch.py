"""Whether the environment wants this process profiled, and starting a profiler if it does."""

import _thread
import os
import sys

from .._config import parsers, process_identity
from .._config.settings import TABLE, Settings, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Holds the plan of `ddprof-native run`, whose processes record that and start nothing else.
UNDER_RUN = "_DDPROF_NATIVE_UNDER_RUN"

_OURS = Variable("DDPROF_NATIVE_ENABLED")
_DATADOGS = Variable("DD_PROFILING_ENABLED")


def is_off() -> bool:
    """Whether DDPROF_NATIVE_ENABLED forbids profiling."""
    return _read(_OURS, _warn) is False


def start_if_asked() -> None:
    """Starts a profiler if one of the two switches is on, or the recorder of `run`."""
    # Each subinterpreter reads .pth files again, after the main one has answered for the process.
    if not getattr(_thread, "_is_main_interpreter", lambda: True)():
        return
    is_our_command = process_identity.program_name() in ("ddprof-native", "ddprof_native")
    if UNDER_RUN in os.environ:
        _join_run(is_our_command)
        return
    if is_our_command:
        return
    if decide(_warn)[0]:
        start()


def decide(warn: "Callable[[str], None]") -> tuple[bool, str]:
    """Whether the switches are on, and why."""
    ours = _read(_OURS, warn)
    if ours:
        return True, f"{_OURS.name} is true"
    if ours is not None:
        return False, f"{_OURS.name} is false, which turns Profiler.start() off too"
    if not _read(_DATADOGS, warn):
        return False, f"{_OURS.name}=1 turns it on"
    if not _is_installed("ddtrace"):
        return True, f"{_DATADOGS.name} is true"
    reason = f"ddtrace is installed, so {_DATADOGS.name} is left to it"
    warn(f"{reason}; set {_OURS.name}=1 to use this profiler, or 0 to silence this message")
    return False, reason


def start() -> None:
    """Starts a profiler unless that is forbidden. Never raises: the application must start."""
    if is_off() or UNDER_RUN in os.environ:
        return
    try:
        from .profiler import start_automatic

        start_automatic()
    except Exception as error:
        _say("error", f"running without the profiler: {error}")


def _join_run(is_our_command: bool) -> None:
    try:
        from .._run.in_process import join

        join(os.environ[UNDER_RUN], is_our_command=is_our_command)
    except Exception as error:
        _say("error", f"running without the profiler: {error}")


def _read(switch: Variable, warn: "Callable[[str], None]") -> object:
    try:
        return switch.read(os.environ, parsers.boolean)
    except ValueError as error:
        warn(f"{error}; ignoring it")
        return None


def _is_installed(package: str) -> bool:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    specs = [finder.find_spec(package, None) for finder in finders]
    # A leftover folder of that name passes for a namespace package, which has no origin.
    return any(spec is not None and spec.origin is not None for spec in specs)


def _warn(message: str) -> None:
    _say("warning", message)


def _say(level: str, message: str) -> None:
    try:
        from .. import _log
    except ImportError:
        # The logger is in the extension, which does not load where libcurl is missing, say.
        if sys.stderr is not None:
            print(f"ddprof-native: {message}", file=sys.stderr)
    else:
        rows = tuple(row for row in TABLE if row.name == "log_level")
        _log.apply(Settings({}, os.environ, rows=rows))
        _log.once(level, message)
