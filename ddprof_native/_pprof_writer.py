"""Encodes samples as gzipped pprof."""

import gzip
from collections.abc import Sequence

from . import _pprof_schema as schema
from ._model import Frame, Header, Sample
from ._protobuf import bytes_field, number_fields, pack


def encode(header: Header, samples: Sequence[Sample]) -> bytes:
    """The bytes of a pprof file. Raises ValueError for a number that needs over 64 bits."""
    return gzip.compress(_Encoder(header).encode(samples), compresslevel=6, mtime=0)


class _Encoder:
    """Writes each function and location on first use; the strings go last."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.output = bytearray()
        self.strings = {"": 0}
        self.functions: dict[tuple[str, str, str, int], int] = {}
        self.locations: dict[Frame, int] = {}
        # By identity: equal stacks mostly share one tuple, and hashing it would visit every frame.
        self.stacks: dict[int, bytes] = {}
        self.labels: dict[tuple[str, str | int], bytes] = {}

    def encode(self, samples: Sequence[Sample]) -> bytes:
        header = self.header
        for sample_type in header.units.items():
            self.add(schema.SAMPLE_TYPE, number_fields(*map(self.string, sample_type)))
        for sample in samples:
            values = pack(sample.values.get(name, 0) for name in header.units)
            parts = [self.stack(sample.frames), bytes_field(schema.SAMPLE_VALUES, values)]
            self.add(schema.SAMPLE, b"".join([*parts, *map(self.label, sample.labels.items())]))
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
        return bytes(self.output)

    def add(self, field: int, message: bytes) -> None:
        self.output += bytes_field(field, message)

    def string(self, string: str) -> int:
        return self.strings.setdefault(string, len(self.strings))

    def function(self, frame: Frame) -> int:
        system_name = f"{frame.module}.{frame.name}" if frame.module else frame.name
        key = (frame.name, system_name, frame.file, frame.first_line)
        if key not in self.functions:
            number = self.functions[key] = len(self.functions) + 1
            strings = map(self.string, key[:3])
            self.add(schema.FUNCTION, number_fields(number, *strings, frame.first_line))
        return self.functions[key]

    def location(self, frame: Frame) -> int:
        number = self.locations.get(frame)
        if number is None:
            number = self.locations[frame] = len(self.locations) + 1
            line = number_fields(self.function(frame), frame.line, frame.column)
            message = number_fields(number) + bytes_field(schema.LOCATION_LINE, line)
            self.add(schema.LOCATION, message)
        return number

    def stack(self, frames: tuple[Frame, ...]) -> bytes:
        if id(frames) not in self.stacks:
            packed = pack(map(self.location, reversed(frames)))
            self.stacks[id(frames)] = bytes_field(schema.SAMPLE_LOCATIONS, packed)
        return self.stacks[id(frames)]

    def label(self, label: tuple[str, str | int]) -> bytes:
        if label not in self.labels:
            key, value = label
            if isinstance(value, str):
                message = number_fields(self.string(key), self.string(value))
            else:
                # Only a unit keeps a 0, and the key is what pprof takes for a missing unit.
                unit = self.header.label_units.get(key, "" if value else key)
                message = number_fields(self.string(key), 0, value, self.string(unit))
            self.labels[label] = bytes_field(schema.SAMPLE_LABEL, message)
        return self.labels[label]
