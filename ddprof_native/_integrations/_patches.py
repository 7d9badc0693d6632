"""Patches other libraries and undoes the patches. Others may patch the same things after us."""

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Undo = list[Callable[[], object]]

_ABSENT = object()
_undo: "Undo" = []
_kept_apart: "dict[int, Undo]" = {}  # by the thread that is attaching


def on_removal(undo: "Callable[[], object]") -> None:
    """Calls `undo` when the last profiler stops."""
    _kept_apart.get(_thread.get_ident(), _undo).append(undo)


def apart(undo: "Undo", attach: "Callable[[Any], None]") -> "Callable[[Any], None]":
    """Wraps `attach`, so that its patches go on a list of their own, to be undone sooner."""

    def call(module: object) -> None:
        try:
            _kept_apart[_thread.get_ident()] = undo
            attach(module)
        finally:
            _kept_apart.pop(_thread.get_ident(), None)

    return call


def undo_all(patches: "Undo" = _undo) -> None:
    """Undoes the latest patch first, so that each one is the outermost when it is undone."""
    while True:
        try:
            undo = patches.pop()  # with no test first: a signal handler's fork could empty the list
        except IndexError:
            return
        undo()


def replace(owner: object, name: str, hook: object) -> None:
    """Sets an attribute until removal. If other code has wrapped it by then, it has to stay."""
    original = vars(owner).get(name, _ABSENT)

    def restore() -> None:
        if vars(owner).get(name) is not hook:
            return
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)

    on_removal(restore)
    setattr(owner, name, hook)


def follow(owner: object, name: str, observer: "Callable[..., None]") -> None:
    """After each call of a method that returns, calls `observer` with the same arguments."""
    original = getattr(owner, name)
    active = [True]

    def hook(*args: "Any", **kwargs: "Any") -> "Any":
        result = original(*args, **kwargs)
        if active:
            observer(*args, **kwargs)
        return result

    for attribute in ("__name__", "__qualname__", "__doc__", "__module__"):
        setattr(hook, attribute, getattr(original, attribute))
    hook.__wrapped__ = original  # type: ignore[attr-defined]
    on_removal(active.clear)
    replace(owner, name, hook)
