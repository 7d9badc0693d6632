"""Stores samples as columns, so that a million of them take little memory and sum quickly."""

import abc
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from .. import _native
from . import keys
from .model import Frame, Header, Labels, Sample, Stack

_T = TypeVar("_T")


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
        return sum_by(self.stack_ids, self.column(sample_type), len(self.stacks))

    def by_labels(self, sample_type: str) -> list[int]:
        """The sum for each of `label_sets`."""
        return sum_by(self.label_ids, self.column(sample_type), len(self.label_sets))

    def by_both(self, sample_type: str) -> dict[tuple[int, int], int]:
        """The sum for each (stack index, label set index), where it is not 0."""
        pairs, stacks, label_sets = number_pairs(self.stack_ids, self.label_ids)
        sums = sum_by(pairs, self.column(sample_type), len(stacks))
        both = zip(stacks, label_sets, strict=True)
        return {pair: value for pair, value in zip(both, sums, strict=True) if value}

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

    def with_frames(self, change: Callable[[Frame], Frame]) -> "Table":
        """The same rows with every frame changed."""
        return replace(self, stacks=list(map_frames(self.stacks, change)))


class TableCollector(abc.ABC):
    """A collector to which `Profile.replay` may hand its table whole.

    That is fast, and it keeps what the Collector protocol cannot pass: the header, and the
    values of unreadable samples, without which totals would differ from the profile's.
    """

    @abc.abstractmethod
    def _takes_tables(self) -> bool: ...

    @abc.abstractmethod
    def _take(self, table: Table) -> None: ...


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
        index = self._label_sets.setdefault(tuple(labels.items()), len(table.label_sets))
        if index == len(table.label_sets):
            table.label_sets.append(labels)
        table.label_ids.append(index)

        index = self._stacks.setdefault(id(sample.frames), len(table.stacks))
        if index == len(table.stacks):
            table.stacks.append(sample.frames)
        table.stack_ids.append(index)


def from_samples(header: Header, samples: Iterable[Sample]) -> Table:
    """Raises ValueError for a value that needs over 64 bits."""
    builder = TableBuilder(header)
    for sample in samples:
        builder.add(sample)
    return builder.table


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


def sum_by(ids: "array[int]", values: "array[int]", count: int) -> list[int]:
    """Groups `values` by `ids`, and returns the sum for each id from 0 to `count` - 1."""
    return _native.column_sums(ids, values, count)


def number_pairs(
    first: "array[int]", second: "array[int]"
) -> "tuple[array[int], array[int], array[int]]":
    """Numbers the distinct pairs of ids. Returns each row's number, then each pair's two ids."""
    numbers, pairs = (array("I", part) for part in _native.column_pairs(first, second))
    return numbers, pairs[0::2], pairs[1::2]
