"""Decodes and validates a pprof file. Files come from anywhere, so every size is bounded."""

import contextlib
import functools
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from ... import _native
from ..model import TIMESTAMP, Frame, Header, Labels, Stack
from ..table import Table
from . import files, schema
from .files import InputError
from .wire import fields, pack, signed, unpack

MAX_ENTRIES = 10_000_000  # samples, locations, functions and strings together
MAX_FRAMES = 100_000_000  # over the distinct stacks
MAX_SAMPLE_TYPES = 64

_UNSIGNED_LABELS = {"thread id", "task id", "origin task id", "span id", "local root span id"}

_LABEL = struct.Struct("4Q")  # key, string, number, unit

_Entry = TypeVar("_Entry")
_Label = tuple[str, str | int]


def decode(data: bytes, *, strict: bool = False) -> Table:
    """Decodes gzipped, zstd or raw pprof. Raises ValueError with the cause, in one line.

    `strict` also refuses what `go tool pprof` puts up with but a backend may not: invalid UTF-8,
    and a label key that is repeated in a sample.
    """
    rows, complete = decode_rows(data, strict=strict)
    return complete(rows)


def decode_rows(
    data: bytes, *, strict: bool = False, progress: Callable[[float], object] = lambda done: None
) -> tuple[Table, Callable[[Table], Table]]:
    """In two steps, as stacks and labels take most of the time, and not all may be wanted.

    The table has only its columns. The function gives rows their stacks and labels, each once.
    """
    with _explained():
        rest, types, samples = _read(data, 0, 0, progress)
        decoder = _Decoder(rest, strict)
        header = decoder.header()
        # Reading again costs time, but not the file's size in memory.
        if types != len(header.units):
            key = decoder.strings.index(TIMESTAMP) if TIMESTAMP in decoder.strings else 0
            _, _, samples = _read(data, len(header.units), key, lambda done: progress(1))
        return decoder.rows(header, *samples), decoder.complete


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OverflowError as error:
        limit = {
            "entries": f"{MAX_ENTRIES:,} samples and table entries",
            "frames": f"{MAX_FRAMES:,} frames in distinct stacks",
            "types": f"{MAX_SAMPLE_TYPES} sample types",
        }[str(error)]
        raise ValueError(f"over the limit of {limit}") from None
    except InputError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"not a pprof profile, or a damaged one: {error}") from None


def _read(
    data: bytes, types: int, timestamp_key: int, progress: Callable[[float], object]
) -> tuple[bytes, int, tuple[list[bytes], list[bytes], list[bytes], bytes]]:
    content = files.unpack(data, progress)
    try:
        return _native.pprof_read_samples(content, types, timestamp_key, MAX_ENTRIES, MAX_FRAMES)
    except ValueError:
        for _ in content:  # damage to the packing, or a size over the limit, is the truer cause
            pass
        raise


def _nested(value: int | bytes) -> bytes:
    if isinstance(value, int):
        raise ValueError("a number stands where a message or a string belongs")
    return value


def _number(value: int | bytes) -> int:
    if isinstance(value, bytes):
        raise ValueError("a message or a string stands where a number belongs")
    return value


def _packed(value: int | bytes) -> bytes:
    """A repeated number may come packed, or one to a field."""
    return value if isinstance(value, bytes) else pack([value])


def _numbers(message: int | bytes, count: int) -> list[int]:
    """The first `count` fields of a message, which are all numbers."""
    numbers = [0] * count
    for field, value in fields(_nested(message)):
        if field <= count:
            numbers[field - 1] = _number(value)
    return numbers


def _define(table: dict[int, _Entry], what: str, key: int, entry: _Entry) -> None:
    if key == 0 or key in table:
        raise ValueError(f"a {what} has the {'repeated' if key else 'reserved'} id {key}")
    table[key] = entry


def _in_use(ids: "array[int]", entries: list[bytes]) -> "tuple[array[int], list[bytes]]":
    """The entries that `ids` names, and the ids by which they then go."""
    used = sorted(set(ids))
    if len(used) == len(entries):
        return ids, entries.copy()
    numbers = {old: new for new, old in enumerate(used)}
    return array("I", map(numbers.__getitem__, ids)), [entries[old] for old in used]


class _Decoder:
    """Fields come in any order, so they are sorted first, then resolved from the strings up."""

    def __init__(self, data: bytes, strict: bool) -> None:
        self.strict = strict
        self.parts: dict[int, list[int | bytes]] = defaultdict(list)
        for field, value in fields(data):
            self.parts[field].append(value)
        errors = "strict" if strict else "replace"
        self.strings = [_nested(raw).decode(errors=errors) for raw in self.parts[schema.STRING]]
        if self.strings[:1] != [""]:
            raise ValueError("the string table does not start with an empty string")

        self.functions: dict[int, tuple[str, str, int, str]] = {}
        self.locations: dict[int, list[Frame]] = {}
        self.label_units: dict[str, str] = {}
        self.encoded_stacks: list[bytes] = []
        self.encoded_sets: list[bytes] = []
        self.encoded_labels = b""
        self.row_count = 0

    def rows(
        self,
        header: Header,
        columns: list[bytes],
        stacks: list[bytes],
        label_sets: list[bytes],
        labels: bytes,
    ) -> Table:
        mappings: dict[int, None] = {}
        for message in self.parts[schema.MAPPING]:
            _define(mappings, "mapping", _numbers(message, 1)[0], None)
        for message in self.parts[schema.FUNCTION]:
            self.add_function(message)
        for message in self.parts[schema.LOCATION]:
            self.add_location(message)
        self.parts.clear()
        self.encoded_stacks, self.encoded_sets, self.encoded_labels = stacks, label_sets, labels
        table = Table(
            header,
            stack_ids=array("I", columns.pop(0)),
            label_ids=array("I", columns.pop(0)),
            ends=array("q", columns.pop(0)),
            values={name: array("q", columns.pop(0)) for name in header.units},
        )
        self.row_count = len(table)
        return table

    def complete(self, rows: Table) -> Table:
        stack_ids, stacks = _in_use(rows.stack_ids, self.encoded_stacks)
        label_ids, label_sets = _in_use(rows.label_ids, self.encoded_sets)
        if len(rows) == self.row_count:  # nothing is left for another call, so memory can go
            self.encoded_stacks = []
        with _explained():
            return replace(
                rows,
                stack_ids=stack_ids,
                label_ids=label_ids,
                stacks=self.stacks(stacks),
                label_sets=self.label_sets(label_sets),
            )

    def string(self, index: int) -> str:
        if index >= len(self.strings):
            raise ValueError(f"string {index} is missing")
        return self.strings[index]

    def scalar(self, field: int) -> int:
        return _number(self.parts[field][-1]) if self.parts[field] else 0

    def value_type(self, message: int | bytes) -> tuple[str, str]:
        name, unit = _numbers(message, 2)
        return self.string(name), self.string(unit)

    def header(self) -> Header:
        types = self.parts[schema.SAMPLE_TYPE]
        if len(types) > MAX_SAMPLE_TYPES:
            raise OverflowError("types")
        units = dict(map(self.value_type, types))
        if not units or len(units) != len(types):
            raise ValueError("a sample type is repeated" if units else "there is no sample type")
        if len(self.parts[schema.TIME_NANOS]) > 1:
            raise ValueError("several profiles are joined end to end")
        comments = unpack(b"".join(map(_packed, self.parts[schema.COMMENT])))
        return Header(
            units=units,
            default_type=self.string(self.scalar(schema.DEFAULT_SAMPLE_TYPE)),
            period=signed(self.scalar(schema.PERIOD)),
            period_type=self.value_type((self.parts[schema.PERIOD_TYPE] or [b""])[-1]),
            start_ns=signed(self.scalar(schema.TIME_NANOS)),
            duration_ns=signed(self.scalar(schema.DURATION_NANOS)),
            comments=tuple(map(self.string, comments)),
            label_units=self.label_units,
        )

    def add_function(self, message: int | bytes) -> None:
        key, *indices, first_line = _numbers(message, 5)
        name, system_name, file = map(self.string, indices)
        module = system_name.removesuffix(f".{name}") if system_name.endswith(f".{name}") else ""
        function = (name or system_name, file, signed(first_line), module)
        _define(self.functions, "function", key, function)

    def add_location(self, message: int | bytes) -> None:
        numbers = [0, 0, 0]
        frames = []  # several where calls were inlined, leaf first
        for field, value in fields(_nested(message)):
            if field <= len(numbers):
                numbers[field - 1] = _number(value)
            elif field == schema.LOCATION_LINE:
                function, line, column = _numbers(value, 3)
                if function not in self.functions:
                    raise ValueError(f"function {function} is missing")
                name, file, first_line, module = self.functions[function]
                frames.append(Frame(name, file, signed(line), signed(column), first_line, module))
        key, _, address = numbers
        _define(self.locations, "location", key, frames[::-1] or [Frame(f"{address:#x}")])

    def stacks(self, encoded: list[bytes]) -> list[Stack]:
        """Empties `encoded` as it goes."""
        stacks: list[Stack] = []
        inlined = any(len(frames) > 1 for frames in self.locations.values())
        only_frame = {key: frames[0] for key, frames in self.locations.items()}.__getitem__
        frame_count = 0
        try:
            while encoded:
                ids = memoryview(encoded.pop()).cast("Q")[::-1]
                if not inlined:
                    stacks.append(tuple(map(only_frame, ids)))
                    continue
                locations = list(map(self.locations.__getitem__, ids))
                frame_count += sum(map(len, locations))
                if frame_count > MAX_FRAMES:
                    raise OverflowError("frames")
                stacks.append(tuple(chain.from_iterable(locations)))
        except KeyError as error:
            raise ValueError(f"location {error} is missing") from None
        return stacks[::-1]

    def label(self, index: int) -> _Label | None:
        """The format cannot tell a 0 with no unit from no value at all."""
        key_index, text, number, unit = _LABEL.unpack_from(self.encoded_labels, index * _LABEL.size)
        key = self.string(key_index)
        if text:
            return key, self.string(text)
        if unit:
            self.label_units[key] = self.string(unit)
        elif not number:
            return None
        return key, number if key in _UNSIGNED_LABELS else signed(number)

    def label_sets(self, encoded: list[bytes]) -> list[Labels]:
        label = functools.cache(self.label)
        sets = []
        for ids in encoded:
            pairs = list(filter(None, map(label, memoryview(ids).cast("I"))))
            if self.strict:
                _refuse_repeats(pairs)
            sets.append(dict(pairs))
        return sets


def _refuse_repeats(labels: list[_Label]) -> None:
    seen = {TIMESTAMP}  # a valid first one is not among these
    for key, _ in labels:
        if key in seen:
            raise ValueError(f"the label {key!r} is repeated in a sample")
        seen.add(key)
