"""Encodes a table of samples as gzipped pprof."""

import zlib
from collections.abc import Iterator
from itertools import islice

from ... import _native
from ..model import TIMESTAMP, Frame, Header, Labels
from ..table import Table, map_frames
from . import schema
from .wire import bytes_field, number_fields, pack

_BATCH = 4096
_GZIP_WINDOW = 31
_MAPPING_ID = 1


def encode(table: Table) -> Iterator[bytes]:
    """A pprof file, in pieces. Raises ValueError for a number that needs over 64 bits."""
    packer = zlib.compressobj(level=3, wbits=_GZIP_WINDOW)
    yield from map(packer.compress, _Encoder(table.header).encode(table))
    yield packer.flush()


class _Encoder:
    """Writes each function and location on first use, then the strings, and the samples last."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.output = bytearray()
        self.strings = {"": 0}
        self.functions: dict[tuple[str, str, str, int], int] = {}
        self.locations: dict[Frame, bytes] = {}
        self.labels: dict[tuple[str, str | int], bytes] = {}

    def encode(self, table: Table) -> Iterator[bytes]:
        header = self.header
        for sample_type in header.units.items():
            self.add(schema.SAMPLE_TYPE, number_fields(*map(self.string, sample_type)))
        # Without a mapping that claims to have symbols, pprof goes looking for a binary.
        has_symbols = number_fields(1, 1, 1, first=schema.MAPPING_HAS_FUNCTIONS)
        self.add(schema.MAPPING, number_fields(_MAPPING_ID) + has_symbols)
        # Only those in use: what a filter took out must not stay behind in the file.
        used = list(dict.fromkeys(table.stack_ids))
        located = map_frames([table.stacks[index] for index in used], self.location)
        stacks = {
            index: bytes_field(schema.SAMPLE_LOCATIONS, b"".join(reversed(ids)))
            for index, ids in zip(used, located, strict=True)
        }
        labels = {i: self.label_set(table.label_sets[i]) for i in dict.fromkeys(table.label_ids)}
        timestamp_key = self.string(TIMESTAMP)
        self.add(schema.PERIOD_TYPE, number_fields(*map(self.string, header.period_type)))
        if header.comments:
            self.add(schema.COMMENT, pack(map(self.string, header.comments)))
        for field, number in (
            (schema.TIME_NANOS, header.start_ns),
            (schema.DURATION_NANOS, header.duration_ns),
            (schema.PERIOD, header.period),
            (schema.DEFAULT_SAMPLE_TYPE, self.string(header.default_type)),
        ):
            self.output += number_fields(number, first=field)
        for string in self.strings:
            self.add(schema.STRING, string.encode(errors="replace"))
        yield bytes(self.output)

        rows = zip(
            map(stacks.__getitem__, table.stack_ids),
            map(labels.__getitem__, table.label_ids),
            table.ends,
            *table.values.values(),
            strict=True,
        )
        while batch := tuple(islice(rows, _BATCH)):
            yield _native.pprof_write_samples(batch, timestamp_key)

    def add(self, field: int, message: bytes) -> None:
        self.output += bytes_field(field, message)

    def string(self, string: str) -> int:
        return self.strings.setdefault(string, len(self.strings))

    def function(self, frame: Frame) -> int:
        system_name = f"{frame.module}.{frame.name}" if frame.module else frame.name
        if not frame.module and "<" in frame.name:
            system_name = ""  # else pprof takes the name for C++, and shows <GC> as nothing
        key = (frame.name, system_name, frame.file, frame.first_line)
        if key not in self.functions:
            number = self.functions[key] = len(self.functions) + 1
            strings = map(self.string, key[:3])
            self.add(schema.FUNCTION, number_fields(number, *strings, frame.first_line))
        return self.functions[key]

    def location(self, frame: Frame) -> bytes:
        """Its id, packed."""
        if frame not in self.locations:
            number = len(self.locations) + 1
            line = number_fields(self.function(frame), frame.line, frame.column)
            message = number_fields(number, _MAPPING_ID) + bytes_field(schema.LOCATION_LINE, line)
            self.add(schema.LOCATION, message)
            self.locations[frame] = pack([number])
        return self.locations[frame]

    def label_set(self, labels: Labels) -> bytes:
        return b"".join([self.labels.get(label) or self.label(label) for label in labels.items()])

    def label(self, label: tuple[str, str | int]) -> bytes:
        key, value = label
        if isinstance(value, str):
            message = number_fields(self.string(key), self.string(value))
        else:
            # Only a unit keeps a 0, and the key is what pprof takes for a missing unit.
            unit = self.header.label_units.get(key, "" if value else key)
            message = number_fields(self.string(key), 0, value, self.string(unit))
        encoded = self.labels[label] = bytes_field(schema.SAMPLE_LABEL, message)
        return encoded
