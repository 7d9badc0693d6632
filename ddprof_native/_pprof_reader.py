"""Decodes and validates a pprof file. Files come from anywhere, so every size is bounded."""

import gzip
import io
import zlib
from collections import defaultdict
from typing import TypeVar

from . import _pprof_schema as schema
from ._model import Frame, Header, Sample
from ._protobuf import fields, pack, signed, unpack

MAX_BYTES = 512 << 20  # of the file, and of its content once unpacked
MAX_ENTRIES = 10_000_000  # samples, locations, functions and strings together
MAX_FRAMES = 100_000_000  # over the distinct stacks
MAX_SAMPLE_TYPES = 64

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MAX_CACHED_LABELS = 100_000  # timestamps never repeat, and must not fill the memory twice
_UNSIGNED_LABELS = {"thread id", "task id", "origin task id", "span id", "local root span id"}

_Entry = TypeVar("_Entry")


class _LimitError(ValueError):
    """The file may be valid, but is too large."""


def read_bounded(stream: io.BufferedIOBase, what: str) -> bytes:
    """Reads to the end. Raises ValueError, calling the data `what`, past MAX_BYTES."""
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        if content.tell() > MAX_BYTES:
            raise _LimitError(f"{what} is over the limit of {MAX_BYTES >> 20} MiB")
    return content.getvalue()


def decode(data: bytes, *, strict: bool = False) -> tuple[Header, list[Sample]]:
    """Decodes gzipped or raw pprof. Raises ValueError with the cause, in one line.

    `strict` also refuses what `go tool pprof` puts up with but a backend may not: invalid UTF-8,
    and a label key that is repeated in a sample.
    """
    if data.startswith(_ZSTD_MAGIC):
        raise ValueError("compressed with zstd; unpack it first, with `zstd -d`")
    if data.startswith(_GZIP_MAGIC):
        try:
            data = read_bounded(gzip.GzipFile(fileobj=io.BytesIO(data)), "the unpacked size")
        except EOFError:
            raise ValueError("cut short: the gzip data ends early") from None
        except (OSError, zlib.error) as error:
            raise ValueError(f"damaged gzip data: {error}") from None
    if not data:
        raise ValueError("empty, so not a pprof profile")
    try:
        return _Decoder(data, strict).decode()
    except _LimitError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"not a pprof profile, or a damaged one: {error}") from None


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


class _Decoder:
    """Fields come in any order, so they are sorted first, then resolved from the strings up."""

    def __init__(self, data: bytes, strict: bool) -> None:
        self.strict = strict
        self.parts: dict[int, list[int | bytes]] = defaultdict(list)
        for count, (field, value) in enumerate(fields(data)):
            if count == MAX_ENTRIES:
                raise _LimitError(f"over the limit of {MAX_ENTRIES:,} samples and table entries")
            self.parts[field].append(value)
        errors = "strict" if strict else "replace"
        self.strings = [_nested(raw).decode(errors=errors) for raw in self.parts[schema.STRING]]
        if self.strings[:1] != [""]:
            raise ValueError("the string table does not start with an empty string")

        self.functions: dict[int, tuple[str, str, int, str]] = {}
        self.locations: dict[int, list[Frame]] = {}
        self.stacks: dict[bytes, tuple[Frame, ...]] = {}
        self.labels: dict[int | bytes, tuple[str, str | int | None]] = {}
        self.label_units: dict[str, str] = {}
        self.frame_count = 0

    def decode(self) -> tuple[Header, list[Sample]]:
        mappings: dict[int, None] = {}
        for message in self.parts[schema.MAPPING]:
            _define(mappings, "mapping", _numbers(message, 1)[0], None)
        for message in self.parts[schema.FUNCTION]:
            self.add_function(message)
        for message in self.parts[schema.LOCATION]:
            self.add_location(message)
        header = self.header()
        types = list(header.units)
        return header, [self.sample(message, types) for message in self.parts[schema.SAMPLE]]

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
            raise _LimitError(f"over the limit of {MAX_SAMPLE_TYPES} sample types")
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
        key, _, address = _numbers(message, 3)
        frames = []  # several where calls were inlined, leaf first
        for field, value in fields(_nested(message)):
            if field == schema.LOCATION_LINE:
                function, line, column = _numbers(value, 3)
                if function not in self.functions:
                    raise ValueError(f"function {function} is missing")
                name, file, first_line, module = self.functions[function]
                frames.append(Frame(name, file, signed(line), signed(column), first_line, module))
        _define(self.locations, "location", key, frames or [Frame(f"{address:#x}")])

    def stack(self, packed: bytes) -> tuple[Frame, ...]:
        frames: list[Frame] = []
        for location in unpack(packed):
            if location not in self.locations:
                raise ValueError(f"location {location} is missing")
            frames += self.locations[location]
            if self.frame_count + len(frames) > MAX_FRAMES:
                raise _LimitError(f"over the limit of {MAX_FRAMES:,} frames in distinct stacks")
        self.frame_count += len(frames)
        stack = self.stacks[packed] = tuple(reversed(frames))
        return stack

    def label(self, message: int | bytes) -> tuple[str, str | int | None]:
        """The key and the value. The format cannot tell a 0 with no unit from no value at all."""
        key_index, text, number, unit = _numbers(message, 4)
        key = self.string(key_index)
        value: str | int | None = None
        if text:
            value = self.string(text)
        elif number or unit:
            value = number if key in _UNSIGNED_LABELS else signed(number)
            if unit:
                self.label_units[key] = self.string(unit)
        if len(self.labels) == _MAX_CACHED_LABELS:
            self.labels.clear()
        label = self.labels[message] = (key, value)
        return label

    def sample(self, message: int | bytes, types: list[str]) -> Sample:
        locations, packed_values = [], []
        labels: dict[str, str | int] = {}
        for field, value in fields(_nested(message)):
            if field == schema.SAMPLE_LABEL:
                key, label = self.labels.get(value) or self.label(value)
                if self.strict and key in labels:
                    raise ValueError(f"the label {key!r} is repeated in a sample")
                if label is not None:
                    labels[key] = label
            elif field == schema.SAMPLE_LOCATIONS:
                locations.append(_packed(value))
            elif field == schema.SAMPLE_VALUES:
                packed_values.append(_packed(value))
        values = unpack(b"".join(packed_values))
        if len(values) != len(types):
            raise ValueError(f"a sample has {len(values)} values for {len(types)} sample types")
        packed = b"".join(locations)
        frames = self.stacks.get(packed) or self.stack(packed)
        return Sample(frames, dict(zip(types, map(signed, values), strict=True)), labels)
