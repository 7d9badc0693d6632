"""The marker's limits: parsing them, choosing what to sample, and checking a profile."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import pytest

from .._config import parsers
from .._data import keys
from .._data.model import Labels
from .._data.profile import Profile
from .._data.table import Table
from ..reports._caveats import may_lack_stalls
from ..reports._terminal import name
from ..reports._units import duration, share, size
from .blame import heaviest_stacks

_EXAMPLE = "cpu='200ms', loop_stall='100ms' or alloc='10MB'"
_PARSERS = {
    "cpu": parsers.seconds(0.001, 86400),
    "loop_stall": parsers.seconds(0.001, 3600),
    "alloc": parsers.size(1000, 1 << 50),
}
# At the limit, the estimate's standard error is then under 2%.
_SAMPLES_AT_THE_ALLOC_LIMIT = 4000
_MIN_INTERVAL, _MAX_INTERVAL = 64, 512 << 10


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A test's limits, in seconds and bytes. None means no limit."""

    cpu: float | None = None
    loop_stall: float | None = None
    alloc: int | None = None

    @classmethod
    def read(cls, marks: list[pytest.Mark]) -> Self:
        """For each limit, the first mark that names it wins. Raises TypeError or ValueError."""
        values: dict[str, Any] = {}
        for mark in reversed(marks):
            if mark.args or not mark.kwargs:
                raise TypeError(f"give keywords, such as {_EXAMPLE}")
            for key, value in mark.kwargs.items():
                if key not in _PARSERS:
                    raise TypeError(f"unexpected keyword {key!r}; give {_EXAMPLE}")
                try:
                    values[key] = None if value is None else _PARSERS[key](value)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{key} {error}, not {value!r}") from None
        return cls(**values)

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    def sampling(self) -> dict[str, object]:
        """The keywords for record()."""
        keywords: dict[str, object] = {"stall_threshold": self.loop_stall}
        if self.alloc is not None:
            interval = self.alloc // _SAMPLES_AT_THE_ALLOC_LIMIT
            interval = min(max(interval, _MIN_INTERVAL), _MAX_INTERVAL)
            keywords.update(memory=True, memory_interval=interval)
        return keywords

    def violations(self, profile: Profile) -> list[str]:
        """A message for each limit that was exceeded, saying by how much and where."""
        table = profile._table()
        found = []
        if self.cpu is not None and (cpu := profile.total(keys.CPU_TIME)) > self.cpu * 1e9:
            found.append(
                f"used {duration(cpu)} of CPU, over the limit of {_seconds(self.cpu)}\n\n"
                + heaviest_stacks(table, keys.CPU_TIME)
            )
        # The limit was also the stall threshold, so every stall in the profile exceeds it.
        if self.loop_stall is not None and (lengths := stall_durations(table)):
            found.append(_describe_stalls(table, lengths, self.loop_stall))
        if self.alloc is not None and (allocated := profile.total(keys.ALLOC_SPACE)) > self.alloc:
            found.append(
                f"allocated about {size(allocated)}, over the limit of {size(self.alloc)}\n\n"
                + heaviest_stacks(table, keys.ALLOC_SPACE)
            )
        return found

    def doubts(self, profile: Profile) -> list[str]:
        """A message for each limit that the profile cannot show to have been kept."""
        is_unsure = self.loop_stall is not None and may_lack_stalls(profile._table())
        return ["a loop stall may have been lost at the profiler's caps"] * is_unsure


def stall_durations(table: Table) -> Counter[Any]:
    """How long each loop stall lasted, by its number."""
    lengths = table.by_key(keys.WALL_TIME, lambda labels: labels.get(keys.LOOP_STALL))
    del lengths[None]  # the time outside any stall
    return lengths


def _describe_stalls(table: Table, lengths: Counter[Any], limit: float) -> str:
    [(number, length)] = lengths.most_common(1)
    stall = table.where_labels(lambda labels: labels.get(keys.LOOP_STALL) == number)
    states = stall.by_key(keys.WALL_TIME, lambda labels: labels.get(keys.THREAD_STATE))
    [(where, _)] = stall.by_key(keys.WALL_TIME, _step_of).most_common(1)
    shares = ", ".join(f"{state} {share(wall, length)}" for state, wall in states.most_common())
    others = f"; the longest of {len(lengths)} stalls" if len(lengths) > 1 else ""
    return (
        f"blocked the event loop for {duration(length)}, over the limit of {_seconds(limit)}\n\n"
        f"In {where} ({shares}){others}.\n" + heaviest_stacks(stall, keys.WALL_TIME)
    )


def _step_of(labels: Labels) -> str:
    if keys.TASK_NAME in labels:
        return f"task {name(str(labels[keys.TASK_NAME]))}"
    return "a task or a callback" if keys.OVERFLOW in labels else "a callback"


def _seconds(limit: float) -> str:
    return duration(round(limit * 1e9))
