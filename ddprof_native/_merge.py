"""Joins the tables of several windows, processes or files."""

import os
import re
from array import array
from collections import Counter
from dataclasses import replace

from ._model import LOSSES, PROCESS, Frame, Header, Labels, Stack
from ._table import Table, map_frames, zeros

_LIVE_HEAP = ("heap-space", "heap-live-samples")
_WINDOW_FILE = re.compile(r"(.*\.(\d+))\.\d+\.pprof")  # <prefix>.<pid>.<seq>.pprof


class Merger:
    """Keeps one copy of each stack and label set, so that memory grows only with the rows."""

    def __init__(self) -> None:
        self._first: tuple[Table, str] | None = None  # one table alone needs no work
        self._header: Header | None = None
        self._table = Table(Header(units={}))
        self._frames: dict[Frame, Frame] = {}
        self._stacks: dict[bytes, int] = {}
        self._label_sets: dict[str, dict[tuple[tuple[str, str | int], ...], int]] = {}  # by process
        self._heaps: dict[str, tuple[int, slice]] = {}  # the latest window's end, and its rows

    def add(self, table: Table, path: str = "") -> None:
        """Raises ValueError if the table does not fit with those before it."""
        if self._header is None:
            self._header, self._first = table.header, (table, path)
            return
        self._header = _merged_header(self._header, table.header)
        if self._first is not None:
            self._append(*self._first)
            self._first = None
        self._append(table, path)

    def finish(self) -> Table:
        """All that was added, which must be something."""
        assert self._header is not None
        if self._first is not None:
            return self._first[0]
        self._label_processes()
        return replace(self._table, header=self._header)

    def _append(self, table: Table, path: str) -> None:
        merged = self._table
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

        process, heap = _identities(table.header, path)
        label_sets = [self._label_set(labels, process) for labels in table.label_sets]
        merged.label_ids.extend(map(label_sets.__getitem__, table.label_ids))
        if heap:
            self._keep_latest_heap(heap, table.header.start_ns + table.header.duration_ns, rows)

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

    def _keep_latest_heap(self, heap: str, end: int, rows: slice) -> None:
        """Each window has all that was alive at its end, so a sum would count blocks again."""
        other = self._heaps.setdefault(heap, (end, rows))
        if other[1] is rows:
            return
        if end >= other[0]:
            self._heaps[heap], rows = (end, rows), other[1]
        for name in _LIVE_HEAP:
            if name in self._table.values:
                self._table.values[name][rows] = zeros(rows.stop - rows.start)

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
        label_units=first.label_units | second.label_units,
    )
