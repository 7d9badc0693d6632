"""Says so when ddtrace's own profiler runs while we upload to Datadog.

We look for its scheduler, which sends its profiles, and not at its settings: there are many ways to
start it, and some that are asked for do not work.
"""

import gc
import os
import sys

from .. import _log
from . import _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SCHEDULER = "ddtrace.profiling.scheduler"

_are_we_uploading: "Callable[[], bool]" = bool
_has_warned = False


def attach(scheduler: "Any") -> None:
    """Notices a start that comes after ours."""
    _patches.follow(scheduler.Scheduler, "_start_service", _warn)


def check(are_we_uploading: "Callable[[], bool]") -> None:
    """Call after each start of ours. The function is asked again whenever theirs starts."""
    global _are_we_uploading
    _are_we_uploading = are_we_uploading
    if _SCHEDULER in sys.modules and not _has_warned and are_we_uploading() and _is_running():
        _warn()


def _is_running() -> bool:
    threads = [each for each in _threads() if str(getattr(each, "name", "")).startswith(_SCHEDULER)]
    if not threads:
        return False
    # Some versions still list a thread that has stopped, and only its scheduler knows.
    names = vars(sys.modules[_SCHEDULER])
    kinds = [names[name] for name in ("Scheduler", "ServerlessScheduler") if name in names]
    stopped = [
        getattr(each, "_worker", None)
        for each in gc.get_referrers(*kinds)
        if any(type(each) is kind for kind in kinds)
        and getattr(getattr(each, "status", None), "name", "") == "STOPPED"
    ]
    return any(thread not in stopped for thread in threads)


def _threads() -> list[object]:
    """They are native in later versions. Earlier ones may have their own copy of `threading`."""
    if native := getattr(sys.modules.get("ddtrace.internal._threads"), "periodic_threads", None):
        return list(native.values())
    threading = getattr(sys.modules.get("ddtrace.internal.periodic"), "threading", None)
    return list(threading.enumerate()) if threading else []


def _warn(*arguments: object, **keywords: object) -> None:
    global _has_warned
    if not _are_we_uploading():
        return
    _has_warned = True
    injected = os.environ.get("DD_INJECTION_ENABLED", "").lower().split(",")
    if "profiler" in map(str.strip, injected):
        remedy = "take `profiler` out of DD_INJECTION_ENABLED, which overrides DD_PROFILING_ENABLED"
    else:
        remedy = "set DD_PROFILING_ENABLED=false, and remove any use of ddtrace.profiling"
    problem = "ddtrace's profiler is running too, so Datadog gets this process's time twice"
    _log.once(_log.WARNING, f"{problem}; to keep only ours, {remedy}")
