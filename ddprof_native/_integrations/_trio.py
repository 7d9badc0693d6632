"""Shows the sampler Trio's tasks and nurseries, and links to_thread's jobs to their tasks."""

from . import _patches, _pools, _versions
from ._examples import learn, role, wrappers
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def attach(trio: "Any") -> None:
    """Raises RuntimeError if this Trio is not laid out as we expect."""
    _versions.require("trio")
    _learn(trio)
    # Not run_sync() itself, which the application may have imported by name already.
    threads = trio._threads
    _patches.replace(threads, "start_thread_soon", _pools.hook(threads.start_thread_soon, 0))


@once_per_module
def _learn(trio: "Any") -> None:
    core = trio._core._run
    task, nursery = core.Task, core.Nursery
    slots = {
        "runner": "_runner",
        "coroutine": "coro",
        "name": "name",
        "context": "context",
        "nursery": "_parent_nursery",
        "steps": "_schedule_points",
        "abort": "_abort_func",
    }
    functions = [
        *role("RUNS_TRIO", core.run, "runner"),
        *role("RUNS_TRIO_STEPS", core.unrolled_run, "task"),
        *role("WAITS_FOR_GROUP", nursery._nested_child_finished, "self"),
        *role("WAITS_FOR_EVENT", trio.Event.wait),
        *role("WAITS_ON_CHANNEL", trio.MemoryReceiveChannel.receive),
        *role("RUNS_IN_THREAD", trio.to_thread.run_sync),
        *role("WAITS_FOR_WORKER", trio.CapacityLimiter.acquire_on_behalf_of),
    ]
    examples = {
        "task_type": task,
        "runner_tasks": (core.Runner, "tasks"),
        "run_context": core.GLOBAL_RUN_CONTEXT,
        "task_attribute": "task",
        "wait": core.WaitTaskRescheduled,
        "functions": functions,
        "groups": [(2, nursery, [(nursery, "_children")], [(nursery, "_parent_task")])],
        "wrappers": wrappers(),
    }
    learn("trio", examples | {field: (task, slot) for field, slot in slots.items()})
