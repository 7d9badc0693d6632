"""Joins the tables of several windows, processes or files."""

import operator
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from . import keys
from .endpoints import Tallies
from .model import Frame, Header
from .pprof.files import errors_in
from .table import Table, intern, map_frames, zeros

_WINDOW_FILE = re.compile(r"(.*\.(\d+))\.\d+\.pprof")  # <prefix>.<pid>.<seq>.pprof


@dataclass(frozen=True, slots=True)
class _Part:
    """Rows of one file, and the function that resolves their stacks and labels."""

    rows: Table
    path: str
    resolve: Callable[[Table], Table]

    def table(self) -> Table:
        with errors_in(self.path):
            return self.resolve(self.rows)


@dataclass(frozen=True, slots=True)
class _Snapshot:
    """A window's values of the snapshot types, such as the live heap."""

    end_ns: int
    merged: slice  # the rows that also have other values, and so are already in the table
    rest: _Part  # the rows with snapshot values only, added if no later window comes


class Merger:
    """Keeps one copy of each stack and label set, so that memory grows only with the rows."""

    def __init__(self) -> None:
        self._first: _Part | None = None  # one table alone needs no work
        self._header: Header | None = None
        self._endpoints = Tallies()  # kept apart from the header, so that each is parsed once
        self._table = Table(Header(units={}))
        self._frames: dict[Frame, Frame] = {}
        self._stacks: dict[bytes, int] = {}
        self._label_sets: dict[str, dict[object, int]] = defaultdict(dict)  # by process
        self._label_units: dict[str, str] = {}
        self._snapshots: dict[str, _Snapshot] = {}  # the latest, for each heap

    def add(
        self, rows: Table, path: str = "", resolve: Callable[[Table], Table] = lambda rows: rows
    ) -> None:
        """Raises ValueError for a table that is damaged, or does not fit with those before it.

        `resolve` gives rows their stacks and labels. It is not called for rows that are dropped.
        """
        part = _Part(rows, path, resolve)
        header = replace(rows.header, comments=self._endpoints.take(rows.header.comments))
        if self._header is None:
            self._header, self._first = header, part
            return
        with errors_in(path):
            self._header = _merged_header(self._header, header)
        if self._first is not None:
            self._add_window(self._first)
            self._first = None
        self._add_window(part)

    def finish(self) -> Table:
        """The merged table. Call `add` at least once first. Raises ValueError as `add` does."""
        assert self._header is not None
        if self._first is not None:
            return self._first.table()
        while self._snapshots:
            self._append(self._snapshots.pop(next(iter(self._snapshots))).rest)
        self._label_processes()
        comments = self._header.comments + self._endpoints.comments()
        header = replace(self._header, label_units=self._label_units, comments=comments)
        return replace(self._table, header=header)

    def _add_window(self, part: _Part) -> None:
        """Keeps only the latest snapshot of a heap, as a sum would count the same blocks again."""
        header = part.rows.header
        _, heap = _identities(header, part.path)
        if not heap or header.units.keys().isdisjoint(keys.SNAPSHOT_TYPES):
            self._append(part)
            return
        summed, snapshot_only = (replace(part, rows=rows) for rows in _split_snapshot(part.rows))
        older = _Snapshot(header.start_ns + header.duration_ns, self._append(summed), snapshot_only)
        latest = self._snapshots.setdefault(heap, older)
        if latest is older:
            return
        if older.end_ns >= latest.end_ns:
            self._snapshots[heap], older = older, latest
        for name in self._table.values.keys() & keys.SNAPSHOT_TYPES:
            self._table.values[name][older.merged] = zeros(older.merged.stop - older.merged.start)

    def _append(self, part: _Part) -> slice:
        """Returns the range of the merged table that the part's rows now occupy."""
        merged, table = self._table, part.table()
        rows = slice(len(merged), len(merged) + len(table))
        for name in table.values:
            if name not in merged.values:
                merged.values[name] = zeros(len(merged))
        for name, column in merged.values.items():
            column.extend(table.column(name))
        merged.ends.extend(table.ends)

        shared = map_frames(table.stacks, lambda frame: self._frames.setdefault(frame, frame))
        stacks = [
            intern(merged.stacks, stack, self._stacks, array("Q", map(id, stack)).tobytes())
            for stack in shared
        ]
        merged.stack_ids.extend(map(stacks.__getitem__, table.stack_ids))

        process, _ = _identities(table.header, part.path)
        label_sets = [
            intern(merged.label_sets, labels, self._label_sets[process], tuple(labels.items()))
            for labels in table.label_sets
        ]
        merged.label_ids.extend(map(label_sets.__getitem__, table.label_ids))
        self._label_units |= table.header.label_units
        return rows

    def _label_processes(self) -> None:
        """Labels each sample with its process, since thread ids and names repeat between them."""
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
                label_sets[index] = {keys.PROCESS: name} | label_sets[index]


def _split_snapshot(table: Table) -> tuple[Table, Table]:
    """Splits off the rows that have only snapshot values. Returns the others, and then those."""

    def have_values(names: Iterable[str]) -> Iterator[bool]:
        return map(any, zip(zeros(len(table)), *map(table.column, names), strict=True))

    others = table.values.keys() - keys.SNAPSHOT_TYPES
    snapshot_only = bytes(map(operator.gt, have_values(keys.SNAPSHOT_TYPES), have_values(others)))
    return table.where_row(bytes(map(operator.not_, snapshot_only))), table.where_row(snapshot_only)


def _identities(header: Header, path: str) -> tuple[str, str]:
    """The ids of the process, as `pid:token`, and of its heap. Empty unless there is just one."""
    processes, heaps = header.comment_values("process"), header.comment_values("heap_id")
    if not processes and (named := _WINDOW_FILE.fullmatch(os.path.abspath(path))):
        processes = [f"{named[2]}:{named[1]}"]  # ddtrace gives the pid only in the file's name
    heaps = heaps or processes
    return processes[0] if len(processes) == 1 else "", heaps[0] if len(heaps) == 1 else ""


def _merged_header(first: Header, second: Header) -> Header:
    """Follows `go tool pprof` for times and the period, but lets the sample types differ."""
    if not first.units.keys() & second.units.keys():
        raise ValueError("has no sample type in common with the files before it")
    for name, unit in second.units.items():
        if first.units.get(name, unit) != unit:
            raise ValueError(f"has {name!r} in {unit!r}, not in {first.units[name]!r} as before")
    losses = {key: first.count(key) + second.count(key) for key in ("unreadable", *keys.LOSSES)}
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
