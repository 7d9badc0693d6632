"""Links each job of a pool of threads or processes to the task that submitted it."""

import sys

from .. import _native
from . import _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_RESUME = "_ddprof_native_resume"
_WORKERS = {"concurrent.futures.process": "_process_worker", "multiprocessing.pool": "worker"}


def attach_futures(thread_module: "Any") -> None:
    """For ThreadPoolExecutor, and so for run_in_executor() and to_thread()."""
    pool = thread_module.ThreadPoolExecutor
    _patches.replace(pool, "submit", hook(vars(pool)["submit"]))


def hook(function: object, position: int = 1, *, borrows_thread: bool = False) -> "Any":
    """Wraps a function that hands the callable at this position to a worker.

    A borrowed thread is the application's, and gets its own span and labels back after each job.
    """
    return _until_removal(_native.SubmitHook(function, position, borrows_thread))


def attach_process_futures(process_module: "Any") -> None:
    """For ProcessPoolExecutor. Its map() submits each chunk."""
    _attach_process_pool(process_module.ProcessPoolExecutor, process_module._CallItem, submit=1)


def attach_multiprocessing(pool_module: "Any") -> None:
    """For Pool. Every kind of map gives the second method what to call for each chunk."""
    _attach_process_pool(
        pool_module.Pool, pool_module.mapstar, apply_async=1, _guarded_task_generation=2
    )


def _attach_process_pool(pool: type, anchor: object, **positions: int) -> None:
    """`anchor` is something that the pool itself pickles by name, so every worker can find it."""
    from itertools import repeat  # both pools have imported it

    _patches.replace(anchor, _RESUME, _native.resume_job)
    # This unpickles as resume_job() where a profiler runs, and elsewhere as getattr().
    lookup = repeat((getattr, (anchor, _RESUME, getattr))).__next__
    resumer = type("Resumer", (), {"__reduce__": lookup, "__call__": getattr})()
    for name, position in positions.items():
        wrapper = _native.SubmitHook(vars(pool)[name], position, False, resumer)
        _patches.replace(pool, name, _until_removal(wrapper))


def _until_removal(wrapper: _native.SubmitHook) -> _native.SubmitHook:
    _patches.on_removal(lambda: setattr(wrapper, "is_active", False))
    return wrapper


def forget_forker() -> None:
    """After a fork: a pool's new worker does not work for whatever made the pool grow."""
    launcher = getattr(sys.modules.get("multiprocessing.popen_fork"), "Popen", None)
    launch = getattr(getattr(launcher, "_launch", None), "__code__", None)
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not launch:
        if frame.f_code.co_name == "_bootstrap":
            return  # a process that was running already has forked in some other way
        frame = frame.f_back
    if frame is None or not _is_worker(frame.f_locals.get("process_obj")):
        return
    _native.become_worker(frame)
    if sys.version_info < (3, 12) and (events := sys.modules.get("asyncio.events")):
        events._set_running_loop(None)  # as later versions do; this one only disowns it


def _is_worker(process: object) -> bool:
    target = getattr(process, "_target", None)
    workers = (getattr(sys.modules.get(module), name, None) for module, name in _WORKERS.items())
    return target is not None and any(target is worker for worker in workers)
