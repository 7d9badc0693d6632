"""Patches other libraries and undoes the patches. Others may patch the same things after us."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ABSENT = object()
_undo: "list[Callable[[], object]]" = []


def on_removal(undo: "Callable[[], object]") -> None:
    """Calls `undo` when the last profiler stops."""
    _undo.append(undo)


def undo_all() -> None:
    """Undoes the latest patch first, so that each one is the outermost when it is undone."""
    while True:
        try:
            undo = _undo.pop()  # with no test first: a signal handler's fork could empty the list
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
