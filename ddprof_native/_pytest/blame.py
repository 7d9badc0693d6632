"""Finds the stacks that carry most of a cost, and writes them as tracebacks with amounts."""

import linecache
from collections import Counter

from .._data import keys
from .._data.model import Frame, Stack
from .._data.table import Table
from ..reports._frames import function_of, innermost, is_marker, is_own, library_of, place
from ..reports._terminal import name
from ..reports._units import amount

_MAX_STACKS = 3
_MAX_FRAMES = 30
_MIN_FRAME_SHARE = 0.1
_MIN_REMAINING_SHARE = 0.25

_Place = tuple[str, str, int]
_WeightedStacks = list[tuple[Stack, int]]


def heaviest_stacks(table: Table, sample_type: str) -> str:
    """Up to three stacks, outermost call first. An amount includes the calls from that line."""
    pairs = zip(table.stacks, table.by_stack(sample_type), strict=True)
    rest = [(_without_runner(stack), value) for stack, value in pairs if value and stack]
    total = _sum(rest)
    texts: list[str] = []
    while rest and len(texts) < _MAX_STACKS and _sum(rest) >= total * _MIN_REMAINING_SHARE:
        path = _heaviest_path(rest, total * _MIN_FRAME_SHARE)
        texts.append(_render(path, table.header.units[sample_type]))
        shown = tuple(frame for frame, _ in path)
        rest = [(stack, value) for stack, value in rest if not _is_covered(stack, shown)]
    return "\n".join(texts)


def hottest_function(table: Table) -> str:
    """The application's function with the most CPU, counting the libraries that it calls."""
    sums: Counter[str] = Counter()
    for stack, cpu in zip(table.stacks, table.by_stack(keys.CPU_TIME), strict=True):
        if cpu and stack:
            sums[innermost(_without_runner(stack)).name] += cpu
    return max(sums, key=sums.__getitem__, default="")


def _without_runner(stack: Stack) -> Stack:
    """Drops pytest's frames, so that the stack starts in the test, thread or task."""
    hooks = [index for index, frame in enumerate(stack) if frame.module.startswith("pluggy.")]
    stack = stack[hooks[-1] + 1 :] or stack if hooks else stack
    return stack[next((i for i, frame in enumerate(stack) if is_own(frame)), 0) :]


def _is_covered(stack: Stack, shown: Stack) -> bool:
    """Whether `stack` extends `shown`, or only ends on another line of the same function."""
    if len(stack) == len(shown) and function_of(stack[-1]) == function_of(shown[-1]):
        shown = shown[:-1]
    return list(map(_place, stack[: len(shown)])) == list(map(_place, shown))


def _place(frame: Frame) -> _Place:
    return frame.name, frame.file, frame.line


def _sum(stacks: _WeightedStacks) -> int:
    return sum(value for _, value in stacks)


def _heaviest_path(stacks: _WeightedStacks, least: float) -> list[tuple[Frame, int]]:
    """Descends the call tree, as one function's cost is often spread over many whole stacks."""
    path: list[tuple[Frame, int]] = []
    while True:
        depth = len(path)
        branches: dict[_Place, _WeightedStacks] = {}
        for stack, value in stacks:
            if len(stack) > depth:
                branches.setdefault(_place(stack[depth]), []).append((stack, value))
        stacks = max(branches.values(), key=_sum, default=[])
        if not stacks or (path and _sum(stacks) < least):
            return path
        path.append((stacks[0][0][depth], _sum(stacks)))


def _render(path: list[tuple[Frame, int]], unit: str) -> str:
    entries = [_entry(frame, amount(value, unit)) for frame, value in path]
    if len(entries) > _MAX_FRAMES:
        half = _MAX_FRAMES // 2
        entries[half:-half] = [f"{'':12}({len(entries) - _MAX_FRAMES} more frames)\n"]
    return "".join(entries)


def _entry(frame: Frame, cost: str) -> str:
    if is_marker(frame):
        return f"{cost:>10}  {name(frame.name)}\n"
    text = f"{cost:>10}  {place(frame)} in {name(frame.name)}\n"
    source = "" if library_of(frame) else linecache.getline(frame.file, frame.line).strip()
    return f"{text}{'':16}{name(source)}\n" if source else text
