"""Shows the sampler AnyIO's task groups, and links its workers' jobs to their tasks."""

import sys

from . import _patches, _pools, _versions
from ._examples import callback_role, code_of, learn, role
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RUN = "run_sync_in_worker_thread"


def attach(backend_module: "Any") -> None:
    """AnyIO's workers are where Starlette and FastAPI run each plain `def` route."""
    _versions.require("anyio")
    backend = getattr(backend_module, "AsyncIOBackend", None)
    if backend is None:  # before 4.0, the module itself is the backend
        _patches.replace(backend_module, _RUN, _pools.hook(getattr(backend_module, _RUN), 0))
    else:
        _patches.replace(backend, _RUN, classmethod(_pools.hook(vars(backend)[_RUN].__func__)))
    _learn(backend_module)


@once_per_module
def _learn(module: "Any") -> None:
    group = module.TaskGroup
    stream = sys.modules["anyio.streams.memory"].MemoryObjectReceiveStream
    run = getattr(getattr(module, "AsyncIOBackend", module), _RUN)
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
    tasks = [(group, "_tasks")]
    if "_tasks" not in code_of(group.__init__).co_names:  # before 4.2, only the scope lists them
        tasks = [(group, "cancel_scope"), (module.CancelScope, "_tasks")]
    learn("library", {"functions": functions, "groups": [(1, group, tasks, host)]})
