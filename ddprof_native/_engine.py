"""Starts and stops recorders. The hooks that they share are in place while any of them runs."""

import _thread
import os

from ddprof_native import _native, integrations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_lock = _thread.RLock()
_running: "set[_native.Recorder]" = set()
_watches_forks = False


def start(**settings: "Any") -> _native.Recorder:
    """Takes the keywords of Recorder. Raises RuntimeError, naming the cause, if it cannot."""
    global _watches_forks
    with _lock:
        if not _watches_forks:
            _watches_forks = True
            os.register_at_fork(
                before=_native.pause_for_fork,
                after_in_parent=_native.resume_after_fork,
                after_in_child=_forget_in_child,
            )
        _native.check_interpreter()
        if not _running:
            integrations.install()
        try:
            recorder = _native.Recorder(**settings)
            _running.add(recorder)
        finally:
            _remove_idle_hooks()
        return recorder


def stop(recorder: _native.Recorder, flush: bool) -> bytes | None:
    """Returns the profile of a recorder that has no destination. It may be repeated."""
    try:
        return recorder.stop(flush)
    finally:
        with _lock:
            _running.discard(recorder)
            _remove_idle_hooks()


def _remove_idle_hooks() -> None:
    if not _running:
        integrations.remove()


def _forget_in_child() -> None:
    global _lock
    _lock = _thread.RLock()
    _running.clear()
    _remove_idle_hooks()
