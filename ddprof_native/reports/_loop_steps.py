"""What each event loop's thread was doing, to explain the waits of its tasks."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, groupby
from operator import attrgetter

from .._data import keys
from .._data.model import Frame, Labels
from .._data.table import Table
from . import _labels

_LONG_STEP_NS = 5_000_000
_MAX_STEPS = 32  # looked at for one wait, so that long waits beside a busy loop stay cheap
_NEXT_STEP_TICKS = 3  # a step that starts this soon after another is of the same pass of the loop


@dataclass(frozen=True, slots=True)
class Holder:
    """Code that kept a loop from its other tasks."""

    line: Frame | None
    endpoint: str


@dataclass(frozen=True, slots=True)
class _Step:
    start: int
    end: int
    request: object
    holder: Holder | None  # only of a long step


_end_of = attrgetter("end")


class LoopSteps:
    """A thread's samples are put in order when it is first asked about."""

    def __init__(self, table: Table, tick: int, line_at: Callable[[int], Frame | None]) -> None:
        loops = {_labels.thread_of(each) for each in table.label_sets if keys.TASK_ID in each}

        def is_busy(labels: Labels) -> bool:
            state = labels.get(keys.THREAD_STATE)
            is_idle = state == keys.BLOCKED and not labels.keys() & {keys.TASK_ID, keys.LOOP_STALL}
            return state != keys.AWAITING and not is_idle and _labels.thread_of(labels) in loops

        self._table = busy = table.only(keys.WALL_TIME).where_labels(is_busy)
        self._walls = busy.column(keys.WALL_TIME)
        self._tick, self._line_at = tick, line_at
        self._steps: dict[_labels.Thread, list[_Step]] = {}
        self._rows: dict[_labels.Thread, list[int]] = defaultdict(list)
        for row in compress(range(len(busy)), busy.ends):
            if self._walls[row] > 0:
                self._rows[_labels.thread_of(self._labels(row))].append(row)

    def busy(self, labels: Labels, start: int, end: int) -> int:
        """For how much of that time the loop of the task with these labels was not idle."""
        steps = self._back_from(labels, start, end)
        return sum(min(step.end, end) - max(step.start, start) for step in steps)

    def holders(self, labels: Labels, start: int, end: int, *, is_ready: bool) -> Counter[Holder]:
        """How long others' long steps may have put off the end of a task's wait.

        Unless the task is known to have been ready, only the steps that lead up to the end count:
        the loop polled after any earlier one, and found nothing for the task.
        """
        held, reached = Counter[Holder](), end
        request = labels.get(keys.REQUEST_ID)
        for step in self._back_from(labels, start, end):
            if not is_ready and reached - step.end > _NEXT_STEP_TICKS * self._tick:
                break
            if step.holder and (request is None or step.request != request):
                held[step.holder] += min(step.end, end) - max(step.start, start)
                reached = step.start
        return held

    def _back_from(self, labels: Labels, start: int, end: int) -> Iterator[_Step]:
        thread = _labels.thread_of(labels)
        if thread not in self._steps:
            self._steps[thread] = list(self._find_steps(self._rows.pop(thread, [])))
        steps = self._steps[thread]
        last = bisect_left(steps, end, key=_end_of)
        for step in reversed(steps[max(last - _MAX_STEPS, 0) : last + 1]):
            if step.end <= start:
                return
            if step.start < end:
                yield step

    def _labels(self, row: int) -> Labels:
        return self._table.label_sets[self._table.label_ids[row]]

    def _find_steps(self, rows: list[int]) -> Iterator[_Step]:
        """A step is a run of samples of one task, with no idle time between them."""
        ends, walls = self._table.ends, self._walls
        runs = previous = 0

        def step_of(row: int) -> object:
            nonlocal runs, previous
            runs += ends[row] - walls[row] - previous > self._tick // 2
            previous, labels = ends[row], self._labels(row)
            return runs, *map(labels.get, (keys.TASK_ID, keys.REQUEST_ID, keys.LOOP_STALL))

        end = 0
        for _, run in groupby(sorted(rows, key=ends.__getitem__), step_of):
            step = list(run)
            start, end = max(end, ends[step[0]] - walls[step[0]]), ends[step[-1]]
            labels, holder = self._labels(step[0]), None
            is_one_step = labels.keys() & {keys.TASK_ID, keys.LOOP_STALL}
            if is_one_step and end - start >= max(_LONG_STEP_NS, 1.5 * self._tick):
                lines = Counter[Frame | None]()
                for row in step:
                    lines[self._line_at(self._table.stack_ids[row])] += walls[row]
                holder = Holder(lines.most_common(1)[0][0], _labels.endpoint_of(labels))
            yield _Step(start, end, labels.get(keys.REQUEST_ID), holder)
