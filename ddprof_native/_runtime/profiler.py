"""The always-on profiler that an application starts."""

from . import env_switch, lifecycle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

_COUNTERS = (
    "ticks",
    "samples",
    "unreadable",
    "overflowed",
    "sampler_cpu_ns",
    "uploads_ok",
    "uploads_failed",
    "uploads_dropped",
)


class Profiler:
    """Samples every thread and asyncio task, and sends a profile each `upload_interval`.

    The keywords are the settings of docs/settings.md, such as `service`, `env`, `version`, `tags`,
    `agent_url`, `output_prefix` and `rate`. A setting that is omitted or None is read from the
    environment when the profiler is created. A bad keyword raises ValueError or TypeError.

    Any thread may call any method. A forked child keeps profiling, with its own runtime id.
    """

    def __init__(self, **settings: object) -> None:
        self._state = lifecycle.ProfilerState(**settings)

    def start(self) -> None:
        """Starts sampling, until stop() or the end of the process.

        Replaces a profiler that the environment started or that was inherited through a fork, and
        does nothing when DDPROF_NATIVE_ENABLED is off. Raises ProfilerError if a profiler is
        already running, or if this one cannot run.
        """
        if not env_switch.is_off():
            lifecycle.start(self._state, automatic=False, profiler=self)

    def flush(self) -> None:
        """Sends what has been sampled so far, waiting at most `upload_timeout`."""
        lifecycle.flush(self._state)

    def stop(self, flush: bool = True) -> None:
        """Stops sampling, and sends the last window unless `flush` is false. Safe to repeat."""
        lifecycle.stop(self._state, bool(flush))

    def stats(self) -> "dict[str, Any]":
        """The counters of the current run, or of the last one. docs/usage.md lists them."""
        if self._state.recorder is not None:
            return self._state.recorder.stats()
        rate = self._state.settings.values["rate"]
        return {**dict.fromkeys(_COUNTERS, 0), "rate": rate, "last_error": None}

    def __enter__(self) -> "Self":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
