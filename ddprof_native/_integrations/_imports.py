"""Calls us back when the application imports a module, so that we never import it first."""

import _thread
import sys

from .. import _log
from . import _versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[ModuleType], None]

_callbacks: "dict[str, Callback]" = {}
_searching: set[tuple[int, str]] = set()


def when_imported(name: str, callback: "Callback") -> None:
    """Calls `callback(module)` now if it is loaded, and after each import until stop_waiting().

    A module is imported again if something removes it from sys.modules, as ddtrace-run may.
    An error in the callback is reported, and never reaches the application.
    """
    _callbacks[name] = callback
    if _Finder not in sys.meta_path:
        # We make a new list, as another thread may be iterating over the old one.
        sys.meta_path = [_Finder, *sys.meta_path]
    module = sys.modules.get(name)
    if module is not None and _has_finished_loading(name, module):
        _call(callback, module)


def forget(name: str) -> None:
    """Undoes one when_imported()."""
    _callbacks.pop(name, None)


def stop_waiting() -> None:
    """Undoes every when_imported()."""
    _callbacks.clear()
    if _Finder in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def once_per_module(callback: "Callback") -> "Callback":
    """For a callback whose effect outlasts a stop. It is retried only if it was interrupted."""
    last = None

    def call(module: "ModuleType") -> None:
        nonlocal last
        if last is module:
            return
        try:
            last = module
            callback(module)
        except (KeyboardInterrupt, SystemExit):
            last = None
            raise

    return call


def _has_finished_loading(name: str, module: "ModuleType") -> bool:
    def is_loading() -> bool:
        return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))

    if is_loading():
        __import__(name)  # waits if another thread is importing it
    return not is_loading()


def _call(callback: "Callback", module: "ModuleType") -> None:
    try:
        callback(module)
    except Exception as error:
        library = _versions.describe(module)
        _log.once(_log.WARNING, f"profiles will lack what comes from {library}: {error}")


class _Finder:
    """Asks the other finders, and wraps the loader that they return in a _Loader."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Prevents recursion: the loop below reaches this finder, and so do other such hooks.
        search = (_thread.get_ident(), name)
        if name not in _callbacks or search in _searching:
            return None
        _searching.add(search)
        try:
            for finder in sys.meta_path:
                find_spec = getattr(finder, "find_spec", None)
                spec: ModuleSpec | None = find_spec(name, path, target) if find_spec else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _searching.discard(search)


class _Loader:
    """Puts the real loader back, runs the module with it, and then calls the callback."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec: Any = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        if name == "_loader":  # not set yet, as while this object is being copied
            raise AttributeError(name)
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if self._spec.loader is self:
            self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._loader.exec_module(module)
        if callback := _callbacks.get(self._spec.name):
            _call(callback, module)
