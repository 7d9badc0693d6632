"""Follows a request through asgiref's sync_to_async() and async_to_sync(), which Django uses."""

from .. import _native
from . import _patches, _pools, _versions
from ._examples import learn, role
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(sync: "Any") -> None:
    """asgiref's other executors are ThreadPoolExecutors, which have their hook already."""
    _versions.require("asgiref")
    executor = sync.CurrentThreadExecutor
    submit = _pools.hook(vars(executor)["submit"], borrows_thread=True)
    _patches.replace(executor, "submit", submit)

    call = _native.CallerHook(vars(sync.AsyncToSync)["__call__"])
    _patches.on_removal(lambda: setattr(call, "is_active", False))
    _patches.replace(sync.AsyncToSync, "__call__", call)
    _learn(sync)


@once_per_module
def _learn(sync: "Any") -> None:
    functions = role("WAITS_FOR_SYNC_CODE", sync.SyncToAsync.__call__, "task_context")
    learn("library", {"functions": functions})
