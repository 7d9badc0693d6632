"""The text report's sections on threads: their states, and who held the GIL while they waited."""

import functools
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress

from .._model import PROCESS, Labels
from .._table import Table
from . import _frames, _labels, _terminal
from ._labels import Thread
from ._terminal import Row, Section
from ._units import duration, share

_STATES = ("running", "native", "gil-wait", "blocked", "unknown")
_HOLDERS = 3  # shown for each waiter
_NEGLIGIBLE = 0.01

_Holder = tuple[str, str, str, str]  # thread, function, its place, and the request


class Threads:
    """Names a table's threads. If there are over `most`, those of one family share a name."""

    def __init__(self, table: Table, most: int) -> None:
        self.of_label_set = list(map(_labels.thread_of, table.label_sets))
        latest = dict(zip(self.of_label_set, table.label_sets, strict=True))
        used = {self.of_label_set[index] for index in set(table.label_ids)}
        names = {thread: _labels.thread_name(latest[thread]) for thread in latest if thread in used}
        groups: dict[str, list[Thread]] = defaultdict(list)
        for thread, name in names.items():
            if name:
                groups[_labels.family(name) if len(names) > most else name].append(thread)
        self.names: dict[Thread, str] = {}
        for family, threads in groups.items():
            for thread in threads:
                name = _terminal.name(names[thread])
                if len(threads) > 1 and len(names) > most:
                    name = f"{family} ({len(threads):,} threads)"
                elif len(threads) > 1:
                    name = f"{name} #{thread[1]}"
                self.names[thread] = name

    def name(self, labels: Labels) -> str:
        """Empty for a sample of no thread."""
        return self.names.get(_labels.thread_of(labels), "")


def thread_states(table: Table, threads: Threads, most: int) -> Iterator[Section]:
    """The shares of each thread's elapsed time."""
    in_gc = table.where_stack(lambda stack: stack and stack[-1].name == "<GC>")
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for labels, cpu, wall, collecting in zip(
        table.label_sets,
        table.by_labels("cpu-time"),
        table.by_labels("wall-time"),
        in_gc.by_labels("wall-time"),
        strict=True,
    ):
        if (cpu or wall) and not _labels.is_awaiting(labels) and (name := threads.name(labels)):
            each = sums[name]
            each["CPU"] += cpu
            each["elapsed"] += wall
            each["GC"] += collecting
            if (state := labels.get("thread state")) in _STATES:
                each[str(state)] += wall
            if "handling exception" in labels:
                each["except"] += wall
    if not sums:
        return
    ranked = sorted(sums.items(), key=lambda item: (-item[1]["CPU"], -item[1]["elapsed"]))
    if len(rest := ranked[most:]) > 1:
        ranked[most:] = [(f"({len(rest):,} more)", sum((each for _, each in rest), Counter()))]
    shares = [state for state in _STATES if any(each[state] for each in sums.values())]
    if shares:  # else another profiler wrote the file, and a 0 would be a guess
        shares = [*_STATES[:-1], *{"unknown"}.intersection(shares), "GC", "except"]
    rows = []
    for name, each in ranked:
        parts = [share(each[key], each["elapsed"]) if each[key] else "-" for key in shares]
        rows.append(Row([duration(each["elapsed"]), duration(each["CPU"]), *parts], name))
    yield Section("Threads", ["elapsed", "CPU", *shares, "thread"], rows)


def gil_waits(table: Table, whole: Table, threads: Threads, top: int) -> Iterator[Section]:
    """The holders come from `whole`, as a filter that keeps the waiter may well drop them."""
    waits = table.where_labels(lambda labels: labels.get("thread state") == "gil-wait")
    waited = Counter[str]()
    waiter_of: dict[int, str] = {}
    for index, wall in enumerate(waits.by_labels("wall-time")):
        if wall > 0:
            waiter_of[index] = threads.name(table.label_sets[index])
            waited[waiter_of[index]] += wall
    if not waited:
        return
    holdings = _Holdings(whole, threads)
    rows = []
    shown = [each for each in waited.most_common(top) if each[1] >= _NEGLIGIBLE * waited.total()]
    for waiter, total in shown or waited.most_common(top):
        its_sets = {index for index, name in waiter_of.items() if name == waiter}
        behind = holdings.during(waits.where(bytes(map(its_sets.__contains__, waits.label_ids))))
        rows.append(Row([duration(total), ""], f"{waiter or '(no thread)'} waited"))
        for (thread, function, place, request), part in behind.most_common(_HOLDERS):
            if part >= _NEGLIGIBLE * total:
                text = f"  behind {thread} in {function}" + f" for {request}" * bool(request)
                rows.append(Row([duration(part), share(part, total)], text, place))
        if any(waits.ends) and (unseen := total - behind.total()) >= 10 * _NEGLIGIBLE * total:
            rows.append(Row([duration(unseen), share(unseen, total)], "  with no holder seen"))
    notes = [] if any(waits.ends) else ["Record with `timeline` on to see who held it."]
    title = f"GIL waits: {duration(waited.total())} in all"
    yield Section(title, ["", "", ""], rows, notes=notes)


class _Holdings:
    """When each thread was `running`. A sample lasts for its wall time, up to its timestamp."""

    def __init__(self, table: Table, threads: Threads) -> None:
        self._table = running = table.where_labels(lambda s: s.get("thread state") == "running")
        self._threads = threads
        processes = [labels.get(PROCESS) for labels in table.label_sets]
        rows: dict[object, list[int]] = defaultdict(list)
        for row in compress(range(len(running)), running.ends):
            rows[processes[running.label_ids[row]]].append(row)
        self._by_process = {process: self._in_order(each) for process, each in rows.items()}

    def _in_order(self, rows: list[int]) -> "tuple[array[int], array[int], array[int]]":
        """One tick can see two holders in turn, so overlaps are cut: no wait may count twice."""
        walls = self._table.column("wall-time")
        rows.sort(key=self._table.ends.__getitem__)
        ends = array("q", map(self._table.ends.__getitem__, rows))
        starts = array("q")
        previous = 0
        for row, end in zip(rows, ends, strict=True):
            starts.append(min(end, max(previous, end - walls[row])))
            previous = end
        return array("I", rows), starts, ends

    def during(self, waits: Table) -> Counter[_Holder]:
        """How much of the waits each holder accounts for."""
        table = self._table
        overlaps: dict[tuple[int, int], int] = defaultdict(int)
        for process, start, end, waiters in _stretches(waits):
            if process not in self._by_process:
                continue
            rows, starts, ends = self._by_process[process]
            index = bisect_right(ends, start)
            while index < len(rows) and starts[index] < end:
                overlap = min(end, ends[index]) - max(start, starts[index])
                row = rows[index]
                overlaps[table.stack_ids[row], table.label_ids[row]] += overlap * waiters
                index += 1

        @functools.cache
        def code(stack: int) -> tuple[str, str]:
            frame = _frames.function_of(_frames.innermost(table.stacks[stack]))
            return _terminal.name(frame.name), _frames.place(frame)

        @functools.cache
        def owner(label_set: int) -> tuple[str, str]:
            labels = table.label_sets[label_set]
            task = _labels.task_pattern(labels.get("origin task name", labels.get("task name")))
            return self._threads.name(labels), _labels.endpoint_of(labels) or task

        holders = Counter[_Holder]()
        for (stack, label_set), overlap in overlaps.items():
            thread, request = owner(label_set)
            holders[thread, *code(stack), request] += overlap
        return holders


def _stretches(waits: Table) -> Iterator[tuple[object, int, int, int]]:
    """Process, start, end and number of waiters, so that a crowd costs no more than one thread."""
    changes: dict[object, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for index, end, wall in zip(
        waits.label_ids, waits.ends, waits.column("wall-time"), strict=True
    ):
        if end and wall > 0:
            steps = changes[waits.label_sets[index].get(PROCESS)]
            steps[end - wall] += 1
            steps[end] -= 1
    for process, steps in changes.items():
        waiters = start = 0
        for time in sorted(steps):
            if waiters:
                yield process, start, time, waiters
            waiters, start = waiters + steps[time], time
