"""Profiles a block of code into memory."""

import os
import threading
from typing import Self

from ._config.settings import RECORDING_DEFAULTS, SAMPLING, Settings
from ._data.profile import Profile, from_bytes
from ._errors import ProfilerError
from ._native import Recorder
from ._runtime import recorders


class Recording:
    """Samples every thread from the start of its `with` block to the end, or until stop()."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._locks: dict[int, threading.RLock] = {}
        self._recorder: Recorder | None = None
        self._pid = 0
        self._stopped = False
        self._data: bytes | None = None
        self._profile: Profile | None = None

    def __enter__(self) -> Self:
        made: list[Recorder] = []
        try:
            with self._lock:
                if self._recorder is not None:
                    raise ProfilerError("a recording is used once; call record() again")
                self._pid = os.getpid()
                self._recorder = recorders.start(made, **self._settings.sampling())
            return self
        except BaseException:
            for recorder in made:
                recorders.stop(recorder, False)
            raise

    def __exit__(self, *exception: object) -> None:
        self._end()

    def stop(self) -> Profile:
        """Ends the recording now, and returns its profile. Safe to repeat."""
        self._end()
        return self.profile

    @property
    def profile(self) -> Profile:
        """What was recorded. Raises ProfilerError until the recording has ended."""
        with self._lock:
            if not self._stopped:
                raise ProfilerError("the profile is ready once the `with` block has ended")
            if self._data is None:
                raise ProfilerError(
                    "the recording belongs to the process that started it, and this is a fork"
                    if os.getpid() != self._pid
                    else "the recording was lost: its sampler did not hand it over in time"
                )
            if self._profile is None:
                self._profile = from_bytes(self._data)
            return self._profile

    @property
    def _lock(self) -> "threading.RLock":
        """Each process has its own lock, as another thread may have held the parent's at a fork."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _end(self) -> None:
        with self._lock:
            if self._recorder is None:
                raise ProfilerError("the recording has not started; use it in a `with` statement")
            if not self._stopped:
                # A signal handler that interrupts this call may call stop() and get the data first.
                self._data = recorders.stop(self._recorder, True) or self._data
                self._stopped = True


def record(**sampling: object) -> Recording:
    """A context manager that profiles its block; afterwards, its `profile` is the result.

    The keywords are the sampling settings of docs/settings.md, and `rate` defaults to 1000. The
    environment is ignored. Recordings can nest, and take no samples from a running Profiler.
    """
    return Recording(Settings(sampling, {}, rows=SAMPLING, defaults=RECORDING_DEFAULTS))
