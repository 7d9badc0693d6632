"""Stores samples as columns, so that a million of them take little memory and sum quickly."""

import abc
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from .. import _native
from . import keys
from .model import Frame, Header, Labels, Sample, Stack

_T = TypeVar("_T")
_U = TypeVar("_U")


@dataclass(frozen=True, slots=True)
class Table:
    """One row for each sample. Tables share their parts, so nothing in one may be changed.

    `stacks` and `label_sets` may hold equal entries, and entries that no row uses. Equal frames
    are mostly one object, so cache by `id(frame)`: hashing a Frame is slow.
    """

    header: Header
    stacks: list[Stack] = field(default_factory=list)
    label_sets: list[Labels] = field(default_factory=list)  # without the timestamp
    stack_ids: "array[int]" = field(default_factory=lambda: array("I"))
    label_ids: "array[int]" = field(default_factory=lambda: array("I"))
    ends: "array[int]" = field(default_factory=lambda: array("q"))  # the timestamp, or 0
    values: "dict[str, array[int]]" = field(default_factory=dict)  # in the order of header.units

    def __len__(self) -> int:
        return len(self.stack_ids)

    def samples(self) -> Iterator[Sample]:
        """The rows as objects, each with dicts of its own."""
        types = list(self.values)
        for stack, label_set, end, *values in zip(
            self.stack_ids, self.label_ids, self.ends, *self.values.values(), strict=True
        ):
            labels = self.label_sets[label_set].copy()
            if end:
                labels[keys.TIMESTAMP] = end
            yield Sample(self.stacks[stack], dict(zip(types, values, strict=True)), labels)

    def column(self, sample_type: str) -> "array[int]":
        """Each row's value. All 0 for a type that the table lacks."""
        return self.values.get(sample_type) or zeros(len(self))

    def by_stack(self, sample_type: str) -> list[int]:
        """The sum for each of `stacks`."""
        return _native.column_sums(self.stack_ids, self.column(sample_type), len(self.stacks))

    def by_labels(self, sample_type: str) -> list[int]:
        """The sum for each of `label_sets`."""
        return _native.column_sums(self.label_ids, self.column(sample_type), len(self.label_sets))

    def by_key(self, sample_type: str, key_of: Callable[[Labels], _T]) -> Counter[_T]:
        """The sum for each result of `key_of`, over the label sets whose own sum is not 0."""
        sums = Counter[_T]()
        for labels, value in zip(self.label_sets, self.by_labels(sample_type), strict=True):
            if value:
                sums[key_of(labels)] += value
        return sums

    def by_both(self, *sample_types: str) -> Iterator[tuple[int, ...]]:
        """Each distinct stack index and label set index, then their sums, unless all are 0."""
        numbered = _native.column_pairs(self.stack_ids, self.label_ids)
        ids, pairs = (array("I", part) for part in numbered)  # each row's pair, and the pairs
        stacks, label_sets = pairs[0::2], pairs[1::2]
        sums = [_native.column_sums(ids, self.column(name), len(stacks)) for name in sample_types]
        return (row for row in zip(stacks, label_sets, *sums, strict=True) if any(row[2:]))

    def where_labels(self, wanted: Callable[[Labels], object]) -> "Table":
        """The rows whose labels pass a test, which is made once for each set."""
        return self.where(self.label_ids, bytes(map(bool, map(wanted, self.label_sets))))

    def where_state(self, *states: str) -> "Table":
        """The rows whose thread state is one of these."""
        return self.where_labels(lambda labels: labels.get(keys.THREAD_STATE) in states)

    def where_stack(self, wanted: Callable[[Stack], object]) -> "Table":
        """The rows whose stack passes a test, which is made once for each stack."""
        return self.where(self.stack_ids, bytes(map(bool, map(wanted, self.stacks))))

    def where_row(self, passed: bytes) -> "Table":
        """The rows whose own byte in `passed` is true."""
        return self.where(array("I", range(len(self))), passed)

    def where(self, ids: "array[int]", passed: bytes) -> "Table":
        """The rows for which `passed[ids[row]]` is true."""

        def cut(column: "array[int]") -> "array[int]":
            return array(column.typecode, _native.column_where(column, ids, passed))

        if 0 not in passed:
            return self
        return replace(
            self,
            stack_ids=cut(self.stack_ids),
            label_ids=cut(self.label_ids),
            ends=cut(self.ends),
            values={name: cut(column) for name, column in self.values.items()},
        )

    def only(self, *sample_types: str) -> "Table":
        """The table with only these sample types, so that filtering it copies less."""
        units = {name: unit for name, unit in self.header.units.items() if name in sample_types}
        values = {name: self.values[name] for name in units}
        return replace(self, header=replace(self.header, units=units), values=values)


class TableCollector(abc.ABC):
    """A collector to which `Profile.replay` may hand its table whole.

    That is fast, and it keeps what the Collector protocol cannot pass: the header, and the
    values of unreadable samples, without which totals would differ from the profile's.
    """

    @abc.abstractmethod
    def _take(self, table: Table) -> bool:
        """False if it must be given the samples one at a time instead."""


class TableBuilder:
    """Makes a table of Sample objects. A sample type that `header` lacks is added to it."""

    def __init__(self, header: Header | None = None) -> None:
        header = header or Header(units={})
        columns = {name: zeros(0) for name in header.units}
        self.table = Table(replace(header, units=dict(header.units)), values=columns)
        self._stacks: dict[int, int] = {}  # by identity, as hashing would visit every frame
        self._label_sets: dict[tuple[tuple[str, str | int], ...], int] = {}

    def add(self, sample: Sample) -> None:
        """Appends a row. Raises ValueError for a value that needs over 64 bits."""
        table = self.table
        for name, value in sample.values.items():
            if not -(1 << 63) <= value < 1 << 63:
                raise ValueError(f"{value} does not fit in 64 bits")
            if name not in table.values:
                table.header.units[name] = keys.UNITS.get(name, "count")
                table.values[name] = zeros(len(table))
        for name, column in table.values.items():
            column.append(sample.values.get(name, 0))

        labels = dict(sample.labels)
        end = labels.get(keys.TIMESTAMP)
        if isinstance(end, int) and 0 < end < 1 << 63:
            del labels[keys.TIMESTAMP]
            table.ends.append(end)
        else:
            table.ends.append(0)
        label_set = intern(table.label_sets, labels, self._label_sets, tuple(labels.items()))
        table.label_ids.append(label_set)
        table.stack_ids.append(intern(table.stacks, sample.frames, self._stacks, id(sample.frames)))


def from_samples(header: Header, samples: Iterable[Sample]) -> Table:
    """Raises ValueError for a value that needs over 64 bits."""
    builder = TableBuilder(header)
    for sample in samples:
        builder.add(sample)
    return builder.table


def intern(entries: list[_T], entry: _T, indices: dict[_U, int], key: _U) -> int:
    """The index in `entries` that `indices` has for `key`. For a new key, `entry` is appended."""
    index = indices.setdefault(key, len(entries))
    if index == len(entries):
        entries.append(entry)
    return index


def map_frames(stacks: Sequence[Stack], change: Callable[[Frame], _T]) -> Iterator[tuple[_T, ...]]:
    """Each stack with its frames changed. `change` is called once for each frame object."""
    changed: dict[int, _T] = {}
    for stack in stacks:
        try:
            result = tuple(map(changed.__getitem__, map(id, stack)))
        except KeyError:
            for frame in stack:
                if id(frame) not in changed:
                    changed[id(frame)] = change(frame)
            result = tuple(map(changed.__getitem__, map(id, stack)))
        yield result


def zeros(rows: int) -> "array[int]":
    """A column of values."""
    return array("q", [0]) * rows
