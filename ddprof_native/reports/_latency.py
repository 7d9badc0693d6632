"""Explains the measured latency of endpoints and requests by their samples."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from .._data import keys
from .._data.endpoints import Request, Tallies
from .._data.table import Table
from ._accounts import Account, Accountant, Lane, Shares, Source, lane_of
from ._lines import Lines, Part
from ._sweep import CPU, GIL, LOOP, QUEUE, UNKNOWN, WAIT

__all__ = ["CPU", "GIL", "LOOP", "QUEUE", "UNKNOWN", "WAIT", "Lane", "Latency", "Part", "Stretch"]

_SWEPT_ROWS = 100_000  # shared among the endpoints; other rows follow the swept ones of their stack
_MIN_SWEPT_ROWS = 2_000
_TYPICAL_RATIO = 1.3  # a typical request is within this factor of the median
_MIN_TICKS = 2.5  # less than this is noise
_SCALED_GAP = 0.15  # samples that leave more than this unexplained are not scaled up
_SHUFFLE = 0x9E37_79B9_7F4A_7C15


@dataclass(frozen=True, slots=True)
class Stretch:
    """A sample of a request, or a part of one. Times are Unix time in nanoseconds."""

    start: int
    end: int
    lane: Lane
    kind: str
    stack: int  # an index of the table's stacks
    counts: bool  # false if it only waits for the request's other work, or follows the response


@dataclass(slots=True)
class _Rows:
    """Those with wall time of one endpoint."""

    by_request: list[tuple[object, list[int]]] = field(default_factory=list)
    unidentified: list[int] = field(default_factory=list)


@dataclass(slots=True)
class _Study:
    """One endpoint's requests, as far as they were swept."""

    slowest: Account = field(default_factory=Account)
    others: Account = field(default_factory=Account)
    typical: Account = field(default_factory=Account)  # these are in one of the above too
    unswept: Counter[Source] = field(default_factory=Counter)
    swept_slowest: int = 0
    unswept_shares: Shares = field(default_factory=dict)

    def typical_weights(self) -> dict[Source, float]:
        """How much of each unswept source is typical requests', going by the swept ones."""
        typical, others = self.typical.sampled, self.others.sampled
        usual = min(typical.total() / others.total(), 1) if others else 1
        weights: dict[Source, float] = dict.fromkeys(self.unswept, usual)
        weights |= {source: typical[source] / ns for source, ns in self.slowest.sampled.items()}
        return weights | {source: min(typical[source] / ns, 1) for source, ns in others.items()}


class Latency:
    """Each list of parts adds up to the measured latency, and has the largest part first.

    Time that the samples do not explain is one part of the kind UNKNOWN. If `table` was filtered
    from `whole`, the latter says who kept the loops busy.
    """

    def __init__(self, table: Table, whole: Table | None = None) -> None:
        tallies = Tallies(table.header.comments)
        self.endpoints = tallies.endpoints()
        self._tallies = tallies.by_name
        self._table = table
        self._accountant = Accountant(table, whole or table)
        self._lines = Lines(table.stacks)
        self._studies: dict[str, _Study] = {}

    def is_filtered(self, name: str) -> bool:
        """Whether a filter has dropped some of the endpoint's samples."""
        return self._tallies[name].is_filtered

    def slowest(self, name: str) -> list[Request]:
        """Those of the endpoint's slowest 1% that are listed. None is if only a tracer saw them."""
        endpoint = self.endpoints[name]
        # A window lists only so many, so after a merge the list may skip to quicker requests.
        least = endpoint.p99 - endpoint.p99 // 32
        slowest = endpoint.slowest[: -(-endpoint.count // 100)]
        return [request for request in slowest if request.duration >= least]

    def of_endpoint(self, name: str) -> list[Part]:
        """The parts of the mean latency."""
        endpoint, study = self.endpoints[name], self._study(name)
        shares: Shares = defaultdict(float, study.unswept_shares)
        for key, ns in chain(study.slowest.shares.items(), study.others.shares.items()):
            shares[key] += ns
        noise = self._noise(endpoint.total, endpoint.count)
        scale = self._scale(sum(shares.values()), endpoint.total, noise, self.is_filtered(name))
        return self._parts(shares, endpoint.total // endpoint.count, scale)

    def of_typical(self, name: str) -> list[Part]:
        """The parts of p50, from the requests that took about that long."""
        endpoint, study = self.endpoints[name], self._study(name)
        weights = study.typical_weights()
        shares: Shares = defaultdict(float, study.typical.shares)
        for key, ns in study.unswept_shares.items():
            shares[key] += ns * weights[key[0]]

        # How many requests are typical is not known, so the others' coverage stands for theirs.
        seen = sum(study.others.shares.values()) + sum(study.unswept_shares.values())
        total = endpoint.total - study.slowest.length
        if not seen:
            seen, total = sum(study.slowest.shares.values()), endpoint.total
        scale = self._scale(seen, total, self._noise(total, endpoint.count), self.is_filtered(name))
        is_enough = sum(shares.values()) >= _MIN_TICKS * self._accountant.tick
        return self._parts(shares, endpoint.p50, scale * is_enough)

    def of_slowest(self, name: str) -> list[Part]:
        """The parts of the mean latency of `slowest(name)`. Empty if that is."""
        if not (slowest := self.slowest(name)):
            return []
        study = self._study(name)
        seen, length = sum(study.slowest.shares.values()), study.slowest.length
        noise = self._noise(length, study.swept_slowest)
        scale = self._scale(seen, length, noise, self.is_filtered(name))
        mean = sum(request.duration for request in slowest) // len(slowest)
        return self._parts(study.slowest.shares, mean, scale)

    def of_request(self, request: Request) -> list[Part]:
        """The parts of one listed request's duration."""
        account = self._accountant.account(self._rows_of(request), request, request.duration)
        is_filtered = any(t.is_filtered and request in t.slowest for t in self._tallies.values())
        seen, noise = sum(account.shares.values()), self._noise(request.duration, 1)
        scale = self._scale(seen, request.duration, noise, is_filtered)
        return self._parts(account.shares, request.duration, scale)

    def stretches(self, request: Request) -> list[Stretch]:
        """The request's samples that have timestamps, by their start. Some may lie outside it."""
        pieces = self._accountant.pieces(self._rows_of(request), request, request.duration)
        stretches = []
        for piece in sorted(pieces, key=lambda piece: (piece.start, piece.end)):
            row = piece.activity.row
            lane, stack = lane_of(self._accountant.labels(row)), self._table.stack_ids[row]
            stretches.append(Stretch(piece.start, piece.end, lane, piece.kind, stack, piece.counts))
        return stretches

    def _rows_of(self, request: Request) -> list[int]:
        return self._index[0].get(request.id, [])

    @functools.cached_property
    def _index(self) -> tuple[dict[object, list[int]], dict[object, _Rows]]:
        """The rows of each request, and of each endpoint."""
        requests: dict[object, list[int]] = defaultdict(list)
        endpoints: dict[object, _Rows] = defaultdict(_Rows)
        names: dict[object, object] = {}
        lists = []
        for labels in self._table.label_sets:
            name = labels.get(keys.ENDPOINT)
            request: object = labels.get(keys.REQUEST_ID)
            if request is None and name and keys.ROOT_SPAN_ID in labels:
                request = labels.get(keys.PROCESS), labels[keys.ROOT_SPAN_ID]
            lists.append(endpoints[name].unidentified if request is None else requests[request])
            if name in self.endpoints:  # a window that closed before the routing has no name
                names[request] = name
        for row, (label_set, wall) in enumerate(
            zip(self._table.label_ids, self._accountant.walls, strict=True)
        ):
            if wall > 0:
                lists[label_set].append(row)
        for name, endpoint in self.endpoints.items():
            names |= dict.fromkeys((request.id for request in endpoint.slowest), name)
        for request, rows in requests.items():
            if rows:
                endpoints[names.get(request)].by_request.append((request, rows))
        return requests, endpoints

    def _study(self, name: str) -> _Study:
        if name in self._studies:
            return self._studies[name]
        study = self._studies[name] = _Study()
        endpoint, accountant, rows = self.endpoints[name], self._accountant, self._index[1][name]
        listed: dict[object, Request] = {request.id: request for request in endpoint.slowest}
        slowest = {request.id for request in self.slowest(name)}
        longest = self._tallies[name].percentile(100)
        longest += longest // 32
        unswept = [rows.unidentified]

        def within_budget(
            requests: list[tuple[object, list[int]]],
        ) -> Iterator[tuple[Account, bool]]:
            """Sweeps in an order that has nothing to do with time."""
            budget = max(_SWEPT_ROWS // len(self.endpoints), _MIN_SWEPT_ROWS)
            for request, its_rows in sorted(requests, key=lambda item: _shuffled(item[0])):
                if budget > 0:
                    budget -= len(its_rows) or 1
                    account = accountant.account(its_rows, listed.get(request), longest)
                    yield account, request in listed
                else:
                    unswept.append(its_rows)

        others = [each for each in rows.by_request if each[0] not in slowest]
        # Requests that lost timestamps at a cap are better explained by those that did not.
        timed = [accountant.is_timed(its_rows) for _, its_rows in others]
        if any(timed):
            unswept += (each[1] for each, keep in zip(others, timed, strict=True) if not keep)
            others = [each for each, keep in zip(others, timed, strict=True) if keep]

        quicker = Account()
        for whole, requests in (
            (study.slowest, [(each, self._index[0].get(each, [])) for each in slowest]),
            (study.others, others),
        ):
            for account, is_listed in within_budget(list(requests)):
                whole.add(account)
                study.swept_slowest += whole is study.slowest
                slack = 0 if is_listed else 1.5 * accountant.tick
                if account.length <= endpoint.p50 * _TYPICAL_RATIO + slack:
                    is_typical = account.length >= endpoint.p50 / _TYPICAL_RATIO - slack
                    (study.typical if is_typical else quicker).add(account)
        # Where most waits are estimates, every request seems quicker than it was.
        if study.typical.length < quicker.length / 4:
            study.typical.add(quicker)
        study.unswept = accountant.sampled(chain.from_iterable(unswept))
        study.unswept_shares = self._follow_swept(study, endpoint.total)
        return study

    def _follow_swept(self, study: _Study, total: int) -> Shares:
        """Each unswept source's time counts as it did in the swept requests."""
        shares: Shares = {}
        left = dict(study.unswept)
        for swept in study.others, study.slowest:
            for (source, cause), ns in swept.shares.items():
                if source in left:
                    shares[source, cause] = ns * left[source] / swept.sampled[source]
            left = {source: ns for source, ns in left.items() if source not in swept.sampled}
        known = (shares, study.others.shares, study.slowest.shares)
        unexplained = total - sum(sum(each.values()) for each in known)
        return shares | self._accountant.guess(left, unexplained)

    def _noise(self, length: int, count: int) -> float:
        """Two standard errors of the sampled time: each request's ends fall between ticks."""
        tick = self._accountant.tick
        return 2 * math.sqrt(tick * min(max(length, 0), count * tick / 2))

    def _scale(self, seen: float, length: int, noise: float, is_filtered: bool) -> float:
        """The share of the measured `length` that the samples may be taken to explain."""
        if min(seen, length) < _MIN_TICKS * self._accountant.tick:
            return 0
        if not is_filtered and length - seen <= max(_SCALED_GAP * length, noise):
            return 1
        return min(seen / length, 1)

    def _parts(self, shares: Shares, length: int, scale: float) -> list[Part]:
        factor = length * scale / (sum(shares.values()) or math.inf)
        return self._lines.parts(shares, factor, length, is_whole=scale == 1)


def _shuffled(request: object) -> int:
    """The same in every run, which the hash of a string is not."""
    number = request[1] if isinstance(request, tuple) else request
    return number * _SHUFFLE % (1 << 64) if isinstance(number, int) else 0
