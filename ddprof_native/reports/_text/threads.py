"""The text report's section on threads."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..._data import keys
from ..._data.table import Table
from .. import _labels, _terminal
from .._labels import Thread
from .._terminal import Row, Section
from .._units import duration, share

_STATES = (*keys.BUSY_STATES, *keys.WAITING_STATES, keys.UNKNOWN)


def thread_names(table: Table, most: int) -> list[str]:
    """The name of each label set's thread, or an empty string if it has none.

    If there are over `most` threads, those with one name pattern share a name.
    """
    thread_of = list(map(_labels.thread_of, table.label_sets))
    latest = dict(zip(thread_of, table.label_sets, strict=True))
    used = {thread_of[index] for index in set(table.label_ids)}
    names = {thread: _labels.thread_name(latest[thread]) for thread in latest if thread in used}
    groups: dict[str, list[Thread]] = defaultdict(list)
    for thread, name in names.items():
        if name and len(names) > most:
            pattern = _labels.name_pattern(_labels.bare_thread_name(latest[thread]))
            groups[pattern].append(thread)
        elif name:
            groups[name].append(thread)
    shown: dict[Thread, str] = {}
    for pattern, threads in groups.items():
        together = f"{pattern} ({_describe_count(threads)})"
        for thread in threads:
            name = _terminal.name(names[thread])
            if len(threads) > 1 and len(names) > most:
                name = together
            elif len(threads) > 1:
                name = f"{name} #{thread[1]}"
            shown[thread] = name
    return [shown.get(thread, "") for thread in thread_of]


def _describe_count(threads: list[Thread]) -> str:
    count, processes = f"{len(threads):,} threads", {process for process, _ in threads}
    if len(processes) > 1:
        return f"{count} in {len(processes):,} processes"
    return count if processes == {None} else f"{count} of pid {threads[0][0]}"


def thread_states(table: Table, names: list[str], most: int) -> Iterator[Section]:
    """A table of the share of each thread's elapsed time that it spent in each state."""
    walls = table.only(keys.WALL_TIME)
    in_gc = walls.where_stack(lambda stack: stack and stack[-1].name == keys.GC)
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for name, labels, cpu, wall, collecting in zip(
        names,
        table.label_sets,
        table.by_labels(keys.CPU_TIME),
        table.by_labels(keys.WALL_TIME),
        in_gc.by_labels(keys.WALL_TIME),
        strict=True,
    ):
        if name and (cpu or wall) and not _labels.is_awaiting(labels):
            each = sums[name]
            each["CPU"] += cpu
            each["elapsed"] += wall
            each["GC"] += collecting
            if (state := labels.get(keys.THREAD_STATE)) in _STATES:
                each[str(state)] += wall
            if keys.HANDLING_EXCEPTION in labels:
                each["except"] += wall
    if not sums:
        return
    ranked = sorted(sums.items(), key=lambda item: (-item[1]["CPU"], -item[1]["elapsed"]))
    if len(rest := ranked[most:]) > 1:
        ranked[most:] = [(f"({len(rest):,} more)", sum((each for _, each in rest), Counter()))]
    shares = [state for state in _STATES if any(each[state] for each in sums.values())]
    if shares:  # else another profiler wrote the file, and a 0 would be a guess
        shares = [*_STATES[:-1], *{keys.UNKNOWN}.intersection(shares), "GC", "except"]
    rows = []
    for name, each in ranked:
        parts = [share(each[key], each["elapsed"]) if each[key] else "-" for key in shares]
        rows.append(Row([duration(each["elapsed"]), duration(each["CPU"]), *parts], name))
    yield Section("Threads", ["elapsed", "CPU", *shares, "thread"], rows)
