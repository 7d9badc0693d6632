"""Calls us back when the application imports a module, so that we never import it first."""

import sys

from ddprof_native import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[ModuleType], None]

_WARNING = 2
_waiting: "dict[str, list[Callback]]" = {}


def when_imported(name: str, callback: "Callback") -> None:
    """Calls `callback(module)` once: now, or as soon as the module has been imported.

    An error in the callback is reported, and never reaches the application.
    """
    module = sys.modules.get(name)
    if module is not None and _has_finished_loading(name, module):
        _call(callback, module)
        return
    callbacks = _waiting.setdefault(name, [])
    if callback not in callbacks:
        callbacks.append(callback)
    if _Finder not in sys.meta_path:
        # A new list, as another thread may be in the middle of going through the old one.
        sys.meta_path = [_Finder, *sys.meta_path]


def stop_waiting(name: str, callback: "Callback") -> None:
    """Undoes when_imported(), if the callback has not run."""
    callbacks = _waiting.get(name, [])
    if callback in callbacks:
        callbacks.remove(callback)
    _withdraw_if_idle()


def _has_finished_loading(name: str, module: "ModuleType") -> bool:
    def is_loading() -> bool:
        return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))

    if is_loading():
        __import__(name)  # waits, if it is another thread that is importing it
    return not is_loading()


def _withdraw_if_idle() -> None:
    if not any(list(_waiting.values())) and _Finder in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def _call(callback: "Callback", module: "ModuleType") -> None:
    try:
        callback(module)
    except Exception as error:
        _native.log(_WARNING, f"profiles will lack what comes from {module.__name__}: {error!r}")


class _Finder:
    """Finds nothing itself, but lends the real finder's result a loader that tells us."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Taken out for the search, because other hooks of this kind search from the top again.
        callbacks = _waiting.pop(name, None)
        if not callbacks:
            return None
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _waiting[name] = callbacks + _waiting.get(name, [])


class _Loader:
    """Stands in until the module runs, which then sees only its real loader."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(self._spec.name, []):
            _call(callback, module)
        _withdraw_if_idle()
