"""Starts and stops recorders. The hooks that they share are in place while any of them runs."""

import _thread
import os
from _functools import partial  # type: ignore[import-not-found]

from .. import _integrations, _native
from .._errors import ProfilerError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Called in a forked child, where no recorder is running any more.
after_fork: "list[Callable[[], None]]" = []

_users: set[object] = set()  # recorders, and starts that are under way
_lock = _thread.RLock()  # for the hooks; never held while waiting for a recorder
_is_settling = False
_is_hooked: bool | None = False  # None if a change was cut short


def start(made: list[_native.Recorder] | None = None, /, **settings: "Any") -> _native.Recorder:
    """Takes the keywords of Recorder. Raises ProfilerError, naming the cause, if it cannot.

    KeyboardInterrupt may come as any call returns, and the result is then lost. So a caller that
    can outlive one passes the empty list `made`, and stops what is in it after any exception.
    """
    _native.catch_up_with_fork()
    made = [] if made is None else made
    starting = object()
    try:
        _native.check_interpreter()
        _users.add(starting)
        _settle_hooks()
        # Made and stored within one call, where no signal's handler can run.
        made.extend(map(partial.__call__, [partial(_native.Recorder, **settings)]))
        _users.add(made[0])
        return made[0]
    except (OSError, RuntimeError) as error:
        raise ProfilerError(f"cannot start profiling: {error}") from error
    finally:
        _users.discard(starting)
        _settle_hooks()


def stop(recorder: _native.Recorder, flush: bool) -> bytes | None:
    """Returns the profile of a recorder that has no destination. It may be repeated."""
    _native.catch_up_with_fork()
    try:
        return recorder.stop(flush)
    finally:
        _users.discard(recorder)
        _settle_hooks()


def _settle_hooks() -> None:
    """A signal handler or a finalizer may come in again, and leaves its change to the loop."""
    global _is_settling, _is_hooked
    with _lock:
        while not _is_settling and _is_hooked != (wanted := bool(_users)):
            try:
                _is_settling, _is_hooked = True, None
                if wanted:
                    _integrations.install()
                else:
                    _integrations.remove()
                _is_hooked = wanted
            finally:
                _is_settling = False


def _start_afresh_in_child() -> None:
    global _lock, _is_settling
    _lock, _is_settling = _thread.RLock(), False
    _users.clear()
    for callback in after_fork:
        callback()
    _settle_hooks()


if _hooks := _native.fork_hooks(_start_afresh_in_child):  # none in a subinterpreter
    os.register_at_fork(**_hooks)
