"""Lays out one stack of a dump."""

from collections.abc import Iterator
from itertools import groupby

from ..._data.model import Frame, Stack
from ...reports import _frames, _terminal
from ...reports._units import counted

_MAX_LIBRARIES = 4
_MAX_RECURSION = 12  # frames in one round
_AT_THE_LEAF = 3  # a library's last frames say what is being waited for
_TRIO_TRAPS = "/trio/_core/_traps.py"  # every one of Trio's waits ends in the same frames there


def lines(stack: Stack, *, fold: bool) -> Iterator[tuple[str, str]]:
    """The text and the dimmed detail of each line, from the root."""
    while fold and len(stack) > 1 and stack[-1].file.endswith(_TRIO_TRAPS):
        stack = stack[:-1]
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
    start = 0
    while start < len(frames):
        size, times = _recursion_at(frames, start)
        suffix = f" ({times:,} times)" if times > 1 and size == 1 else ""
        for frame in frames[start : start + size]:
            yield _terminal.name(frame.name) + suffix, _frames.place(frame)
        if size > 1:
            yield "", f"... those {size} frames, {times:,} times in all"
        start += size * times


def _recursion_at(frames: list[Frame], start: int) -> tuple[int, int]:
    """How many frames repeat from there, and how often they occur. Else 1 and 1."""
    for size in range(1, min(_MAX_RECURSION, (len(frames) - start) // 2) + 1):
        times, unit = 1, frames[start : start + size]
        while frames[start + size * times : start + size * (times + 1)] == unit:
            times += 1
        if times > 1:
            return size, times
    return 1, 1
