"""Formats values for people to read."""

from .._data import keys
from . import _terminal

_TITLES = keys.TITLES | {"cpu": keys.TITLES[keys.CPU_TIME]}  # the second is Go's
NANOSECONDS_IN = {
    "nanoseconds": 1,
    "microseconds": 10**3,
    "milliseconds": 10**6,
    "seconds": 10**9,
}


def amount(value: int, unit: str) -> str:
    """A value of any of pprof's units, such as `1.20 s`, `3.5 MiB` or `1,024`."""
    if unit in NANOSECONDS_IN:
        return duration(value * NANOSECONDS_IN[unit])
    return size(value) if unit == "bytes" else f"{value:,}"


def duration(nanoseconds: int) -> str:
    """In seconds, milliseconds or microseconds, whichever reads best."""
    if abs(nanoseconds) >= 999_950_000:
        return f"{nanoseconds / 1e9:,.2f} s"
    if abs(nanoseconds) >= 100_000:
        return f"{nanoseconds / 1e6:.1f} ms"
    return f"{nanoseconds / 1e3:.1f} us" if nanoseconds else "0"


def size(count: int) -> str:
    """In bytes or their binary multiples."""
    for power, prefix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if abs(count) >= 1 << power:
            return f"{count / (1 << power):,.1f} {prefix}B"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    """Such as `1 thread` or `1,200 samples`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: list[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def share(part: float, whole: float) -> str:
    """As a percentage."""
    return f"{part / whole if whole else 0:.1%}"


def is_memory(sample_type: str) -> bool:
    """Whether it is one of our memory sample types, or one of Go's."""
    return sample_type in keys.MEMORY_TYPES or sample_type.startswith(("alloc", "heap", "inuse"))


def is_sample_count(sample_type: str) -> bool:
    """Whether it only counts the samples behind another type, and so gets no total."""
    if sample_type in keys.UNITS:
        return sample_type not in keys.TITLES
    return sample_type.endswith("-samples")


def title_of(sample_type: str) -> str:
    """What a sentence calls the sample type."""
    return _TITLES.get(sample_type) or _terminal.name(sample_type) or "value"
