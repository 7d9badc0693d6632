"""Joins the tables of several windows, processes or files."""

import operator
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from .model import LOSSES, PROCESS, Frame, Header, Labels, Stack
from .pprof.files import naming
from .table import Table, map_frames, zeros

_LIVE_HEAP = ("heap-space", "heap-live-samples")
_WINDOW_FILE = re.compile(r"(.*\.(\d+))\.\d+\.pprof")  # <prefix>.<pid>.<seq>.pprof


@dataclass(frozen=True, slots=True)
class _Part:
    """Rows of one file, and what gives them their stacks and labels."""

    rows: Table
    path: str
    complete: Callable[[Table], Table]

    def table(self) -> Table:
        with naming(self.path):
            return self.complete(self.rows)


@dataclass(frozen=True, slots=True)
class _Snapshot:
    """A window's live heap: some of it in rows that are merged, the rest in rows of its own."""

    end_ns: int
    merged: slice
    rest: _Part


class Merger:
    """Keeps one copy of each stack and label set, so that memory grows only with the rows."""

    def __init__(self) -> None:
        self._first: _Part | None = None  # one table alone needs no work
        self._header: Header | None = None
        self._table = Table(Header(units={}))
        self._frames: dict[Frame, Frame] = {}
        self._stacks: dict[bytes, int] = {}
        self._label_sets: dict[str, dict[tuple[tuple[str, str | int], ...], int]] = {}  # by process
        self._label_units: dict[str, str] = {}
        self._heaps: dict[str, _Snapshot] = {}  # the latest of each

    def add(
        self, rows: Table, path: str = "", complete: Callable[[Table], Table] = lambda rows: rows
    ) -> None:
        """Raises ValueError for a table that is damaged, or does not fit with those before it.

        `complete` gives rows their stacks and labels. It is not asked for those that are dropped.
        """
        part = _Part(rows, path, complete)
        if self._header is None:
            self._header, self._first = rows.header, part
            return
        with naming(path):
            self._header = _merged_header(self._header, rows.header)
        if self._first is not None:
            self._add_window(self._first)
            self._first = None
        self._add_window(part)

    def finish(self) -> Table:
        """All that was added, which must be something. Raises ValueError as `add` does."""
        assert self._header is not None
        if self._first is not None:
            return self._first.table()
        while self._heaps:
            self._append(self._heaps.pop(next(iter(self._heaps))).rest)
        self._label_processes()
        return replace(self._table, header=replace(self._header, label_units=self._label_units))

    def _add_window(self, part: _Part) -> None:
        """Each window has all that was alive at its end, so a sum would count blocks again."""
        header = part.rows.header
        _, heap = _identities(header, part.path)
        if not heap or header.units.keys().isdisjoint(_LIVE_HEAP):
            self._append(part)
            return
        lasting, only_alive = (replace(part, rows=rows) for rows in _split_live_heap(part.rows))
        stale = _Snapshot(header.start_ns + header.duration_ns, self._append(lasting), only_alive)
        latest = self._heaps.setdefault(heap, stale)
        if latest is stale:
            return
        if stale.end_ns >= latest.end_ns:
            self._heaps[heap], stale = stale, latest
        for name in self._table.values.keys() & _LIVE_HEAP:
            self._table.values[name][stale.merged] = zeros(stale.merged.stop - stale.merged.start)

    def _append(self, part: _Part) -> slice:
        """Returns where its rows went."""
        merged, table = self._table, part.table()
        rows = slice(len(merged), len(merged) + len(table))
        for name in table.values:
            if name not in merged.values:
                merged.values[name] = zeros(len(merged))
        for name, column in merged.values.items():
            column.extend(table.column(name))
        merged.ends.extend(table.ends)

        shared = map_frames(table.stacks, lambda frame: self._frames.setdefault(frame, frame))
        stacks = list(map(self._stack, shared))
        merged.stack_ids.extend(map(stacks.__getitem__, table.stack_ids))

        process, _ = _identities(table.header, part.path)
        label_sets = [self._label_set(labels, process) for labels in table.label_sets]
        merged.label_ids.extend(map(label_sets.__getitem__, table.label_ids))
        self._label_units |= table.header.label_units
        return rows

    def _stack(self, stack: Stack) -> int:
        stacks = self._table.stacks
        index = self._stacks.setdefault(array("Q", map(id, stack)).tobytes(), len(stacks))
        if index == len(stacks):
            stacks.append(stack)
        return index

    def _label_set(self, labels: Labels, process: str) -> int:
        label_sets = self._table.label_sets
        known = self._label_sets.setdefault(process, {})
        index = known.setdefault(tuple(labels.items()), len(label_sets))
        if index == len(label_sets):
            label_sets.append(labels)
        return index

    def _label_processes(self) -> None:
        """Threads of different processes can have the same ids and names, but share no GIL."""
        processes = [process for process in self._label_sets if process]
        if len(processes) < 2:
            return
        pids = [process.partition(":")[0] for process in processes]
        seen = Counter[str]()
        label_sets = self._table.label_sets
        for process, pid in zip(processes, pids, strict=True):
            seen[pid] += 1  # containers have the same few pids
            name = pid if seen[pid] == 1 else f"{pid} ({seen[pid]})"
            for index in self._label_sets[process].values():
                label_sets[index] = {PROCESS: name} | label_sets[index]


def _split_live_heap(table: Table) -> tuple[Table, Table]:
    """The rows that a later window leaves something of, and those with only live blocks."""

    def have_values(names: Iterable[str]) -> Iterator[bool]:
        return map(any, zip(zeros(len(table)), *map(table.column, names), strict=True))

    others = table.values.keys() - _LIVE_HEAP
    only_alive = bytes(map(operator.gt, have_values(_LIVE_HEAP), have_values(others)))
    return table.where_row(bytes(map(operator.not_, only_alive))), table.where_row(only_alive)


def _identities(header: Header, path: str) -> tuple[str, str]:
    """What names the process, as `pid:more`, and its heap. Empty where there is not just one."""
    processes, heaps = header.noted("process"), header.noted("heap_id")
    if not processes and (named := _WINDOW_FILE.fullmatch(os.path.abspath(path))):
        processes = [f"{named[2]}:{named[1]}"]  # all that ddtrace's files have to go by
    heaps = heaps or processes
    return processes[0] if len(processes) == 1 else "", heaps[0] if len(heaps) == 1 else ""


def _merged_header(first: Header, second: Header) -> Header:
    """Follows `go tool pprof` for times and the period, but lets the sample types differ."""
    if not first.units.keys() & second.units.keys():
        raise ValueError("has no sample type in common with the files before it")
    for name, unit in second.units.items():
        if first.units.get(name, unit) != unit:
            raise ValueError(f"has {name!r} in {unit!r}, not in {first.units[name]!r} as before")
    losses = {key: first.count(key) + second.count(key) for key in LOSSES}
    comments = [c for c in first.comments + second.comments if c.partition("=")[0] not in losses]
    return Header(
        units=first.units | second.units,
        default_type=first.default_type or second.default_type,
        period=max(h.period for h in (first, second) if h.period_type == first.period_type),
        period_type=first.period_type,
        start_ns=min(filter(None, (first.start_ns, second.start_ns)), default=0),
        duration_ns=min(max(first.duration_ns + second.duration_ns, 0), (1 << 63) - 1),
        comments=(*dict.fromkeys(comments), *(f"{key}={n}" for key, n in losses.items() if n)),
    )
