"""Calls us back when the application imports a module, so that we never import it first."""

import _thread
import sys

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[ModuleType], None]

_WARNING = 2
_callbacks: "dict[str, list[Callback]]" = {}
_searching: set[tuple[int, str]] = set()
_reported: set[str] = set()


def when_imported(name: str, callback: "Callback") -> None:
    """Calls `callback(module)` now if it is loaded, and after each import until stop_waiting().

    A module is imported anew after something has taken it out of sys.modules, as ddtrace-run may.
    An error in the callback is reported, and never reaches the application.
    """
    callbacks = _callbacks.setdefault(name, [])
    if callback not in callbacks:
        callbacks.append(callback)
    if _Finder not in sys.meta_path:
        # A new list, as another thread may be in the middle of going through the old one.
        sys.meta_path = [_Finder, *sys.meta_path]
    module = sys.modules.get(name)
    if module is not None and _has_finished_loading(name, module):
        _call(callback, module)


def stop_waiting(name: str, callback: "Callback") -> None:
    """Undoes when_imported()."""
    callbacks = _callbacks.get(name, [])
    if callback in callbacks:
        callbacks.remove(callback)
    if not any(list(_callbacks.values())) and _Finder in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def once_per_module(callback: "Callback") -> "Callback":
    """For what outlasts a stop. An attempt that fails counts, but not one that is interrupted."""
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
        __import__(name)  # waits, if it is another thread that is importing it
    return not is_loading()


def _call(callback: "Callback", module: "ModuleType") -> None:
    try:
        callback(module)
    except Exception as error:
        message = f"profiles will lack what comes from {module.__name__}: {error}"
        if message not in _reported:
            _reported.add(message)
            _native.log(_WARNING, message)


class _Finder:
    """Finds nothing itself, but lends the real finder's result a loader that tells us."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # We meet ourselves in the search, and other hooks of this kind search from the top again.
        search = (_thread.get_ident(), name)
        if not _callbacks.get(name) or search in _searching:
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
    """Stands in until the module runs, which then sees only its real loader."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec: Any = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        if name == "_loader":  # a copy that is still being filled in
            raise AttributeError(name)
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if self._spec.loader is self:
            self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in list(_callbacks.get(self._spec.name, [])):
            _call(callback, module)
