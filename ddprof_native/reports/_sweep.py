"""Shares each instant of one request among the tasks and threads that held it up then."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from ._roles import AWAITS, JOINS, Role

# The kinds of time. UNKNOWN is what no sample explains.
CPU, GIL, QUEUE, LOOP, WAIT, UNKNOWN = "cpu", "gil", "queue", "loop", "wait", "unknown"
HAND_OVER = "hand-over"  # a job has ended, and its task has not resumed; never leaves a report


@dataclass(slots=True)
class Activity:
    """A sample of a request."""

    row: int
    start: int
    end: int
    kind: str
    role: Role
    task: object = None
    origin: object = None  # of a job: the task that submitted it


@dataclass(slots=True)
class Piece:
    """A part of an activity, and the nanoseconds of the request's latency that it gets."""

    activity: Activity
    start: int
    end: int
    kind: str
    counts: bool
    ns: float = 0


def sweep(activities: list[Activity], start: int, end: int) -> list[Piece]:
    """Cuts the activities into pieces, whose `ns` add up to the time in which any counted."""
    jobs: dict[object, list[Activity]] = defaultdict(list)
    for each in activities:
        if each.origin is not None:
            jobs[each.origin].append(each)
    running = {task: _union(each) for task, each in jobs.items()}

    pieces: list[Piece] = []
    joins: list[Piece] = []
    for each in activities:
        for since, until, is_inside in _split(each.start, each.end, [start, max(start, end)]):
            piece = Piece(each, since, until, each.kind, is_inside)
            if not is_inside or each.role in (Role.LISTENS, Role.FOLLOWS_RESPONSE):
                piece.counts = False
                pieces.append(piece)
            elif each.role in AWAITS:
                pieces += _yield_to(piece, running.get(each.task, []))
            else:
                (joins if each.role in JOINS else pieces).append(piece)
    working = _union(piece for piece in pieces if piece.counts)
    for piece in joins:
        pieces += _yield_to(piece, working)
    _share([piece for piece in pieces if piece.counts])
    return pieces


def _union(spans: Iterable[Activity | Piece]) -> list[int]:
    """The times at which being covered by any of the spans begins and ends, in turn."""
    edges: list[int] = []
    for start, end in sorted((span.start, span.end) for span in spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges


def _split(start: int, end: int, edges: list[int]) -> Iterator[tuple[int, int, bool]]:
    """Cuts a span at the edges of a union, and says of each part whether it is inside."""
    index = bisect_right(edges, start)
    while start < end:
        until = min(edges[index], end) if index < len(edges) else end
        if start < until:
            yield start, until, index % 2 == 1
        start, index = until, index + 1


def _yield_to(wait: Piece, work: list[int]) -> Iterator[Piece]:
    """A wait for other work counts only before and after that work."""
    role = wait.activity.role
    for start, end, is_covered in _split(wait.start, wait.end, work):
        kind = wait.kind
        if kind == WAIT and not is_covered:
            precedes, follows = end < wait.end, start > wait.start
            if role is Role.AWAITS_PROCESS:  # its job may have been too short to have a sample
                kind = QUEUE if precedes or not follows else HAND_OVER
            elif role is Role.AWAITS_THREAD:
                kind = QUEUE if precedes else HAND_OVER
            elif role is Role.JOINS_JOB and precedes:
                kind = QUEUE
        yield Piece(wait.activity, start, end, kind, not is_covered)


def _share(pieces: list[Piece]) -> None:
    """Works from a running sum of one share, so that many concurrent children cost no more."""
    changes = Counter[int]()
    for piece in pieces:
        changes[piece.start] += 1
        changes[piece.end] -= 1
    share_until: dict[int, float] = defaultdict(float)
    active = 0
    for before, after in pairwise(sorted(changes)):
        active += changes[before]
        share_until[after] = share_until[before] + ((after - before) / active if active else 0)
    for piece in pieces:
        piece.ns = share_until[piece.end] - share_until[piece.start]
