"""The protobuf wire format, which is all that pprof needs.

The protobuf package is not used: it would clash with the application's own version of it.
"""

from collections.abc import Iterable, Iterator

UINT64_MASK = (1 << 64) - 1

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_CUT = "a field runs past the end of the data"
_TOO_LONG = "a number is longer than 64 bits"


def signed(number: int) -> int:
    """The int64 that has the bits of a uint64."""
    return number - (1 << 64) if number >> 63 else number


def _varint_at(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number & UINT64_MASK, position
    raise ValueError(_TOO_LONG)


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yields the number and the value of each field of a message. Raises ValueError."""
    position, end = 0, len(data)
    try:
        while position < end:
            # Nearly every key and length is one byte, and a call costs more than all the rest.
            key = data[position]
            position += 1
            if key >= 0x80:
                key, position = _varint_at(data, position - 1)
            kind = key & 7
            if key < 8:
                raise ValueError("a field has the number 0")
            if kind in (_VARINT, _BYTES):
                number = data[position]
                position += 1
                if number >= 0x80:
                    number, position = _varint_at(data, position - 1)
                if kind == _VARINT:
                    yield key >> 3, number
                    continue
            elif kind in (_FIXED64, _FIXED32):
                number = 8 if kind == _FIXED64 else 4
            else:
                raise ValueError(f"a field has the unknown wire type {kind}")
            position += number
            if position > end:
                raise ValueError(_CUT)
            if kind == _BYTES:  # pprof has no fixed-width fields, so those are skipped as unknown
                yield key >> 3, data[position - number : position]
    except IndexError:
        raise ValueError(_CUT) from None


def unpack(packed: bytes) -> list[int]:
    """The numbers of a packed repeated field. Raises ValueError."""
    numbers = []
    number = shift = 0
    for byte in packed:
        if byte < 0x80:
            numbers.append((number | byte << shift) & UINT64_MASK)
            number = shift = 0
        elif shift < 63:
            number |= (byte & 0x7F) << shift
            shift += 7
        else:
            raise ValueError(_TOO_LONG)
    if shift:
        raise ValueError(_CUT)
    return numbers


def pack(numbers: Iterable[int]) -> bytes:
    """Varints, one after another. Raises ValueError for a number that needs over 64 bits."""
    packed = bytearray()
    for number in numbers:
        if not -(1 << 63) <= number <= UINT64_MASK:
            raise ValueError(f"{number} does not fit in 64 bits")
        rest = number & UINT64_MASK
        while rest >= 0x80:
            packed.append(rest & 0x7F | 0x80)
            rest >>= 7
        packed.append(rest)
    return bytes(packed)


def number_fields(*numbers: int, first: int = 1) -> bytes:
    """Consecutive varint fields, leaving out those that are 0, as protobuf does."""
    keyed = ((field << 3 | _VARINT, n) for field, n in enumerate(numbers, first) if n)
    return pack(part for pair in keyed for part in pair)


def bytes_field(field: int, data: bytes) -> bytes:
    """A string, a nested message or a packed field."""
    return pack((field << 3 | _BYTES, len(data))) + data
