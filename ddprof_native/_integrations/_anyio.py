"""Shows the sampler AnyIO's task groups, and links its workers' jobs to their tasks."""

import sys

from . import _patches, _pools
from ._examples import callback_role, learn, role
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(backend_module: "Any") -> None:
    """AnyIO's workers are where Starlette and FastAPI run each plain `def` route."""
    backend = backend_module.AsyncIOBackend
    run = vars(backend)["run_sync_in_worker_thread"].__func__
    _patches.replace(backend, "run_sync_in_worker_thread", classmethod(_pools.hook(run)))
    _learn(backend_module)


@once_per_module
def _learn(module: "Any") -> None:
    group = module.TaskGroup
    stream = sys.modules["anyio.streams.memory"].MemoryObjectReceiveStream
    run = vars(module.AsyncIOBackend)["run_sync_in_worker_thread"].__func__
    functions = [
        *role("RUNS_IN_THREAD", run),
        *role("WAITS_FOR_WORKER", module.CapacityLimiter.__aenter__),
        *callback_role("LEAVES_GROUP", group._spawn, "task_done", "self"),
        *role("WAITS_FOR_GROUP", group.__aexit__, "self"),
        *role("WAITS_FOR_GROUP", group.start, "self"),
        *role("WAITS_FOR_EVENT", module.Event.wait),
        *role("WAITS_ON_CHANNEL", stream.receive),
    ]
    host = [(group, "cancel_scope"), (module.CancelScope, "_host_task")]
    learn("library", {"functions": functions, "groups": [(1, group, (group, "_tasks"), host)]})
