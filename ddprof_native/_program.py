"""Runs a script, a module or a string as `python` itself would."""

import builtins
import importlib.machinery
import linecache
import os
import pkgutil
import runpy
import sys
import textwrap
import types
from collections.abc import Callable
from functools import partial

# Private, but it is what `python -m` calls, and nothing public runs a module in __main__ for good.
_run_module: Callable[[str, bool], object] = runpy._run_module_as_main  # type: ignore[attr-defined]


class Program:
    """The words that would follow `python`: SCRIPT, -m MODULE or -c CODE, then arguments.

    Raises ValueError if they name no program, and OSError if the script cannot be read.
    """

    def __init__(self, words: list[str]) -> None:
        self.script: str | None = None
        self._source = b""
        self._flag = words[0][:2] if words and words[0].startswith(("-m", "-c")) else ""
        if self._flag:
            words = [words[0][2:], *words[1:]] if words[0][2:] else words[1:]
        elif words[:1] == ["--"]:
            words = words[1:]
        if not words:
            raise ValueError("give a program to run: SCRIPT, -m MODULE or -c CODE")
        self._target, *self._arguments = words
        if not self._flag:
            path = os.path.join(os.getcwd(), self._target)
            if pkgutil.get_importer(path) is None:  # else a folder or a zip file with a __main__
                with open(self._target, "rb") as file:
                    self._source = file.read()
                self.script = path

    def prepare(self) -> Callable[[], object]:
        """Gives the process the program's argv, path and __main__. Calling the result runs it.

        The result adds no Python frame of ours to the stack. Raises SyntaxError.
        """
        main = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __loader__=importlib.machinery.BuiltinImporter)
        if sys.version_info < (3, 14):
            main.__annotations__ = {}
        sys.modules["__main__"] = main
        sys.argv[:] = [self._flag or self._target, *self._arguments]

        if self._flag == "-m":
            _replace_first_path(os.getcwd())
            return partial(_run_module, self._target, True)
        if self._flag == "-c":
            _replace_first_path("")
            return partial(exec, _compile_command(self._target), vars(main))
        if self.script is None:
            _replace_first_path(None)
            sys.path.insert(0, os.path.join(os.getcwd(), self._target))
            return partial(_run_module, "__main__", False)
        _replace_first_path(os.path.dirname(os.path.realpath(self.script)))
        return partial(exec, self._compile_script(self.script, main), vars(main))

    def _compile_script(self, path: str, main: types.ModuleType) -> types.CodeType:
        main.__file__ = path
        if sys.version_info < (3, 15):
            vars(main)["__cached__"] = None
        if path.endswith(".pyc"):
            main.__loader__ = loader = importlib.machinery.SourcelessFileLoader("__main__", path)
            code = loader.get_code("__main__")
            assert code is not None
            return code
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        return compile(self._source, path, "exec", dont_inherit=True)


def hide_our_frames_from_next_traceback() -> None:
    """Call while an exception from the program is on its way out.

    Leaving the exception to the interpreter keeps all that it does about one: the exit status,
    dying by SIGINT after Ctrl-C, and the program's own sys.excepthook.
    """
    original = sys.excepthook

    def hook(
        kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None
    ) -> None:
        sys.excepthook = original
        entry = traceback
        while entry is not None:
            if entry.tb_frame.f_globals.get("__name__") in ("ddprof_native._run", __name__):
                traceback = entry.tb_next
            entry = entry.tb_next
        sys.last_traceback = traceback
        original(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = hook


def _replace_first_path(folder: str | None) -> None:
    """The first entry is the one that python added for us, unless -P or -I kept it out."""
    if not sys.flags.safe_path:
        sys.path[:1] = [] if folder is None else [folder]


def _compile_command(source: str) -> types.CodeType:
    if sys.version_info >= (3, 14):
        source = textwrap.dedent(source)
    code = compile(source, "<string>", "exec", dont_inherit=True)
    if hasattr(linecache, "_interactive_cache"):  # where tracebacks quote the lines of -c
        linecache._register_code(code, source, "<string>")  # type: ignore[attr-defined]
    return code
