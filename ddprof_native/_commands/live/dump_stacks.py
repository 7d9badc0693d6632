"""Lays out one stack of a dump."""

from collections.abc import Iterator
from itertools import groupby

from ..._data.model import Frame, Stack
from ...reports import _frames, _terminal
from ...reports._units import counted

_MAX_LIBRARIES = 4
_AT_THE_LEAF = 3  # a library's last frames say what is being waited for


def lines(stack: Stack, *, fold: bool) -> Iterator[tuple[str, str]]:
    """The text and the dimmed detail of each line, from the root."""
    runs = [list(run) for _, run in groupby(stack, lambda frame: bool(_frames.library_of(frame)))]
    for run in runs:
        kept = _AT_THE_LEAF if run is runs[-1] else 0
        hidden = run[1 : len(run) - kept] if fold and _frames.library_of(run[0]) else []
        if len(hidden) < 2:
            yield from _without_repeats(run)
            continue
        names = [_terminal.name(name) for name in dict.fromkeys(map(_frames.library_of, hidden))]
        names[_MAX_LIBRARIES:] = ["..."] * (len(names) > _MAX_LIBRARIES)
        yield from _without_repeats(run[:1])
        yield "", f"... {counted(len(hidden), 'frame')} in {', '.join(names)}"
        yield from _without_repeats(run[len(run) - kept :])


def _without_repeats(frames: list[Frame]) -> Iterator[tuple[str, str]]:
    for frame, run in groupby(frames):
        count = len(list(run))
        times = f" ({count:,} times)" if count > 1 else ""
        yield _terminal.name(frame.name) + times, _frames.place(frame)
