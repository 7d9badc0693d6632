"""Encodes a table of samples as gzipped pprof.

The protobuf package is not used: it would clash with the application's own version of it.
"""

import functools
import zlib
from collections.abc import Iterator
from itertools import islice

from ... import _native
from .. import keys
from ..model import Frame, Header
from ..table import Table, map_frames

_BATCH = 4096
_GZIP_WINDOW = 31
_MAPPING_ID = 1
_NUMBER, _BYTES = 0, 2  # wire types


def encode(table: Table) -> Iterator[bytes]:
    """A pprof file, in chunks. Raises ValueError for a number that needs over 64 bits."""
    compressor = zlib.compressobj(level=3, wbits=_GZIP_WINDOW)
    yield from map(compressor.compress, _Encoder(table.header).encode(table))
    yield compressor.flush()


def _varint(number: int) -> bytes:
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError(f"{number} does not fit in 64 bits")
    packed, rest = [], number % (1 << 64)
    while rest >= 0x80:
        packed.append(rest & 0x7F | 0x80)
        rest >>= 7
    packed.append(rest)
    return bytes(packed)


@functools.cache
def _tag(kind: str, name: str, wire_type: int) -> bytes:
    return _varint(_native.pprof_field_number(kind, name) << 3 | wire_type)


def _message(kind: str, **fields: int | bytes) -> bytes:
    """Encodes a message of profile.proto. Like protobuf, it leaves out numbers that are 0."""
    encoded = b""
    for name, value in fields.items():
        if isinstance(value, bytes):
            encoded += _tag(kind, name, _BYTES) + _varint(len(value)) + value
        elif value:
            encoded += _tag(kind, name, _NUMBER) + _varint(value)
    return encoded


class _Encoder:
    """Writes each function and location on first use, then the strings, and the samples last."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.output = bytearray()
        self.strings = {"": 0}
        self.functions: dict[tuple[str, str, str, int], int] = {}
        self.locations: dict[Frame, bytes] = {}

    def encode(self, table: Table) -> Iterator[bytes]:
        header = self.header
        for name, unit in header.units.items():
            self.add(sample_type=self.value_type(name, unit))
        # Without a mapping that claims to have symbols, pprof goes looking for a binary.
        has_symbols = {"has_functions": 1, "has_filenames": 1, "has_line_numbers": 1}
        self.add(mapping=_message("Mapping", id=_MAPPING_ID, **has_symbols))
        # Only the stacks and labels in use: what a filter removed must not remain in the file.
        used = list(dict.fromkeys(table.stack_ids))
        located = map_frames([table.stacks[index] for index in used], self.location)
        stacks = {
            index: _message("Sample", location_id=b"".join(reversed(ids)))
            for index, ids in zip(used, located, strict=True)
        }
        label = functools.cache(self.label)
        labels = {
            index: b"".join(map(label, table.label_sets[index].items()))
            for index in dict.fromkeys(table.label_ids)
        }
        timestamp_key = self.string(keys.TIMESTAMP)
        self.add(period_type=self.value_type(*header.period_type))
        if header.comments:
            self.add(comment=b"".join(map(_varint, map(self.string, header.comments))))
        self.add(time_nanos=header.start_ns, duration_nanos=header.duration_ns)
        self.add(period=header.period, default_sample_type=self.string(header.default_type))
        for string in self.strings:
            self.add(string_table=string.encode(errors="replace"))
        yield bytes(self.output)

        rows = zip(
            map(stacks.__getitem__, table.stack_ids),
            map(labels.__getitem__, table.label_ids),
            table.ends,
            *table.values.values(),
            strict=True,
        )
        while batch := tuple(islice(rows, _BATCH)):
            yield _native.pprof_encode_samples(batch, timestamp_key)

    def add(self, **fields: int | bytes) -> None:
        self.output += _message("Profile", **fields)

    def string(self, string: str) -> int:
        return self.strings.setdefault(string, len(self.strings))

    def value_type(self, name: str, unit: str) -> bytes:
        return _message("ValueType", type=self.string(name), unit=self.string(unit))

    def function(self, frame: Frame) -> int:
        system_name = f"{frame.module}.{frame.name}" if frame.module else frame.name
        if not frame.module and "<" in frame.name:
            system_name = ""  # else pprof takes the name for C++, and shows <GC> as nothing
        key = (frame.name, system_name, frame.file, frame.first_line)
        if key not in self.functions:
            number = self.functions[key] = len(self.functions) + 1
            name, system, file = map(self.string, key[:3])
            names = {"name": name, "system_name": system, "filename": file}
            self.add(function=_message("Function", id=number, **names, start_line=frame.first_line))
        return self.functions[key]

    def location(self, frame: Frame) -> bytes:
        """The id of the frame's location, as a varint."""
        if frame not in self.locations:
            number, function = len(self.locations) + 1, self.function(frame)
            line = _message("Line", function_id=function, line=frame.line, column=frame.column)
            self.add(location=_message("Location", id=number, mapping_id=_MAPPING_ID, line=line))
            self.locations[frame] = _varint(number)
        return self.locations[frame]

    def label(self, label: tuple[str, str | int]) -> bytes:
        key, value = label
        if isinstance(value, str):
            message = _message("Label", key=self.string(key), str=self.string(value))
        else:
            # pprof drops a 0 that has no unit. Where a unit is missing, it assumes the key.
            unit = self.header.label_units.get(key, "" if value else key)
            message = _message("Label", key=self.string(key), num=value, num_unit=self.string(unit))
        return _message("Sample", label=message)
