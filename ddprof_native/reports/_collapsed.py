"""Collapsed stacks, which most flame graph tools read."""

from collections.abc import Iterator

from .._data.model import Frame
from .._data.table import Table
from . import _frames
from ._paths import Numbering
from ._report import Report
from ._terminal import escape_controls


class CollapsedReport(Report):
    """A line for each distinct stack: its functions, root first, and its value."""

    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        functions = Numbering(_frames.function_of)
        sums = functions.sums(table, sample_type)
        name = list(map(_name, functions.frames)).__getitem__
        for path, value in sorted(sums.items()):
            yield b"%b %d\n" % (b";".join(map(name, path)), value)


def _name(frame: Frame) -> bytes:
    text = frame.name or "?"
    if frame.file:
        text += f" ({frame.file}:{frame.line})" if frame.line else f" ({frame.file})"
    return escape_controls(text).replace(";", r"\x3b").encode()
