"""Builds examples of asyncio's objects, from which the sampler learns their layout.

No example ever runs.
"""

import gc
import sys

from . import _versions
from ._examples import callback_role, cell, learn, nested, role, wrappers
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._examples import Function


class _IdleLoop:
    """A stub with the only methods that a future calls on its loop."""

    def get_debug(self) -> bool:
        return False

    def call_soon(self, *arguments: object, context: object = None) -> None:
        pass


async def _coroutine() -> None:
    pass


@once_per_module
def attach(asyncio: "Any") -> None:
    """Raises RuntimeError if this asyncio is not laid out as we expect."""
    accelerator: Any = sys.modules["_asyncio"]
    loop = _IdleLoop()
    coroutine = _coroutine()
    context = sys.modules["contextvars"].Context()
    # A default name would use up a number, and so change the names of the application's tasks.
    name = "ddprof-native example"
    task = accelerator.Task(coroutine, loop=loop, name=name, context=context)
    task._log_destroy_pending = False
    try:
        learn(
            "asyncio",
            {"task": task, "loop": loop, "coroutine": coroutine, "name": name, "context": context}
            | _callbacks(task)
            | _futures(accelerator, loop)
            | _registry(asyncio, accelerator)
            | _python_classes(asyncio)
            | _handles(asyncio)
            | _combinators(asyncio)
            | {"functions": _loop_functions(asyncio) + _waiting_functions(asyncio)}
            | {"wrappers": wrappers()},
        )
    finally:
        accelerator._unregister_task(task)
        coroutine.close()


@once_per_module
def attach_nested(nest_asyncio: "Any") -> None:
    """nest_asyncio runs the loop by functions of its own."""
    _versions.require("nest_asyncio")
    patch = nest_asyncio._patch_loop
    functions = [
        *role("RUNS_LOOP", nested(patch, "run_forever")),
        *role("RUNS_LOOP", nested(patch, "run_until_complete")),
        *role("RUNS_ITERATION", nested(patch, "_run_once"), "handle", "end_time"),
    ]
    learn("library", {"functions": functions})


def _callbacks(task: "Any") -> "dict[str, object]":
    task.add_done_callback(id)
    task.add_done_callback(repr)
    [more] = (part for part in gc.get_referents(task) if isinstance(part, list))
    partial = sys.modules["functools"].partial(id, task)
    return {
        "first_callback": id,
        "more_callbacks": more,
        "partial": partial,
        "partial_function": id,
        "partial_arguments": partial.args,
    }


def _futures(accelerator: "Any", loop: _IdleLoop) -> "dict[str, object]":
    pending, cancelled, finished = (accelerator.Future(loop=loop) for _ in range(3))
    cancelled.cancel()
    finished.set_result(None)
    return {"pending": pending, "cancelled": cancelled, "finished": finished}


def _registry(asyncio: "Any", accelerator: "Any") -> "dict[str, object]":
    names = vars(asyncio.tasks) | vars(accelerator)
    return {
        "module": accelerator,
        "task_set": names.get("_scheduled_tasks", names.get("_all_tasks")).data,
        "current_tasks": names["_current_tasks"],
        "get_running_loop": accelerator._get_running_loop,
        "set_running_loop": accelerator._set_running_loop,
        "get_name": accelerator.Task.get_name,
    }


def _python_classes(asyncio: "Any") -> "dict[str, object]":
    task = asyncio.tasks._PyTask
    fields = ["_loop", "_state", "_callbacks", "_fut_waiter", "_coro", "_name", "_context"]
    return (
        {"python_future_type": asyncio.futures._PyFuture, "python_task_type": task}
        | {field: (task, field) for field in fields}
        | {field: (object, field) for field in ("_done", "_todo", "_getters")}
    )


def _handles(asyncio: "Any") -> "dict[str, object]":
    loop, timer = asyncio.base_events.BaseEventLoop, asyncio.events.TimerHandle
    return (
        {"loop_type": loop, "handle_type": asyncio.events.Handle, "timer_type": timer}
        | {"_ready": (loop, "_ready")}
        | {field: (timer, field) for field in ("_callback", "_args", "_when")}
    )


def _combinators(asyncio: "Any") -> "dict[str, object]":
    tasks, group = asyncio.tasks, asyncio.TaskGroup
    return {
        "gathering_type": tasks._GatheringFuture,
        "shield": cell(tasks.shield, "_outer_done_callback", "inner"),
        "job": cell(asyncio.futures._chain_future, "_call_check_cancel", "source"),
        "release_waiter": tasks._release_waiter,
        "groups": [(0, group, [(group, "_tasks")], [(group, "_parent_task")])],
    }


def _loop_functions(asyncio: "Any") -> "list[Function]":
    return [
        *role("RUNS_LOOP", asyncio.BaseEventLoop.run_forever),
        *role("RUNS_ITERATION", asyncio.BaseEventLoop._run_once, "handle", "end_time"),
        *role("RUNS_HANDLE", asyncio.Handle._run),
        *role("AWAITS_FUTURE", asyncio.futures._PyFuture.__await__),
        *role("WAKES_TASK", asyncio.tasks._PyTask._Task__wakeup),
    ]


def _waiting_functions(asyncio: "Any") -> "list[Function]":
    tasks, group = asyncio.tasks, asyncio.TaskGroup
    results = getattr(tasks, "_AsCompletedIterator", None)
    return [
        *callback_role("COMPLETES_FUTURE", tasks.gather, "_done_callback", "outer"),
        *callback_role("COMPLETES_FUTURE", tasks.shield, "_inner_done_callback", "outer"),
        *callback_role("COMPLETES_FUTURE", tasks._wait, "_on_completion", "waiter"),
        *role("SLEEPS", tasks.sleep, "h"),
        *role("WAITS_ON_ARGUMENT", tasks._wait),
        *role("WAITS_ON_ARGUMENT", tasks.wait_for),
        *role("WAITS_ON_ARGUMENT", tasks._cancel_and_wait),
        *role("LEAVES_GROUP", group._on_task_done),
        *role("WAITS_FOR_GROUP", group.__aexit__, "self"),
        *role("WAITS_FOR_GROUP", getattr(group, "_aexit", None), "self"),
        *role("WAITS_FOR_EVENT", asyncio.Event.wait),
        *role("WAITS_FOR_EVENT", asyncio.Queue.get),
        *role("WAITS_FOR_EVENT", asyncio.Queue.join),
        # as_completed() is a generator before 3.13, and returns an iterator from then on.
        *role("YIELDS_AS_COMPLETED", tasks.as_completed, "todo"),
        *callback_role("QUEUES_RESULT", tasks.as_completed, "_on_completion", "done"),
        *role("WAITS_FOR_RESULT", nested(tasks.as_completed, "_wait_for_one")),
        *role("QUEUES_RESULT", getattr(results, "_handle_completion", None)),
        *role("WAITS_FOR_RESULT", getattr(results, "_wait_for_one", None), "self"),
    ]
