"""Deadlocks: the threads and tasks of each, and where they stand."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from ..._data import keys
from ..._data.model import Frame, Labels
from ..._data.table import Table
from .. import _labels, _terminal
from .._units import counted, duration, listed
from .model import Entry, Finding, is_ours
from .sites import Site, is_mostly_awaiting, place_in

_MAX_PLACES = 6
_MAX_NAMES = 2

_Id = tuple[str | int | None, str | int]  # a process, and a deadlock's number in it


class _Place(NamedTuple):
    is_task: bool
    line: Frame
    lock: str


@dataclass(slots=True)
class _Members:
    """Those of one deadlock that stand in one place."""

    site: Site
    times: Counter[object] = field(default_factory=Counter)
    names: dict[object, str] = field(default_factory=dict)  # a cap can leave a task without one


_Deadlock = dict[_Place, _Members]


def deadlocks(table: Table, whole: Table, most: int) -> Finding | None:
    """Those that `table` has a sample of, with all their members, which come from `whole`."""
    is_stuck = bytes(map(operator.contains, table.label_sets, repeat(keys.DEADLOCK)))
    if 1 not in is_stuck or not is_ours(whole):
        return None
    kept = {_id_of(table.label_sets[n]) for n in set(table.label_ids) if is_stuck[n]}
    found = {key: each for key, each in _gather(whole).items() if key in kept}
    if not found:
        return None
    # One mistake in a service deadlocks many requests, in every worker.
    alike: dict[frozenset[_Place], list[_Id]] = defaultdict(list)
    for key in sorted(found, key=lambda key: -_length(found[key])):
        alike[frozenset(found[key])].append(key)
    shown = list(alike.values())[:most]
    entries = [each for ids in shown for each in _entries(ids[0], found[ids[0]], len(ids) - 1)]
    rest = len(found) - sum(map(len, shown))
    notes = [f"({counted(rest, 'more deadlock')})"] if rest else []
    return Finding(f"Deadlocks: {len(found):,}", entries, notes)


def _id_of(labels: Labels) -> _Id:
    return labels.get(keys.PROCESS), labels[keys.DEADLOCK]


def _gather(table: Table) -> dict[_Id, _Deadlock]:
    # Before deadlocks had this label, an application could have used its key, with text.
    stuck = table.only(keys.WALL_TIME).where_labels(
        lambda labels: isinstance(labels.get(keys.DEADLOCK), int)
    )
    place_of = functools.cache(lambda stack: place_in(table.stacks[stack]))
    found: dict[_Id, _Deadlock] = defaultdict(dict)
    for stack, label_set, wall in stuck.by_both(keys.WALL_TIME):
        if wall <= 0:
            continue
        labels, (line, call) = table.label_sets[label_set], place_of(stack)
        place = _Place(_labels.is_awaiting(labels), line, str(labels.get(keys.LOCK_NAME, "")))
        members = found[_id_of(labels)].setdefault(place, _Members(Site(line)))
        members.site.add(call, labels, wall)
        member: object = labels.get(keys.TASK_ID) if place.is_task else _labels.thread_of(labels)
        name = labels.get(keys.TASK_NAME) if place.is_task else _labels.bare_thread_name(labels)
        if member is not None:
            members.times[member] += wall
            members.names[member] = _terminal.name(str(name or member))
    for deadlock in found.values():
        _tell_threads_apart(deadlock)
    return found


def _tell_threads_apart(deadlock: _Deadlock) -> None:
    """A pool may give all its workers one name. They are numbered as in the table of threads."""
    of_threads = [members.names for place, members in deadlock.items() if not place.is_task]
    everyone = {thread: name for names in of_threads for thread, name in names.items()}
    counts = Counter(everyone.values())
    for names in of_threads:
        for thread, name in names.items():
            if counts[name] > 1 and isinstance(thread, tuple):
                names[thread] = f"{name} #{thread[1]}"


def _length(deadlock: _Deadlock) -> int:
    """For how long it was sampled, or 0 if no sample says which member it is of."""
    return max(max(members.times.values(), default=0) for members in deadlock.values())


def _entries(key: _Id, deadlock: _Deadlock, more: int) -> Iterator[Entry]:
    process, number = key
    labels: Labels = {keys.DEADLOCK: number}
    text = f"deadlock {number}"
    if process is not None:
        labels[keys.PROCESS] = process
        text += f" of pid {_terminal.name(str(process))}"
    length = _length(deadlock)
    yield Entry(
        duration(length) if length else "?",
        "",
        text,
        f"and {more:,} more in the same places" if more else "",
        keys.WALL_TIME,
        labels,
        is_mostly_awaiting([members.site for members in deadlock.values()]),
        is_part=False,
    )
    places = sorted(deadlock.items(), key=lambda item: (item[0].is_task, *item[1].names.values()))
    for place, members in places[:_MAX_PLACES]:
        verb = "waits" if len(members.names) == 1 else "wait"
        what = f" for the lock {_terminal.name(place.lock)}" if place.lock else ""
        text = f"{_who(place, members)} {verb}{what} in {members.site.name}"
        detail = members.site.detail(with_plumbing=not place.lock)
        yield Entry("", "", text, detail, keys.WALL_TIME, labels, place.is_task)
    if rest := places[_MAX_PLACES:]:
        yield Entry("", "", f"others wait in {counted(len(rest), 'more place')}")


def _who(place: _Place, members: _Members) -> str:
    names = sorted(members.names.values())
    if len(names) > _MAX_NAMES + 1:
        names[_MAX_NAMES:] = [f"{len(names) - _MAX_NAMES:,} more"]
    kind = ("task" if place.is_task else "thread") + "s" * (len(names) != 1)
    return f"{kind} {listed(names)}" if names else kind
