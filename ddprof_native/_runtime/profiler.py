"""The always-on profiler that an application starts."""

import os

from .. import _log
from .._config import destinations, export_config
from .._config.settings import Settings
from .._version import VERSION
from . import env_switch, lifecycle, recorders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

    from .._native import Recorder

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
    `agent_url`, `output_prefix` and `rate`. One that is left out, or None, comes from the
    environment as it is now. A bad one raises ValueError or TypeError.

    Any thread may call any method. In a forked child it carries on, under the child's identity.
    """

    def __init__(self, **settings: object) -> None:
        self._settings = Settings(settings, os.environ)
        self._addresses = destinations.choose(self._settings)
        self._recorder: Recorder | None = None

    def start(self) -> None:
        """Starts sampling, until stop() or the end of the process.

        Takes over from a profiler that the environment started or that a fork brought along, and
        does nothing when DDPROF_NATIVE_ENABLED is off. Raises ProfilerError if a profiler is
        already running, or if this one cannot run.
        """
        if not env_switch.is_off():
            lifecycle.start(self, automatic=False)

    def flush(self) -> None:
        """Sends what has been sampled so far, waiting at most `upload_timeout`."""
        lifecycle.flush(self)

    def stop(self, flush: bool = True) -> None:
        """Stops sampling, and sends the last window unless `flush` is false. May be repeated."""
        lifecycle.stop(self, bool(flush))

    def stats(self) -> "dict[str, Any]":
        """The counters of the current run, or of the last one. docs/usage.md lists them."""
        if self._recorder is not None:
            return dict(self._recorder.stats())
        rate = self._settings.values["rate"]
        return {**dict.fromkeys(_COUNTERS, 0), "rate": rate, "last_error": None}

    def __enter__(self) -> "Self":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _launch(self, made: "list[Recorder] | None" = None) -> "Recorder":
        values = self._settings.values
        _log.apply(self._settings)
        return recorders.start(
            made,
            **self._settings.sampling(),
            **export_config.recorder_keywords(self._settings, self._addresses),
            module_names=values["module_names"],
            upload_interval=values["upload_interval"],
            upload_timeout=values["upload_timeout"],
            version=VERSION,
        )


def start_automatic() -> None:
    """Starts a profiler from the environment alone, unless one is running."""
    profiler = Profiler()
    if profiler._addresses:
        lifecycle.start(profiler, automatic=True)
    else:
        _log.apply(profiler._settings)
