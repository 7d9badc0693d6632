"""Standby: the process answers `dump`, `top` and `record`, and samples only while one asks.

The hooks in other libraries are installed, as tasks, names and requests could not be read without
them. Standby lasts until the process ends, and a forked child inherits it.
"""

import os

from .. import _log, _native
from .._config.settings import BY_NAME, SAMPLING, Settings
from .._errors import ProfilerError
from . import listener, process, recorders

_SETTINGS = (BY_NAME["log_level"], BY_NAME["control"], *SAMPLING)
_USER = object()

_settings: Settings | None = None  # while on standby


def start() -> None:
    """Safe to repeat. Raises ProfilerError or RuntimeError, naming the cause."""
    _native.catch_up_with_fork()
    if _settings is not None:
        return
    settings = Settings({}, os.environ, rows=_SETTINGS)
    _log.configure(settings.log_level(), settings.warnings)
    if not settings.values["control"]:
        raise ProfilerError(f"standby needs its socket, and {settings.sources['control']} is false")
    _native.check_interpreter()
    _begin(settings)


def _begin(settings: Settings) -> None:
    global _settings
    _settings = settings
    try:
        recorders.keep_hooks(_USER, settings.values["requests"])
        if problem := listener.add(_USER, settings.sampling(), True):
            raise ProfilerError(f"standby needs its socket, and {problem}")
    except BaseException:
        _stop()
        raise


def _stop() -> None:
    global _settings
    _native.catch_up_with_fork()
    _settings = None
    listener.remove(_USER)
    recorders.release_hooks(_USER)


def _restart_in_child() -> None:
    if _settings is not None:
        try:
            _begin(_settings)
        except Exception as error:
            _log.once(_log.ERROR, f"this forked process is not on standby: {error}")


process.register_standby(restart=_restart_in_child, stop=_stop)
