"""Builds examples of asyncio's objects, from which the sampler learns their layout.

Nothing of asyncio's is changed, and no example ever runs.
"""

import gc
import sys

from .. import _native
from ._imports import once_per_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable
    from types import CodeType
    from typing import Any


class _IdleLoop:
    """A stub with the only methods that a future calls on its loop."""

    def get_debug(self) -> bool:
        return False

    def call_soon(self, *arguments: object, context: object = None) -> None:
        pass


async def _coroutine() -> None:
    pass


async def _generator() -> "AsyncIterator[None]":
    yield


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
        missing = _native.learn_asyncio(
            {"task": task, "loop": loop, "coroutine": coroutine, "name": name, "context": context}
            | _callbacks(task)
            | _futures(accelerator, loop)
            | _registry(accelerator)
            | _loop(asyncio)
            | _combinators(asyncio)
            | {"wrappers": _wrappers(coroutine)}
        )
    finally:
        accelerator._unregister_task(task)
        coroutine.close()
    if missing:
        raise RuntimeError(f"cannot find {missing}")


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


def _registry(accelerator: "Any") -> "dict[str, object]":
    names = vars(accelerator)
    tasks = names.get("_scheduled_tasks", names.get("_all_tasks"))
    return {
        "module": accelerator,
        "task_set": None if tasks is None else tasks.data,
        "current_tasks": names.get("_current_tasks"),
        "get_running_loop": accelerator._get_running_loop,
        "set_running_loop": accelerator._set_running_loop,
        "get_name": accelerator.Task.get_name,
    }


def _wrappers(coroutine: "Any") -> "list[tuple[object, object]]":
    """Each kind of awaitable that only forwards to another, with the one it forwards to."""
    generator: Any = _generator()
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)  # otherwise a running loop would track the generator
    try:
        send, close = generator.asend(None), generator.aclose()
    finally:
        sys.set_asyncgen_hooks(*hooks)

    class Iterator:
        def __anext__(self) -> object:
            return coroutine

    wrappers = [
        (send, generator),
        (close, generator),
        (coroutine.__await__(), coroutine),
        (anext(Iterator(), None), coroutine),  # type: ignore[call-overload]
    ]
    send.close()  # otherwise they warn that they were never awaited
    close.close()
    return wrappers


def _code(function: "Any") -> "CodeType":
    """The code of asyncio's own function, even if a tracer has wrapped it."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code: CodeType = function.__code__
    return code


def _cell(function: "Callable[..., object]", name: str, variable: str) -> "tuple[object, int]":
    """The code of a nested function, and the index of a variable in its closure."""
    for code in _code(function).co_consts:
        if getattr(code, "co_name", None) == name and variable in code.co_freevars:
            return code, code.co_freevars.index(variable)
    return None, 0


def _loop(asyncio: "Any") -> "dict[str, object]":
    run_once = _code(asyncio.BaseEventLoop._run_once)

    def variable(name: str) -> "tuple[object, int]":
        names = run_once.co_varnames
        return (run_once, names.index(name)) if name in names else (None, 0)

    return {
        "run_forever": _code(asyncio.BaseEventLoop.run_forever),
        "run_handle": _code(asyncio.Handle._run),
        "handle_variable": variable("handle"),
        "end_time_variable": variable("end_time"),
    }


def _combinators(asyncio: "Any") -> "dict[str, object]":
    tasks, group = asyncio.tasks, asyncio.TaskGroup
    return {
        "gathering_type": tasks._GatheringFuture,
        "relays": [
            _cell(tasks.gather, "_done_callback", "outer"),
            _cell(tasks.shield, "_inner_done_callback", "outer"),
            _cell(tasks._wait, "_on_completion", "waiter"),
        ],
        "shield": _cell(tasks.shield, "_outer_done_callback", "inner"),
        "job": _cell(asyncio.futures._chain_future, "_call_check_cancel", "source"),
        "release_waiter": tasks._release_waiter,
        "group_callback": group._on_task_done,
        "group_exit": _code(getattr(group, "_aexit", group.__aexit__)),
        "waits_on_argument": [
            _code(function) for function in (tasks._wait, tasks.wait_for, tasks._cancel_and_wait)
        ],
    }
