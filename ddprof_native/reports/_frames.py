"""Tells the application's frames from those of libraries, and from the profiler's markers."""

import functools
import re

from .._model import Frame

# From the path alone, as a profile is often read far from where it was recorded.
_LIBRARY_PATHS = [
    re.compile(pattern)
    for pattern in (
        r".*(?:^|/)(?:site|dist)-packages/([^/.]+)",
        r"(?:.*/)?lib(?:64)?/python3\.\d+t?/([^/.]+)",
        r"<frozen ([^.>]+)",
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
    return _library_at(frame.file)


def is_marker(frame: Frame) -> bool:
    """Whether the profiler put the frame there, like `<GC>`. Real code has a file."""
    return frame.file == "<task>" or (not frame.file and frame.name.startswith("<"))


@functools.lru_cache(maxsize=1 << 14)
def _library_at(file: str) -> str:
    if len(file) > 4096:  # no path is, and the patterns take time on long text
        return ""
    return next((found[1] for each in _LIBRARY_PATHS if (found := each.match(file))), "")
