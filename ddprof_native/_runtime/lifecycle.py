"""Starts and stops profilers, so that at most one is running in this process.

A start is `automatic` if the environment or a fork caused it, and not the application's own call.

There is no lock. Another thread, a signal handler or a finalizer may call in, or fork, between any
two lines, and none of them may have to wait for a flush. Each change is one operation on a list.
"""

import os

from .. import _log, _native
from .._config import destinations, export_config, process_identity
from .._config.settings import DEFAULT, Settings
from .._errors import ProfilerError
from .._integrations import _ddtrace_profiler
from .._version import VERSION
from . import process, recorders

# A server's workers and then its master may each wait this long, and Docker allows ten seconds.
_ENDING_TIMEOUT = 4.0


class ProfilerState:
    """A profiler's settings, its destinations and its latest recorder."""

    def __init__(self, /, **keywords: object) -> None:
        self.settings = Settings(keywords, os.environ)
        self.addresses = destinations.choose(self.settings)
        self.recorder: _native.Recorder | None = None

    def start_recorder(self, made: list[_native.Recorder] | None = None) -> _native.Recorder:
        """Starts a recorder that sends to the destinations. recorders.start() explains `made`."""
        settings = self.settings
        _log.configure(settings.log_level(), settings.warnings)
        return recorders.start(
            made,
            **settings.sampling(),
            **export_config.recorder_keywords(settings, self.addresses),
            control=settings.values["control"],
            module_names=settings.values["module_names"],
            upload_interval=settings.values["upload_interval"],
            upload_timeout=settings.values["upload_timeout"],
            ending_timeout=self._ending_timeout(),
            version=VERSION,
        )

    def flushes_on_sigterm(self) -> bool:
        """The setting, which by default yields to a program that embeds Python without signals."""
        is_default = self.settings.sources["flush_on_sigterm"] == DEFAULT
        is_on: bool = self.settings.values["flush_on_sigterm"]
        return process.interpreter_handles_signals() if is_default else is_on

    def _ending_timeout(self) -> float:
        is_default = self.settings.sources["upload_timeout"] == DEFAULT
        timeout: float = self.settings.values["upload_timeout"]
        return _ENDING_TIMEOUT if is_default else timeout


class _Run:
    """One run of a profiler, from the beginning of start() to the end of stop()."""

    def __init__(self, owner: ProfilerState, automatic: bool, profiler: object) -> None:
        self.owner = owner
        self.profiler = profiler  # kept alive, as a subclass's finalizer may call stop()
        self.automatic = automatic
        self.recorders: list[_native.Recorder] = []  # empty until its one recorder exists
        self.is_over = False


_runs: list[_Run] = []


def start(owner: ProfilerState, *, automatic: bool, profiler: object = None) -> None:
    """Makes `owner` the running profiler. A run that is not automatic replaces one that is."""
    _native.catch_up_with_fork()
    run = _Run(owner, automatic, profiler)
    try:
        _runs.append(run)
        if _current_run() is run:
            owner.start_recorder(run.recorders)
        elif not automatic and not run.is_over:
            raise ProfilerError("a profiler is already running in this process; stop it first")
        if not run.recorders or run.is_over:
            _end(run, False)
            return
        [owner.recorder] = run.recorders
        for other in _runs.copy():
            if other.automatic and other is not run and not automatic:
                # A flush would delay the application's start for as long as the Agent is slow.
                _end(other, False)
        _update_sigterm_handler()
        _ddtrace_profiler.check(_uploads_to_datadog)
    except BaseException:
        _end(run, False)
        raise


def start_from_environment() -> None:
    """Starts a profiler with the environment's settings, unless one is running."""
    state = ProfilerState()
    if state.addresses:
        start(state, automatic=True)
    else:
        _log.configure(state.settings.log_level(), state.settings.warnings)


def flush(owner: ProfilerState) -> None:
    """Sends the open window, if `owner` is the running profiler."""
    _native.catch_up_with_fork()
    for run in _runs.copy():
        if run.owner is owner and run.recorders and not run.is_over:
            run.recorders[0].flush()


def stop(owner: ProfilerState, flush: bool) -> None:
    """Stops `owner`, if it is the running profiler."""
    _native.catch_up_with_fork()
    for run in reversed(_runs.copy()):
        if run.owner is owner:
            _end(run, flush)


def _stop_all() -> None:
    """Stops the newest run first. While we wait for it, runs that were already stopping finish."""
    _native.catch_up_with_fork()
    for run in reversed(_runs.copy()):
        _end(run, True)


def _current_run() -> _Run | None:
    live = [run for run in _runs.copy() if not run.is_over]
    return min(live, key=lambda run: run.automatic, default=None)


def _uploads_to_datadog() -> bool:
    run = _current_run()
    return run is not None and "datadog" in run.owner.addresses


def _end(run: _Run, flush: bool) -> None:
    """Ends a run. If it is still starting, start() sees `is_over` and calls this again.

    If this call is interrupted, the run stays on the list, and the next stop() or the exit ends it.
    """
    run.is_over = True
    for recorder in run.recorders:
        recorders.stop(recorder, flush)
    try:
        _runs.remove(run)
    except ValueError:
        pass
    _update_sigterm_handler()


def _update_sigterm_handler() -> None:
    def is_wanted() -> bool:
        return any(run.owner.flushes_on_sigterm() for run in _runs.copy())

    applied = None
    while applied != (wanted := is_wanted()):
        process.flush_on_sigterm(applied := wanted)


def _restart_in_child() -> None:
    """The new run is automatic, so that a server's post-fork hook can still start a profiler."""
    current = _current_run()
    for run in _runs:
        run.is_over = True
    _runs.clear()
    process_identity.forget_runtime_id()
    if current is not None:
        try:
            start(current.owner, automatic=True, profiler=current.profiler)
        except Exception as error:
            _log.once(_log.ERROR, f"this forked process runs without the profiler: {error}")


process.register_profiler(restart=_restart_in_child, stop=_stop_all)
