"""Makes a Table of a pprof file: src/load decodes it, and this resolves and validates its ids.

Files come from anywhere, so every size is bounded.
"""

import contextlib
import functools
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

from ... import _native
from .. import keys
from ..model import Frame, Header, Labels, Stack
from ..table import Table
from . import files
from .files import InputError

MAX_ENTRIES = 10_000_000  # samples, locations, functions and strings together
MAX_FRAMES = 100_000_000  # over the distinct stacks
MAX_SAMPLE_TYPES = 64

# The records that _native.DecodedPprof describes.
_VALUE_TYPE = struct.Struct("2Q")
_FUNCTION = struct.Struct("4Qq")
_LOCATION = struct.Struct("4Q")
_LINE = struct.Struct("Q2q")
_LABEL = struct.Struct("2QqQ")

_Entry = TypeVar("_Entry")
_Label = tuple[str, str | int]
_Progress = Callable[[float], object]


def decode(data: bytes, *, strict: bool = False) -> Table:
    """Decodes gzipped, zstd or raw pprof. Raises ValueError with the cause, in one line.

    `strict` also refuses what `go tool pprof` tolerates but a backend may not: invalid UTF-8, and
    a label key that is repeated in a sample.
    """
    rows, resolve = decode_rows(data, strict=strict)
    return resolve(rows)


def decode_rows(
    data: bytes, *, strict: bool = False, progress: _Progress = lambda done: None
) -> tuple[Table, Callable[[Table], Table]]:
    """Returns a table of columns only, and a function that gives rows their stacks and labels.

    Stacks and labels take most of the time, and a merge drops some rows. Pass each row only once.
    """
    with _explain_errors():
        decoded = _decode(data, -1, progress)
        resolver = _Resolver(decoded, strict)
        header = resolver.header()
        # A second pass costs time, but keeping the samples for later would cost memory.
        if decoded["skipped"]:
            strings = resolver.strings
            key = strings.index(keys.TIMESTAMP) if keys.TIMESTAMP in strings else 0
            decoded.update(_decode(data, key, lambda done: progress(1)))
        return resolver.rows(header), resolver.resolve


@contextlib.contextmanager
def _explain_errors() -> Iterator[None]:
    try:
        yield
    except OverflowError as error:
        limit, what = error.args
        raise ValueError(f"over the limit of {limit:,} {what}") from None
    except InputError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"not a pprof profile, or a damaged one: {error}") from None


def _decode(data: bytes, timestamp_key: int, progress: _Progress) -> "_native.DecodedPprof":
    chunks = files.decompress(data, progress)
    try:
        return _native.pprof_decode(chunks, keys.TIMESTAMP, timestamp_key, MAX_ENTRIES, MAX_FRAMES)
    except ValueError:
        for _ in chunks:  # if the compressed data is damaged or too large, report that instead
            pass
        raise


def _last(records: bytes, typecode: str) -> int:
    """The value of a field that is not repeated. In protobuf, the last one wins."""
    return array(typecode, records or bytes(8))[-1]


def _define(table: dict[int, _Entry], what: str, key: int, entry: _Entry) -> None:
    if key == 0 or key in table:
        raise ValueError(f"a {what} has the {'repeated' if key else 'reserved'} id {key}")
    table[key] = entry


def _in_use(ids: "array[int]", entries: list[bytes]) -> "tuple[array[int], list[bytes]]":
    """Drops the entries that `ids` does not name. Returns the new ids, and the entries left."""
    used = sorted(set(ids))
    if len(used) == len(entries):
        return ids, entries.copy()
    numbers = {old: new for new, old in enumerate(used)}
    return array("I", map(numbers.__getitem__, ids)), [entries[old] for old in used]


class _Resolver:
    """Replaces the ids and string indices of a decoded file with what they refer to."""

    def __init__(self, decoded: "_native.DecodedPprof", strict: bool) -> None:
        self.decoded = decoded
        self.strict = strict
        distinct = [
            raw.decode(errors="strict" if strict else "replace") for raw in decoded["strings"]
        ]
        self.strings = [distinct[index] for index in array("I", decoded["string_table"])]
        if self.strings[:1] != [""]:
            raise ValueError("the string table does not start with an empty string")
        self.locations: dict[int, list[Frame]] = {}
        self.label_units: dict[str, str] = {}
        self.row_count = 0

    def header(self) -> Header:
        decoded = self.decoded
        if len(decoded["sample_type"]) > MAX_SAMPLE_TYPES * _VALUE_TYPE.size:
            raise OverflowError(MAX_SAMPLE_TYPES, "sample types")
        types = self.value_types(decoded["sample_type"])
        units = dict(types)
        if not units or len(units) != len(types):
            raise ValueError("a sample type is repeated" if units else "there is no sample type")
        if len(array("q", decoded["time_nanos"])) > 1:
            raise ValueError("several profiles are joined end to end")
        period_types = self.value_types(decoded["period_type"][-_VALUE_TYPE.size :])
        return Header(
            units=units,
            default_type=self.string(_last(decoded["default_sample_type"], "Q")),
            period=_last(decoded["period"], "q"),
            period_type=period_types[0] if period_types else ("", ""),
            start_ns=_last(decoded["time_nanos"], "q"),
            duration_ns=_last(decoded["duration_nanos"], "q"),
            comments=tuple(map(self.string, array("Q", decoded["comment"]))),
            label_units=self.label_units,
        )

    def rows(self, header: Header) -> Table:
        columns, types = self.decoded["columns"], len(header.units)
        for count in self.decoded["value_counts"]:
            if columns[0] and count != types:
                raise ValueError(f"a sample has {count} values for {types} sample types")
        self.resolve_locations()
        # A merge keeps this object until its end, so free what is no longer needed.
        self.decoded.update({"strings": [], "function": b"", "location": b"", "line": b""})
        table = Table(
            header,
            stack_ids=array("I", columns.pop(0)),
            label_ids=array("I", columns.pop(0)),
            ends=array("q", columns.pop(0)),
            values={name: array("q", columns.pop(0)) for name in header.units},
        )
        self.row_count = len(table)
        return table

    def resolve(self, rows: Table) -> Table:
        stack_ids, stacks = _in_use(rows.stack_ids, self.decoded["stacks"])
        label_ids, label_sets = _in_use(rows.label_ids, self.decoded["label_sets"])
        if len(rows) == self.row_count:  # no rows are left for another call
            self.decoded["stacks"] = []
        with _explain_errors():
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

    def value_types(self, records: bytes) -> list[tuple[str, str]]:
        pairs = _VALUE_TYPE.iter_unpack(records)
        return [(self.string(name), self.string(unit)) for name, unit in pairs]

    def resolve_locations(self) -> None:
        mappings: dict[int, None] = {}
        for key in array("Q", self.decoded["mapping"]):
            _define(mappings, "mapping", key, None)

        functions: dict[int, tuple[str, str, int, str]] = {}
        for key, *indices, first_line in _FUNCTION.iter_unpack(self.decoded["function"]):
            name, full_name, file = map(self.string, indices)
            module = full_name.removesuffix(f".{name}") if full_name.endswith(f".{name}") else ""
            _define(functions, "function", key, (name or full_name, file, first_line, module))

        lines = _LINE.iter_unpack(self.decoded["line"])
        for key, _, address, line_count in _LOCATION.iter_unpack(self.decoded["location"]):
            frames = []  # several where calls were inlined, leaf first
            for function, line, column in islice(lines, line_count):
                if function not in functions:
                    raise ValueError(f"function {function} is missing")
                name, file, first_line, module = functions[function]
                frames.append(Frame(name, file, line, column, first_line, module))
            _define(self.locations, "location", key, frames[::-1] or [Frame(f"{address:#x}")])

    def stacks(self, encoded: list[bytes]) -> list[Stack]:
        """Empties `encoded` as it goes, to keep the peak of memory low."""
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
                    raise OverflowError(MAX_FRAMES, "frames in distinct stacks")
                stacks.append(tuple(chain.from_iterable(locations)))
        except KeyError as error:
            raise ValueError(f"location {error} is missing") from None
        return stacks[::-1]

    def label(self, index: int) -> _Label | None:
        """None for a 0 with no unit, which the format cannot tell from no value at all."""
        key_index, text, number, unit = _LABEL.unpack_from(
            self.decoded["label"], index * _LABEL.size
        )
        key = self.string(key_index)
        if text:
            return key, self.string(text)
        if unit:
            self.label_units[key] = self.string(unit)
        elif not number:
            return None
        return key, number % (1 << 64) if key in keys.UNSIGNED_LABELS else number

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
    seen = {keys.TIMESTAMP}  # the decoder has already taken out the first valid timestamp
    for key, _ in labels:
        if key in seen:
            raise ValueError(f"the label {key!r} is repeated in a sample")
        seen.add(key)
