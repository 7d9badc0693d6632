"""Links each job of a thread pool to the task that submitted it."""

from .. import _native
from . import _patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach_futures(thread_module: "Any") -> None:
    """For ThreadPoolExecutor, and so for run_in_executor() and to_thread()."""
    pool = thread_module.ThreadPoolExecutor
    _patches.replace(pool, "submit", hook(vars(pool)["submit"]))


def hook(function: object, position: int = 1, *, borrows_thread: bool = False) -> "Any":
    """Wraps a function that hands the callable at this position to a worker.

    A borrowed thread is the application's, and gets its own span and labels back after each job.
    """
    wrapper = _native.SubmitHook(function, position, borrows_thread)
    _patches.on_removal(lambda: setattr(wrapper, "is_active", False))
    return wrapper
