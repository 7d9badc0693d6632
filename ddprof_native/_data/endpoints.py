"""Reads, merges and writes the comments that hold each endpoint's measured latency."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from . import keys
from .model import Header

MAX_SLOWEST = 1000  # of one endpoint, after a merge

_PREFIX = f"{keys.ENDPOINT_COMMENT}="
_BUCKETS_PER_DOUBLING = 32
_BUCKETS = 60 * _BUCKETS_PER_DOUBLING  # enough for any 64-bit duration
_MAX_NUMBER = 1 << 96  # far beyond any sum of real windows, and still safe to make a float of


@dataclass(frozen=True, slots=True)
class Request:
    """One request. Its samples have `id` as `request id`. `start` is Unix time in nanoseconds."""

    id: int
    start: int
    duration: int


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The requests that ended: their number, and their latency in nanoseconds.

    A percentile is within 1.6% of the duration of the request at that rank. `slowest` has the
    slowest requests of each window, slowest first.
    """

    count: int
    total: int
    p50: int
    p99: int
    slowest: tuple[Request, ...] = field(repr=False)


@dataclass(slots=True)
class Tally:
    """What the comments say of one endpoint."""

    count: int = 0
    total: int = 0
    buckets: Counter[int] = field(default_factory=Counter)
    slowest: list[Request] = field(default_factory=list)
    is_filtered: bool = False  # a filter has dropped some of its samples

    def add(self, other: "Tally") -> None:
        """The result is the same in any order, and however the additions are grouped."""
        self.count += other.count
        self.total += other.total
        self.buckets.update(other.buckets)
        self.slowest += other.slowest
        self.slowest.sort(key=lambda request: (-request.duration, request.start, request.id))
        del self.slowest[MAX_SLOWEST:]
        self.is_filtered |= other.is_filtered

    def percentile(self, percent: int) -> int:
        """The duration that this share of the requests did not exceed, by nearest rank."""
        if self.count == 1:
            return self.total
        rank = -(-self.buckets.total() * percent // 100)
        for index in sorted(self.buckets):
            if rank <= self.buckets[index]:
                break
            rank -= self.buckets[index]
        low, high = start_of_bucket(index), start_of_bucket(index + 1)
        listed = [each.duration for each in self.slowest if low <= each.duration < high]
        return listed[-rank] if len(listed) == self.buckets[index] else (low + high) // 2

    def endpoint(self) -> Endpoint:
        """The public figures."""
        p50, p99 = self.percentile(50), self.percentile(99)
        return Endpoint(self.count, self.total, p50, p99, tuple(self.slowest))


class Tallies:
    """The endpoints of any number of windows, by name."""

    def __init__(self, comments: Iterable[str] = ()) -> None:
        self.by_name: dict[str, Tally] = {}
        self.others = self.take(comments)

    def take(self, comments: Iterable[str]) -> tuple[str, ...]:
        """Adds the endpoints' comments. Returns the rest, with any that is damaged."""
        rest = []
        for comment in comments:
            if comment.startswith(_PREFIX) and (parsed := _parse(comment.removeprefix(_PREFIX))):
                self.by_name.setdefault(parsed[0], Tally()).add(parsed[1])
            else:
                rest.append(comment)
        return tuple(rest)

    def comments(self) -> tuple[str, ...]:
        """One for each endpoint."""
        return tuple(_comment(name, tally) for name, tally in self.by_name.items())

    def endpoints(self) -> dict[str, Endpoint]:
        """The endpoint with the most time comes first."""
        ranked = sorted(self.by_name.items(), key=lambda item: (-item[1].total, item[0]))
        return {name: tally.endpoint() for name, tally in ranked}


def endpoints_of(header: Header) -> dict[str, Endpoint]:
    """By name, the one with the most time first. A damaged comment is left out."""
    return Tallies(header.comments).endpoints()


def count_damaged(header: Header) -> int:
    """The number of endpoints' comments that cannot be read."""
    return sum(comment.startswith(_PREFIX) for comment in Tallies(header.comments).others)


def has_endpoints(header: Header) -> bool:
    """Whether any comment is an endpoint's."""
    return any(comment.startswith(_PREFIX) for comment in header.comments)


def narrow(header: Header, before: Mapping[object, int], after: Mapping[object, int]) -> Header:
    """The header for the samples that a filter keeps, given their number by endpoint.

    An endpoint that `after` lacks is dropped. The others keep their figures, which were measured
    and so cannot be worked out again from fewer samples.
    """
    tallies = Tallies(header.comments)
    tallies.by_name = {name: tally for name, tally in tallies.by_name.items() if name in after}
    for name, tally in tallies.by_name.items():
        tally.is_filtered |= after[name] < before.get(name, 0)
    return replace(header, comments=tallies.others + tallies.comments())


def start_of_bucket(bucket: int) -> int:
    """The least duration that the bucket with this index counts."""
    shift = max(bucket // _BUCKETS_PER_DOUBLING - 1, 0)
    return (bucket - shift * _BUCKETS_PER_DOUBLING) << shift


def _number(value: object, least: int = 0, limit: int = _MAX_NUMBER) -> int:
    if type(value) is not int or not least <= value < limit:
        raise ValueError
    return value


def _parse(text: str) -> tuple[str, Tally] | None:
    try:
        fields = json.loads(text)
        name, tally = fields["name"], Tally(_number(fields["count"], 1), _number(fields["total"]))
        for index, count in fields["buckets"]:
            tally.buckets[_number(index, limit=_BUCKETS)] += _number(count, 1)
        tally.slowest = [Request(*map(_number, each)) for each in fields["slowest"]]
        tally.is_filtered = fields.get("filtered") is True
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return (name, tally) if isinstance(name, str) and tally.buckets else None


def _comment(name: str, tally: Tally) -> str:
    fields = {
        "name": name,
        "count": tally.count,
        "total": tally.total,
        "buckets": sorted(tally.buckets.items()),
        "slowest": [(each.id, each.start, each.duration) for each in tally.slowest],
    }
    if tally.is_filtered:
        fields["filtered"] = True
    return _PREFIX + json.dumps(fields, separators=(",", ":"))
