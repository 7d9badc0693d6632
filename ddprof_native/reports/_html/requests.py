"""Gathers the figures for the page's view of requests, which only draws them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..._data import keys
from ..._data.endpoints import Request, Tallies, start_of_bucket
from ..._data.table import Table, intern
from .. import _parts
from .._latency import Latency, Part
from .._units import counted
from .catalog import shown

_MAX_ENDPOINTS = 200
_MAX_REQUESTS = 25  # of each endpoint
_MAX_BARS = 40


class Requests:
    """Durations are nanoseconds. `origin` is the Unix time that the page counts from."""

    def __init__(self, table: Table, origin: int) -> None:
        # Given the unfiltered table too, it would name code that was filtered out.
        self._latency = Latency(table)
        self._table, self._origin = table, origin
        self._tallies = Tallies(table.header.comments).by_name
        self._cpu = table.by_key(keys.CPU_TIME, lambda labels: labels.get(keys.ENDPOINT))
        self._rows: dict[object, int] = {}
        self._wordings: list[dict[str, str]] = []
        self.names = list(self._latency.endpoints)[:_MAX_ENDPOINTS]
        self.numbers: dict[int, int] = {}  # of each listed request, from 1, by its id
        self._endpoints = list(map(self._endpoint, self.names))

    def fields(self) -> dict[str, object]:
        """Under the names that assets/data.js uses. A part is an index into `parts`."""
        return {
            "endpoints": self._endpoints,
            "parts": self._wordings,
            "kinds": _parts.VERBS,
            "notes": list(self._notes()),
        }

    def _notes(self) -> Iterator[str]:
        latency = self._latency
        if rest := len(latency.endpoints) - len(self.names):
            yield f"Not listed: {counted(rest, 'endpoint')} with less latency in all."
        if any(map(latency.is_filtered, self.names)):
            yield "Counts and latencies are of all requests, but a filter left out some samples."
        else:
            cpu = sum(self._cpu[name] for name in latency.endpoints)
            yield from _parts.doubts(self._table, cpu, latency)

    def _endpoint(self, name: str) -> dict[str, object]:
        latency = self._latency
        endpoint, is_filtered = latency.endpoints[name], latency.is_filtered(name)
        wait = _parts.largest_wait(latency, name, latency.of_endpoint(name))
        return {
            "name": shown(name),
            "count": endpoint.count,
            "p50": endpoint.p50,
            "p99": endpoint.p99,
            "cpu": None if is_filtered else self._cpu[name] // endpoint.count,
            "wait": list(map(shown, wait)),
            "bars": _bars(self._tallies[name].buckets),
            "typical": [] if is_filtered else self._breakdown(latency.of_typical(name)),
            "slowest": self._breakdown(latency.of_slowest(name)),
            "slowestHeading": _parts.slowest_heading(latency, name).capitalize(),
            "requests": list(map(self._request, self._listed(name))),
        }

    def _listed(self, name: str) -> list[Request]:
        """After a filter, only those that it kept something of."""
        slowest = self._latency.endpoints[name].slowest
        if self._latency.is_filtered(name):
            slowest = tuple(each for each in slowest if each.id in self._sampled)
        return list(slowest[:_MAX_REQUESTS])

    @functools.cached_property
    def _sampled(self) -> set[object]:
        table = self._table
        return {table.label_sets[index].get(keys.REQUEST_ID) for index in set(table.label_ids)}

    def _request(self, request: Request) -> dict[str, object]:
        return {
            "id": str(request.id),
            "number": self.numbers.setdefault(request.id, len(self.numbers) + 1),
            "start": request.start - self._origin,  # Unix time is too large for a double
            "duration": request.duration,
            "parts": self._breakdown(self._latency.of_request(request)),
            "stretches": self._stretches(request),
        }

    def _number(self, row: Part, text: str, place: str) -> int:
        wording = {"kind": row.kind, "text": shown(text), "place": shown(place)}
        return intern(self._wordings, wording, self._rows, (row, text, place))

    def _breakdown(self, parts: list[Part]) -> list[tuple[int, int, list[tuple[int, int]]]]:
        """Each row's part and time, and those of its details. The largest is first."""
        whole = _parts.ns_of(parts)
        rows = []
        for key, group in _parts.by_row(parts).items():
            number = self._number(key, _parts.words_of(key), _parts.place_of(key.line, key.call))
            details = [
                (self._number(key, text, place), ns)
                for [ns], text, place in _parts.details(key, [group], [whole])
            ]
            rows.append((number, _parts.ns_of(group), details))
        return sorted(rows, key=lambda row: -row[1])

    def _stretches(self, request: Request) -> list[tuple[int, int, str]]:
        """The start within the request, the length and the kind of whatever held it up."""
        runs: dict[tuple[object, str], list[list[int]]] = defaultdict(list)
        for each in self._latency.stretches(request):
            if not each.counts:
                continue
            run = runs[each.lane, each.kind]
            if run and run[-1][1] == each.start:
                run[-1][1] = each.end
            else:
                run.append([each.start, each.end])
        return [
            (start - request.start, end - start, kind)
            for (_, kind), run in runs.items()
            for start, end in run
        ]


def _bars(buckets: Counter[int]) -> list[tuple[int, int, int]]:
    """The histogram's bars as (from, to, count). Each is made of whole buckets, so it is exact."""
    width = 1
    while max(buckets) // width - min(buckets) // width >= _MAX_BARS:
        width *= 2
    counts = Counter[int]()
    for bucket, count in buckets.items():
        counts[bucket - bucket % width] += count
    return [
        (start_of_bucket(first), start_of_bucket(first + width), counts[first])
        for first in sorted(counts)
    ]
