"""Describes a library's functions and objects to the extension, which learns to read them."""

import sys

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator
    from types import CodeType
    from typing import Any

    Function = tuple[object, ...]


def learn(name: str, examples: "dict[str, object]") -> None:
    """Raises RuntimeError if the library is not laid out as we expect."""
    nothing: dict[str, object] = {"functions": [], "groups": [], "wrappers": []}
    if missing := _native.learn_layout(name, nothing | examples):
        raise RuntimeError(f"cannot find {missing}")


def code_of(function: "Any") -> "CodeType":
    """The code of the library's own function, even if a tracer has wrapped it."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code: CodeType = getattr(function, "__code__", function)
    return code


def nested(function: object, name: str) -> "CodeType | None":
    """The code of a function that is defined inside another, if this version has it."""
    codes = (code for code in code_of(function).co_consts if getattr(code, "co_name", "") == name)
    return next(codes, None)


def role(name: str, function: object, *variables: str) -> "list[Function]":
    """A function's role, from known_code.h. Empty if this version lacks it or those variables."""
    if function is None:
        return []
    code = code_of(function)
    cells = [cell for cell in code.co_cellvars if cell not in code.co_varnames]
    names = [*code.co_varnames, *cells, *code.co_freevars]
    return [(name, code, *map(names.index, variables))] if set(variables) <= set(names) else []


def cell(function: object, name: str, variable: str) -> "tuple[object, int]":
    """The code of a nested function, and the index of a variable in its closure."""
    code = nested(function, name)
    if code is None or variable not in code.co_freevars:
        return None, 0
    return code, code.co_freevars.index(variable)


def callback_role(name: str, function: object, callback: str, subject: str) -> "list[Function]":
    """As role(), for a callback that is defined inside `function`."""
    code, index = cell(function, callback, subject)
    return [] if code is None else [(name, code, index)]


async def _coroutine() -> None:
    pass


async def _generator() -> "AsyncIterator[None]":
    yield


def wrappers() -> "list[tuple[object, object]]":
    """Each kind of awaitable that only forwards to another, with the one it forwards to."""
    coroutine: Any = _coroutine()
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

    pairs = [
        (send, generator),
        (close, generator),
        (coroutine.__await__(), coroutine),
        (anext(Iterator(), None), coroutine),  # type: ignore[call-overload]
        (_native.RequestCoroutine(coroutine), coroutine),
    ]
    send.close()  # otherwise they warn that they were never awaited
    close.close()
    coroutine.close()
    return pairs
