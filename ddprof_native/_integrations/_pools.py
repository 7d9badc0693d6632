"""Links each job of a thread pool to the task that submitted it."""

from .. import _native
from . import _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach_futures(thread_module: "Any") -> None:
    """For ThreadPoolExecutor, and so for run_in_executor() and to_thread()."""
    pool = thread_module.ThreadPoolExecutor
    _patches.replace(pool, "submit", _hook(vars(pool)["submit"]))


def attach_anyio(backend_module: "Any") -> None:
    """For AnyIO's own workers, where Starlette and FastAPI run each plain `def` route."""
    backend = backend_module.AsyncIOBackend
    run = vars(backend)["run_sync_in_worker_thread"].__func__
    if run.__code__.co_varnames[:2] == ("cls", "func"):
        _native.learn_queue_frames(run.__code__, backend_module.CapacityLimiter.__aenter__.__code__)
    _patches.replace(backend, "run_sync_in_worker_thread", classmethod(_hook(run)))


def _hook(method: object) -> "Any":
    hook = _native.SubmitHook(method)
    _patches.on_removal(lambda: setattr(hook, "is_active", False))
    return hook
