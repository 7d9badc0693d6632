"""The two switches: environment variables that turn profiling on without a change to the code.

This module must load even if the extension does not, so that it can report that failure.
"""

import os
import sys

from .._config import parsers
from .._config.settings import BY_NAME, Settings, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Holds the plan of `ddprof-native run`. A process that has this variable ignores the switches.
UNDER_RUN = "_DDPROF_NATIVE_UNDER_RUN"

_STANDBY = "standby"


def _on_off_or_standby(value: object) -> object:
    try:
        return _STANDBY if parsers.text(value).lower() == _STANDBY else parsers.boolean(value)
    except ValueError as error:
        raise ValueError(f"{error}, {_STANDBY}") from None


_OURS = Variable("DDPROF_NATIVE_ENABLED", _on_off_or_standby)
_DATADOGS = Variable("DD_PROFILING_ENABLED")


def _log_message(message: str, *, is_error: bool = False) -> None:
    try:
        from .. import _log
    except ImportError:
        # The logger is in the extension, which fails to load if libcurl is missing, for example.
        if sys.stderr is not None:
            print(f"ddprof-native: {message}", file=sys.stderr)
    else:
        settings = Settings({}, os.environ, rows=(BY_NAME["log_level"],))
        _log.configure(settings.log_level(), settings.warnings)
        _log.once(_log.ERROR if is_error else _log.WARNING, message)


def log_failed_start(error: Exception) -> None:
    """Tells the user that the application goes on without a profiler, and why."""
    _log_message(f"running without the profiler: {error}", is_error=True)


def is_off() -> bool:
    """Whether DDPROF_NATIVE_ENABLED forbids profiling."""
    return _read(_OURS, _log_message) is False


def is_standby() -> bool:
    """Whether DDPROF_NATIVE_ENABLED asks for the control socket alone."""
    return _read(_OURS, lambda message: None) == _STANDBY


def decide(warn: "Callable[[str], None]" = _log_message) -> tuple[bool, str]:
    """Returns whether the switches turn profiling or standby on, and the reason."""
    ours = _read(_OURS, warn)
    if ours == _STANDBY:
        return True, f"{_OURS.name} is standby: it samples only while dump, top or record asks"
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
    """Starts a profiler or standby, unless that is forbidden. Never raises."""
    if is_off() or UNDER_RUN in os.environ:
        return
    try:
        if is_standby():
            from . import standby

            standby.start()
        else:
            from . import lifecycle

            lifecycle.start_from_environment()
    except Exception as error:
        log_failed_start(error)


def _read(switch: Variable, warn: "Callable[[str], None]") -> object:
    try:
        return switch.read(os.environ, parsers.boolean)
    except ValueError as error:
        warn(f"{error}; ignoring it")
        return None


def _is_installed(package: str) -> bool:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    specs = [finder.find_spec(package, None) for finder in finders]
    # A leftover folder of that name is found as a namespace package, whose spec has no origin.
    return any(spec is not None and spec.origin is not None for spec in specs)
