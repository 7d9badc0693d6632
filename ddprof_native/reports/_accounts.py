"""Adds up how much of requests' samples was latency, and of which kind."""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .._data import keys
from .._data.endpoints import Request
from .._data.model import Labels
from .._data.table import Table
from . import _labels
from ._blame import blame
from ._loop_steps import Holder, LoopSteps
from ._roles import AWAITS, JOINS, Role, Roles
from ._sweep import CPU, GIL, HAND_OVER, LOOP, QUEUE, WAIT, Activity, Piece, sweep

_USUAL_TICK_NS = 10_000_000
_MAX_SOURCES = 5_000
_NEARLY_ALL = 0.9
_KINDS: dict[object, str] = dict.fromkeys(keys.BUSY_STATES, CPU) | {keys.GIL_WAIT: GIL}


class Source(NamedTuple):
    """What a sample still tells when it has lost its request and its timestamp."""

    stack: int
    kind: str
    role: Role
    is_awaiting: bool
    lock: str  # the name of the one that it waits for, or empty


class Cause(NamedTuple):
    """What some of a source's time turned out to be."""

    kind: str
    blocks_loop: bool = False
    holder: Holder | None = None


_PLAIN = {kind: Cause(kind) for kind in (CPU, GIL, QUEUE, LOOP, WAIT)}
_BLOCKING = Cause(WAIT, blocks_loop=True)

Shares = dict[tuple[Source, Cause], float]


@dataclass(slots=True)
class Account:
    """The time of some requests' samples, and the part of it that was latency."""

    sampled: Counter[Source] = field(default_factory=Counter)
    shares: Shares = field(default_factory=lambda: defaultdict(float))
    length: int = 0  # the requests' durations: measured if they are listed, or else as sampled

    def add(self, other: "Account") -> None:
        """Adds other requests."""
        self.sampled.update(other.sampled)
        for key, ns in other.shares.items():
            self.shares[key] += ns
        self.length += other.length


class Accountant:
    """Makes accounts of a table's rows. What the loops did meanwhile comes from `whole`."""

    def __init__(self, table: Table, whole: Table) -> None:
        self.tick = table.header.period if table.header.period > 0 else _USUAL_TICK_NS
        self.walls = table.column(keys.WALL_TIME)
        self._table, self._whole = table, whole
        self._roles = Roles(table)
        self._sources: dict[tuple[int, int], Source] = {}
        self._blocks_loop: set[Source] = set()

    @functools.cached_property
    def _steps(self) -> LoopSteps:
        stacks = self._whole.stacks
        return LoopSteps(self._whole, self.tick, functools.cache(lambda n: blame(stacks[n])[0]))

    def labels(self, row: int) -> Labels:
        """Those of a row."""
        return self._table.label_sets[self._table.label_ids[row]]

    def is_timed(self, rows: list[int]) -> bool:
        """Whether enough of the rows have timestamps for a sweep."""
        ends, walls = self._table.ends, self.walls
        timed = sum(walls[row] for row in rows if ends[row])
        return timed >= _NEARLY_ALL * sum(map(walls.__getitem__, rows))

    def sampled(self, rows: Iterable[int]) -> Counter[Source]:
        """The rows' time, by source."""
        stacks, walls, sums = self._table.stack_ids, self.walls, Counter[Source]()
        alike: dict[tuple[int, int], int] = defaultdict(int)
        label_ids, forms = self._table.label_ids, self._forms
        for row in rows:
            alike[stacks[row], forms[label_ids[row]]] += walls[row]
        for (stack, label_set), wall in _at_most(_MAX_SOURCES, alike):
            sums[self._source(stack, label_set)] += wall
        return sums

    def pieces(self, rows: list[int], request: Request | None, longest: int) -> list[Piece]:
        """Sweeps one request. One that is not listed took no more than `longest`."""
        activities = [self._activity(row) for row in rows if self._table.ends[row]]
        if request:
            start, end = request.start, request.start + request.duration
        else:
            start = min((each.start for each in activities), default=0)
            later = [each.start for each in activities if each.role is Role.FOLLOWS_RESPONSE]
            end = min([start + longest + 2 * self.tick, *later])
        pieces = sweep(activities, start, end)
        for piece in pieces:
            if piece.kind == HAND_OVER:
                busy = self._steps.busy(self.labels(piece.activity.row), piece.start, piece.end)
                piece.kind = LOOP if 2 * busy > piece.end - piece.start else WAIT
        return pieces

    def account(self, rows: list[int], request: Request | None, longest: int) -> Account:
        """That of one request."""
        account = Account(self.sampled(rows))
        if not self.is_timed(rows):
            lanes = Counter[object]()
            for row in rows:
                if self._source_of(row).role is not Role.FOLLOWS_RESPONSE:
                    lanes[lane_of(self.labels(row))[:3]] += self.walls[row]
            account.length = request.duration if request else max(lanes.values(), default=0)
            account.shares |= self.guess(account.sampled, account.length)
            return account

        counted = [piece for piece in self.pieces(rows, request, longest) if piece.counts]
        for piece in counted:
            source, left = self._source_of(piece.activity.row), piece.ns
            if source.is_awaiting and piece.kind in (WAIT, LOOP):
                labels, is_ready = self.labels(piece.activity.row), piece.kind == LOOP
                held = self._steps.holders(labels, piece.start, piece.end, is_ready=is_ready)
                for holder, overlap in held.items():
                    ns = piece.ns * overlap / (piece.end - piece.start)
                    account.shares[source, Cause(piece.kind, holder=holder)] += ns
                    left -= ns
            account.shares[source, self._cause(source, piece.kind)] += max(left, 0)
        if request:
            account.length = request.duration
        elif counted:
            account.length = max(p.end for p in counted) - min(p.start for p in counted)
        return account

    def guess(self, sampled: Mapping[Source, float], length: float) -> Shares:
        """With no timestamps, waits for other work get only what that work leaves of `length`."""
        waits = {each: ns for each, ns in sampled.items() if each.role in (*AWAITS, *JOINS)}
        shares = {each: ns for each, ns in sampled.items() if each.role is Role.WORKS}
        waited, left = sum(waits.values()), length - sum(shares.values())
        if waited > 0 and left > 0:
            shares |= {each: ns * min(left / waited, 1) for each, ns in waits.items()}
        return {(each, self._cause(each, _likeliest_kind(each))): ns for each, ns in shares.items()}

    def _cause(self, source: Source, kind: str) -> Cause:
        return _BLOCKING if kind == WAIT and source in self._blocks_loop else _PLAIN[kind]

    @functools.cached_property
    def _forms(self) -> list[int]:
        """For each label set, the first one that gives the same sources."""
        firsts: dict[object, int] = {}
        return [
            firsts.setdefault(
                (
                    labels.get(keys.THREAD_STATE),
                    keys.LOOP_WAIT in labels,
                    _is_on_a_loop(labels),
                    labels.get(keys.TASK_NAME) == "greenlet",
                    labels.get(keys.LOCK_NAME),
                ),
                index,
            )
            for index, labels in enumerate(self._table.label_sets)
        ]

    def _source_of(self, row: int) -> Source:
        return self._source(self._table.stack_ids[row], self._forms[self._table.label_ids[row]])

    def _source(self, stack: int, label_set: int) -> Source:
        if (stack, label_set) in self._sources:
            return self._sources[stack, label_set]
        labels, frames = self._table.label_sets[label_set], self._table.stacks[stack]
        kind = _KINDS.get(labels.get(keys.THREAD_STATE), WAIT)
        if keys.LOOP_WAIT in labels:
            kind = LOOP
        elif frames and frames[-1].name == keys.EXECUTOR_QUEUE:
            kind = QUEUE
        role, lock = self._roles.of(frames, labels), str(labels.get(keys.LOCK_NAME, ""))
        source = Source(stack, kind, role, _labels.is_awaiting(labels), lock)
        if _is_on_a_loop(labels) and labels.get(keys.THREAD_STATE) == keys.BLOCKED:
            self._blocks_loop.add(source)  # and so do the samples like it that have lost their task
        self._sources[stack, label_set] = source
        return source

    def _activity(self, row: int) -> Activity:
        source, labels, end = self._source_of(row), self.labels(row), self._table.ends[row]
        task, origin = labels.get(keys.TASK_ID), labels.get(keys.ORIGIN_TASK_ID)
        return Activity(row, end - self.walls[row], end, source.kind, source.role, task, origin)


def _likeliest_kind(source: Source) -> str:
    """A process pool's queue has no marker, and is most of the wait that its jobs do not fill."""
    return QUEUE if source.role is Role.AWAITS_PROCESS and source.kind == WAIT else source.kind


def _is_on_a_loop(labels: Labels) -> bool:
    """A pool's worker that was forked in a task still has that task, but no loop to block."""
    return keys.TASK_ID in labels and keys.ORIGIN_PROCESS_ID not in labels


def _at_most(most: int, sums: dict[tuple[int, int], int]) -> Iterator[tuple[tuple[int, int], int]]:
    """Beyond `most`, a few of the small sums stand for the rest, picked by their size."""
    items = list(sums.items())
    least = sum(sums.values()) // most if len(items) > most else 0
    if least:
        random.Random(0).shuffle(items)  # their order may have a period
    owed = least // 2
    for key, ns in items:
        if ns >= least:
            yield key, ns
        elif (owed := owed + ns) >= least:
            owed -= least
            yield key, least


class Lane(NamedTuple):
    """A task, whether it runs or waits; or a thread, while it runs no task."""

    process: str | int | None
    is_task: bool
    id: str | int | None
    name: str


def lane_of(labels: Labels) -> Lane:
    """The lane of a sample with these labels."""
    process, thread = _labels.thread_of(labels)
    if keys.TASK_ID in labels:
        return Lane(process, True, labels[keys.TASK_ID], str(labels.get(keys.TASK_NAME, "task")))
    return Lane(process, False, thread, _labels.thread_name(labels))
