"""Starts and stops recorders, and keeps our hooks in other libraries while any recorder runs."""

import _thread
from _functools import partial  # type: ignore[import-not-found]

from .. import _log, _native
from .._errors import ProfilerError
from .._integrations import hooks
from . import listener, process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Running recorders, starts that are in progress, and standby, each with its setting `requests`.
_hook_users: dict[object, bool] = {}
_lock = _thread.RLock()  # guards the hooks; never held while waiting for a recorder
_is_updating = False
_is_hooked: bool | None = False  # None if a change was interrupted
_has_requests: bool | None = False  # likewise


def start(made: list[_native.Recorder] | None = None, /, **settings: "Any") -> _native.Recorder:
    """Takes `requests`, `control` and the keywords of Recorder. Raises ProfilerError, with a cause.

    KeyboardInterrupt can be raised as any call returns, which loses the result. A caller that must
    survive this passes an empty list as `made`, and after any exception stops the recorder in it.
    """
    _native.catch_up_with_fork()
    made = [] if made is None else made
    starting, requests = object(), settings.pop("requests", True)
    control = settings.pop("control", None)  # None for record(), which has no say in it
    try:
        _native.check_interpreter()
        _hook_users[starting] = requests
        _update_hooks()
        # One C call creates the recorder and stores it, so no signal handler can run in between.
        made.extend(map(partial.__call__, [partial(_native.Recorder, **settings)]))
        _hook_users[made[0]] = requests
        if "pyroscope" in settings:
            hooks.pyroscope_recorders.add(made[0])
        if control is not None and (problem := listener.add(made[0], settings, control)):
            _log.once(_log.INFO, f"dump, top and record cannot reach this process: {problem}")
        return made[0]
    except (OSError, RuntimeError) as error:
        raise ProfilerError(f"cannot start profiling: {error}") from error
    finally:
        _hook_users.pop(starting, None)
        _update_hooks()


def stop(recorder: _native.Recorder, flush: bool) -> bytes | None:
    """Stops a recorder, and returns its profile if it has no destination. Safe to repeat."""
    _native.catch_up_with_fork()
    try:
        hooks.pyroscope_recorders.discard(recorder)
        return recorder.stop(flush)
    finally:
        listener.remove(recorder)
        _hook_users.pop(recorder, None)
        _update_hooks()


def keep_hooks(user: object, requests: bool) -> None:
    """Has the hooks stay, with or without a recorder, until release_hooks() or a fork."""
    _hook_users[user] = requests
    _update_hooks()


def release_hooks(user: object) -> None:
    """Undoes keep_hooks(). Safe to repeat."""
    _hook_users.pop(user, None)
    _update_hooks()


def _update_hooks() -> None:
    """If a signal handler or a finalizer re-enters this, the outer call's loop makes its change."""
    global _is_updating, _is_hooked, _has_requests
    with _lock:
        while not _is_updating:
            wanted, wants_requests = bool(_hook_users), True in _hook_users.values()
            if (_is_hooked, _has_requests) == (wanted, wants_requests):
                return
            try:
                _is_updating = True
                if _is_hooked != wanted:
                    _is_hooked = _has_requests = None
                    if wanted:
                        hooks.install()
                    else:
                        hooks.remove()
                    _is_hooked, _has_requests = wanted, False
                else:
                    _has_requests = None
                    hooks.recognise_requests(wants_requests)
                    _has_requests = wants_requests
            finally:
                _is_updating = False


def _forget_parents_recorders() -> None:
    global _lock, _is_updating
    _lock, _is_updating = _thread.RLock(), False
    _hook_users.clear()
    listener.forget()
    hooks.pyroscope_recorders.clear()
    hooks.forget_forker()


process.register_recorders(forget=_forget_parents_recorders, update_hooks=_update_hooks)
