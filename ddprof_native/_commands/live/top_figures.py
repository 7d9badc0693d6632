"""Sums one window by function and by endpoint, and gives rates over several."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from ..._data import keys
from ..._data.endpoints import Tallies
from ..._data.model import Frame
from ..._data.table import Table
from ...reports import _frames, _labels
from ...reports._paths import Numbering

# What is measured. A thread's wall time and a suspended task's are never added up.
CPU, THREADS, TASKS, GIL, LOCKS = "cpu", "threads", "tasks", "gil", "locks"

_Key = TypeVar("_Key", bound=Hashable)


class ByFunction(NamedTuple):
    """Nanoseconds."""

    own: Counter[Frame]
    in_application: Counter[Frame]  # as `own`, with a library's time given to its caller
    total: Counter[Frame]


class Figures:
    """Those of one window. Each is worked out when a view first needs it, and then kept."""

    def __init__(self, table: Table) -> None:
        self.length_ns = table.header.duration_ns
        self._table = table
        self._by_function: dict[str, ByFunction] = {}

    @functools.cached_property
    def by_endpoint(self) -> dict[str, Counter[str]]:
        """For each measure. What is of no request is under the empty string."""
        table = self._table
        sums: dict[str, Counter[str]] = defaultdict(Counter)
        columns = map(table.by_labels, (keys.CPU_TIME, keys.WALL_TIME, keys.LOCK_WAIT))
        for labels, cpu, wall, locked in zip(table.label_sets, *columns, strict=True):
            endpoint = _labels.endpoint_of(labels)
            sums[CPU][endpoint] += cpu
            sums[TASKS if _labels.is_awaiting(labels) else THREADS][endpoint] += wall
            sums[GIL][endpoint] += wall * (labels.get(keys.THREAD_STATE) == keys.GIL_WAIT)
            sums[LOCKS][endpoint] += locked
        return sums

    @functools.cached_property
    def tallies(self) -> Tallies:
        """The requests that ended in the window."""
        return Tallies(self._table.header.comments)

    @functools.cached_property
    def deadlocks(self) -> int:
        """How many there are."""
        numbers = self._table.by_key(keys.WALL_TIME, lambda labels: labels.get(keys.DEADLOCK))
        return len(numbers.keys() - {None})

    def by_function(self, measure: str) -> ByFunction:
        """For CPU, THREADS or TASKS."""
        if measure not in self._by_function:
            self._by_function[measure] = self._sum(measure)
        return self._by_function[measure]

    def _sum(self, measure: str) -> ByFunction:
        sample_type = keys.CPU_TIME if measure == CPU else keys.WALL_TIME
        table = self._table.only(sample_type)
        table = table.where_labels(lambda labels: _labels.is_awaiting(labels) == (measure == TASKS))
        functions = Numbering(_frames.function_of)
        sums = functions.sums(table, sample_type)
        frames = functions.frames
        is_own = list(map(_frames.is_own, frames))
        in_application = [0] * len(frames)
        for path, value in sums.items():
            in_application[next(filter(is_own.__getitem__, reversed(path)), path[-1])] += value
        totals = functions.totals(sums, set(range(len(frames))))
        columns = functions.self_values(sums), in_application, totals
        return ByFunction(*(+Counter(dict(zip(frames, each, strict=True))) for each in columns))


def rates(
    processes: list[list[Figures]], pick: Callable[[Figures], Mapping[_Key, int]]
) -> dict[_Key, float]:
    """Per nanosecond, summed over the processes. A young one has fewer windows than the others."""
    result: dict[_Key, float] = defaultdict(float)
    for windows in processes:
        length = max(sum(window.length_ns for window in windows), 1)
        for window in windows:
            for key, value in pick(window).items():
                if value:
                    result[key] += value / length
    return dict(result)
