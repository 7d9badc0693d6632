"""The values that a profile is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Protocol

from . import keys


@dataclass(frozen=True, slots=True)
class Frame:
    """A position in a function. An unknown field is 0 or empty."""

    name: str
    file: str = ""
    line: int = 0
    column: int = 0
    first_line: int = 0
    module: str = ""


Stack = tuple[Frame, ...]
Labels = dict[str, str | int]

name_of: Callable[[Frame], str] = attrgetter("name")


def has_function(stack: Stack, function: str) -> bool:
    """Whether a frame has exactly that name."""
    return function in map(name_of, stack)


@dataclass(frozen=True, slots=True)
class Sample:
    """A stack, root first, with its values by sample type and its labels by key."""

    frames: tuple[Frame, ...]
    values: dict[str, int]
    labels: dict[str, str | int]


class Collector(Protocol):
    """Receives the samples of `Profile.replay`, and writes a result of its own."""

    def collect(self, sample: Sample) -> None:
        """Takes one sample."""

    def collect_failed_sample(self) -> None:
        """Records a sample whose stack could not be read."""

    def export(self, path: str) -> None:
        """Writes the result. The collector's owner calls this; `replay` does not."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    """What a pprof file says about all of its samples."""

    units: dict[str, str]  # by sample type, in the order of the columns
    default_type: str = ""
    period: int = 0
    period_type: tuple[str, str] = ("", "")
    start_ns: int = 0
    duration_ns: int = 0
    comments: tuple[str, ...] = ()
    label_units: dict[str, str] = field(default_factory=dict)

    def comment_values(self, key: str) -> list[str]:
        """The values of the comments that read `key=value`."""
        return [c.removeprefix(f"{key}=") for c in self.comments if c.startswith(f"{key}=")]

    def count(self, key: str) -> int:
        """The sum of the numbers in the comments that read `key=number`."""
        values = self.comment_values(key)
        return sum(int(text) for text in values if text.isdecimal() and len(text) < 20)

    def choose_type(self, name: str | None) -> str:
        """`name`, or the default sample type. Raises ValueError if the profile lacks it."""
        if name is None:
            # With no default in the file, pprof takes the last type. Prefer CPU, for ddtrace's.
            usual = (self.default_type, keys.CPU_TIME, *reversed(self.units))
            return next((each for each in usual if each in self.units), keys.CPU_TIME)
        if self.units and name not in self.units:  # a collector that got no sample has none
            raise ValueError(f"no sample type {name!r} among {', '.join(self.units)}")
        return name
