"""The text report's section on the GIL: who waited for it, and who held it meanwhile."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import compress

from ..._data import keys
from ..._data.model import Frame, Stack
from ..._data.table import Table, zeros
from .. import _frames, _labels, _terminal
from .._blame import stage_at
from .._terminal import Row, Section
from .._units import duration, share

_HOLDERS_PER_WAITER = 3
_NEGLIGIBLE = 0.01
_INT64_MAX = (1 << 63) - 1


def gil_waits(table: Table, whole: Table, names: list[str], top: int) -> Iterator[Section]:
    """`names` is from `thread_names`. The holders come from `whole`, as a filter may drop them."""
    waits = table.only(keys.WALL_TIME).where_state(keys.GIL_WAIT)
    waited = +_by_thread(waits, names)
    if not waited:
        return
    history = _GilHistory(whole)
    unexplained = ("with no holder seen", "as when CPUs are short")
    if whole.header.count(keys.LOST_TIMESTAMPS):
        unexplained = ("with no holder known", "as timestamps were lost at a cap")
    rows = []
    shown = [each for each in waited.most_common(top) if each[1] >= _NEGLIGIBLE * waited.total()]
    for waiter, total in shown or waited.most_common(top):
        rows.append(Row([duration(total), ""], f"{waiter or '(no thread)'} waited"))
        held = history.during(_of_thread(waits, names, waiter))
        holders = _by_thread(held, names)
        parts = [
            (part, f"behind {name}", history.activity(_of_thread(held, names, name)))
            for name, part in holders.most_common(_HOLDERS_PER_WAITER)
        ]
        parts.append((holders.total() - sum(part[0] for part in parts), "behind others", ""))
        if any(waits.ends):
            parts.append((total - holders.total(), *unexplained))
        rows += [
            Row([duration(part), share(part, total)], f"  {text}", detail)
            for part, text, detail in parts
            if part >= _NEGLIGIBLE * total
        ]
    notes = [] if any(waits.ends) else ["Record with `timeline` on to see who held it."]
    title = f"GIL waits: {duration(waited.total())} in all"
    yield Section(title, ["", "", ""], rows, notes=notes)


def _by_thread(table: Table, names: list[str]) -> Counter[str]:
    sums, walls = Counter[str](), table.by_labels(keys.WALL_TIME)
    for name, wall in zip(compress(names, walls), filter(None, walls), strict=True):
        sums[name] += wall
    return sums


def _of_thread(table: Table, names: list[str], name: str) -> Table:
    return table.where(table.label_ids, bytes(map(name.__eq__, names)))


def _function_to_blame(stack: Stack) -> tuple[str, str, int]:
    frame = stage_at(stack) or _frames.innermost(stack)
    return frame.name, frame.file, frame.first_line


class _GilHistory:
    """When each thread was `running`. A sample lasts for its wall time, up to its timestamp."""

    def __init__(self, table: Table) -> None:
        running = table.only(keys.WALL_TIME).where_state(keys.RUNNING)
        self._table = running
        self._process_of = [labels.get(keys.PROCESS) for labels in table.label_sets]
        self._function_at = cache(lambda stack: _function_to_blame(table.stacks[stack]))
        rows: dict[object, list[int]] = defaultdict(list)
        for row in compress(range(len(running)), running.ends):
            rows[self._process_of[running.label_ids[row]]].append(row)
        self._by_process = {process: self._in_order(each) for process, each in rows.items()}

    def _in_order(self, rows: list[int]) -> tuple[list[int], list[int], list[int]]:
        """Sorts by time and trims overlaps, as one tick can see two holders in turn."""
        walls = self._table.column(keys.WALL_TIME)
        rows.sort(key=self._table.ends.__getitem__)
        ends = list(map(self._table.ends.__getitem__, rows))
        starts = [
            min(end, max(previous, end - walls[row]))
            for row, end, previous in zip(rows, ends, [0, *ends], strict=False)
        ]
        return rows, starts, ends

    def during(self, waits: Table) -> Table:
        """The `running` samples. The wall time of each becomes its overlap with `waits`."""
        overlaps = zeros(len(self._table))
        for process, steps in self._waiters(waits).items():
            rows, starts, ends = self._by_process.get(process, ([], [], []))
            waiters = start = index = 0
            for end in sorted(steps):
                if waiters:
                    index = at = bisect_right(ends, start, index)
                    while at < len(rows) and starts[at] < end:
                        overlap = (min(end, ends[at]) - max(start, starts[at])) * waiters
                        overlaps[rows[at]] = min(overlaps[rows[at]] + overlap, _INT64_MAX)
                        at += 1
                waiters, start = waiters + steps[end], end
        return replace(self._table, values={keys.WALL_TIME: overlaps})

    def _waiters(self, waits: Table) -> dict[object, dict[int, int]]:
        """By process and time, each change in the number of waiters. This keeps the scan linear."""
        changes: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        walls = waits.column(keys.WALL_TIME)
        for index, end, wall in zip(waits.label_ids, waits.ends, walls, strict=True):
            if end and wall > 0:
                steps = changes[self._process_of[index]]
                steps[end - wall] += 1
                steps[end] -= 1
        return changes

    def activity(self, held: Table) -> str:
        """Describes the function that held the GIL longest, and the request it mostly served."""
        parts = list(held.by_both(keys.WALL_TIME))
        functions = Counter[tuple[str, str, int]]()
        for stack, _, wall in parts:
            functions[self._function_at(stack)] += wall
        if not functions:
            return ""
        [(function, longest)] = functions.most_common(1)
        requests = Counter[str]()
        for stack, label_set, wall in parts:
            if self._function_at(stack) == function:
                labels = held.label_sets[label_set]
                task = labels.get(keys.ORIGIN_TASK_NAME, labels.get(keys.TASK_NAME))
                requests[_labels.endpoint_of(labels) or _labels.task_pattern(task)] += wall
        [(request, its_part)] = requests.most_common(1)

        whole, place = functions.total(), _frames.place(Frame(*function))
        text = f"in {_terminal.name(function[0])}" + f" ({place})" * bool(place)
        if longest < 0.95 * whole:
            text = f"{longest / whole:.0%} {text}"
        if request and its_part < 0.95 * longest:
            return f"{text}, {its_part / longest:.0%} of that for {request}"
        return text + f" for {request}" * bool(request)
