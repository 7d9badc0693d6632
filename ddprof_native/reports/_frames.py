"""Names frames, and tells the application's from those of libraries and from markers."""

import functools
import os
import re
from dataclasses import replace

from .._data import keys
from .._data.model import Frame, Stack
from . import _terminal

NO_FRAME = Frame("<no frame>")  # stands for an empty stack, which pprof allows

# One module goes by two names: importlib renames its core once imported, and multiprocessing
# renames the script in a worker.
_USUAL_MODULE = {
    "_frozen_importlib": "importlib._bootstrap",
    "_frozen_importlib_external": "importlib._bootstrap_external",
    "__mp_main__": "__main__",
}

# Libraries are recognised by path alone, as a profile is often read on another machine.
_LIBRARY_PATHS = [
    re.compile(pattern)
    for pattern in (
        r".*(?:^|/)(?:site|dist)-packages/([^/.]+)",
        r"(?:.*/)?lib(?:64)?/python3\.\d+t?/([^/.]+)",
        r"<frozen ([^.>]+)",
        r"<(\w+) generated ",  # by SQLAlchemy or attrs
        r".*/node_modules/((?:@[^/]+/)?[^/]+)",
        r"(node):",
        r".*/pkg/mod/([^@]+)@",
        r".*/\.cargo/registry/src/[^/]+/([^/]+?)-\d",
        r"/rustc/[0-9a-f]+/library/([^/]+)",
        # Go's own packages. Those under a GOPATH start with a host's name, which has a dot.
        r"(?:.*/go(?:-?[\d.]+)?|\$GOROOT)/src/([^/.]+)/.*\.(?:go|s)$",
    )
]


def library_of(frame: Frame) -> str:
    """The package that a frame belongs to, such as `asyncio`; empty for the application's."""
    found = _library_at(frame.file)
    return found[1] if found else ""


def is_marker(frame: Frame) -> bool:
    """Whether the profiler put the frame there, like `<GC>`. Real code has a file."""
    return frame.file == keys.TASK_FILE or (not frame.file and frame.name.startswith("<"))


def is_own(frame: Frame) -> bool:
    """Whether it is the application's code."""
    return not _library_at(frame.file) and not is_marker(frame)


def innermost(stack: Stack) -> Frame:
    """The application's innermost frame, which its author can change. If none, the leaf."""
    return next(filter(is_own, reversed(stack)), stack[-1] if stack else NO_FRAME)


def function_of(frame: Frame) -> Frame:
    """A frame that is equal for every position in one function."""
    return Frame(frame.name, frame.file, frame.first_line, 0, frame.first_line, _module(frame))


def line_of(frame: Frame) -> Frame:
    """A frame that is equal for every position in one line."""
    return Frame(frame.name, frame.file, frame.line, 0, frame.first_line, _module(frame))


def across_versions(frame: Frame) -> Frame:
    """A frame that stays equal when lines move, or the code is checked out somewhere else."""
    if _module(frame) not in ("", "__main__"):
        return Frame(frame.name, module=_module(frame))
    return Frame(frame.name, os.path.basename(frame.file), module=library_of(frame))


def with_module_name(frame: Frame) -> Frame:
    """The frame, renamed to `module.qualname`."""
    module = _module(frame)
    return replace(frame, name=f"{module}.{frame.name}", module="") if module else frame


def place(frame: Frame) -> str:
    """A short `file:line`, relative to the library's package or to the current folder."""
    file = frame.file
    if is_marker(frame):
        return ""
    if (found := _library_at(file)) and not file.startswith("<"):
        file = file[found.start(1) :]
    elif file.startswith("/"):
        try:
            here = os.path.join(os.getcwd(), "")
        except OSError:
            here = "/"
        inside = here != "/" and file.startswith(here)
        file = file.removeprefix(here) if inside else "/".join(file.split("/")[-2:])
    return _terminal.name(file) + (f":{frame.line}" if file and frame.line else "")


def _module(frame: Frame) -> str:
    return _USUAL_MODULE.get(frame.module, frame.module)


@functools.lru_cache(maxsize=1 << 14)
def _library_at(file: str) -> re.Match[str] | None:
    if len(file) > 4096:  # longer than any real path, and the patterns are slow on long text
        return None
    return next(filter(None, (pattern.match(file) for pattern in _LIBRARY_PATHS)), None)
