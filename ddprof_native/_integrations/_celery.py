"""Makes each run of a Celery task a request, which has its publisher's ids and labels.

The receivers stay connected for good, and are idle while no profiler runs. To disconnect takes a
lock that a forked child may never get, and a run that outlasts the profiler must still end.
"""

import sys

from .._native import TaskRun
from . import _imports, _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_HEADER = "ddprof_native_origin"
_MAX_HEADER = 4096  # characters

_active: list[bool] = []
_postrun: "Any" = None  # the signal
_runs: dict[int, TaskRun] = {}  # by the id of the task's request, which outlasts both signals


def attach(signals: "Any") -> None:
    """For every pool of Celery's, as they all send these signals from the thread of the run."""
    TaskRun.prepare()
    _connect(signals)
    _patches.on_removal(_active.clear)
    _active.append(True)


@_imports.once_per_module
def _connect(signals: "Any") -> None:
    global _postrun
    _postrun = signals.task_postrun
    signals.before_task_publish.connect(_on_publish, weak=False)
    signals.task_prerun.connect(_on_start, weak=False)
    signals.task_postrun.connect(_on_end, weak=False)
    _reorder(signals.task_prerun, last_if=lambda receiver: receiver is not _on_start)


def _reorder(signal: "Any", last_if: "Callable[[object], bool]") -> None:
    """Has a run enclose the other receivers, which may set our variables and later restore them."""
    with signal.lock:  # which each send() takes too
        signal.receivers[:] = sorted(signal.receivers, key=lambda entry: last_if(entry[1]))


def _on_publish(headers: object = None, **_: object) -> None:
    from binascii import b2a_base64  # Celery has imported it

    if _active and isinstance(headers, dict):
        headers[_HEADER] = b2a_base64(TaskRun.message(), newline=False).decode()


def _on_start(task: "Any" = None, **_: object) -> None:
    request = getattr(task, "request", None)
    if not _active or getattr(request, "called_directly", True):
        return  # or someone else has sent the signal
    if any(entry[1] is not _on_end for entry in _postrun.receivers[-1:]):
        _reorder(_postrun, last_if=lambda receiver: receiver is _on_end)
    message = _take_message(request)
    if not task.request.is_eager:
        _runs[id(request)] = TaskRun(str(task.name), message, _frame_of_run())
    elif not TaskRun.is_in_request():  # where it is a call like any other
        _runs[id(request)] = TaskRun(str(task.name), b"", None)


def _on_end(task: "Any" = None, **_: object) -> None:
    if _runs and (run := _runs.pop(id(getattr(task, "request", None)), None)):
        run.end()


def _take_message(request: "Any") -> bytes:
    """Takes the header out, so that the task sees only the application's own."""
    from binascii import a2b_base64

    header = vars(request).pop(_HEADER, None)
    if isinstance(request.headers, dict) and _HEADER in request.headers:
        others = dict(request.headers)
        header = others.pop(_HEADER)
        request.headers = others or None
    if not isinstance(header, str) or len(header) > _MAX_HEADER:
        return b""
    try:
        return a2b_base64(header, strict_mode=True)
    except ValueError:
        return b""


def _frame_of_run() -> "FrameType | None":
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name != "trace_task":
        frame = frame.f_back
    return frame
