"""A stand-in for a Pyroscope server with default limits, and the queries that Grafana makes."""

import gzip
import json
import math
from collections import Counter

from oracles.pyroscope import PushRequest, read_series
from receivers import Receiver, status

CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
WALL = "wall:wall:nanoseconds:wall:nanoseconds"
ALLOCATED = "memory:alloc_space:bytes:space:bytes"
IN_USE = "memory:inuse_space:bytes:space:bytes"

BURST, BYTES_PER_SECOND = 2 << 20, 4 << 20
MIN_STEP_MS = 15_000
SPAN_MARGIN_MS = 30_000


def cost_of(series):
    """What the rate limiter counts."""
    [raw] = series.samples
    labels = sum(len((pair.name + pair.value).encode()) for pair in series.labels)
    return labels + len(gzip.decompress(raw.raw_profile))


class Pyroscope(Receiver):
    """Judges each profile of a request alone, or with `is_old` the request as a whole.

    If `is_crowded`, other processes leave just enough for the first profile that arrives.
    """

    def __init__(self, *, is_old=False, is_crowded=False):
        super().__init__()
        self.taken, self.refused = [], []
        self._is_old, self._is_crowded = is_old, is_crowded
        self._allowance, self._counted_at = BURST, 0
        self._parsed = {}

    def take(self, request):
        # Reading the samples is left for later, as the time that it takes would pace the client.
        all_series = PushRequest.FromString(request.content).series
        costs = [cost_of(series) for series in all_series]
        with self._changed:
            refill = (request.arrived - self._counted_at) * BYTES_PER_SECOND
            self._allowance = costs[0] if self._is_crowded else min(BURST, self._allowance + refill)
            self._counted_at, self._is_crowded = request.arrived, False
            if self._is_old:
                verdicts = [self._allow(sum(costs))] * len(costs)
            else:
                verdicts = [self._allow(cost) for cost in costs]
            for series, is_allowed in zip(all_series, verdicts, strict=True):
                (self.taken if is_allowed else self.refused).append(series)
            super().take(request)
        if all(verdicts):
            return status(200)
        reason = "push rate limit (4.0 MiB) exceeded while adding 1.0 MiB"
        each = (
            f"push series with index {index} and id {series.samples[0].id} failed: {reason}"
            for index, series in enumerate(all_series)
            if not verdicts[index]
        )
        message = reason if self._is_old else "; ".join(each)
        return status(429, json.dumps({"code": "resource_exhausted", "message": message}).encode())

    def _allow(self, cost):
        is_allowed = cost <= self._allowance
        self._allowance -= cost if is_allowed else 0
        return is_allowed

    def profiles(self, kind):
        """Those of one type. The server would keep only one per series and millisecond."""
        name = kind.partition(":")[0]
        named = (s for s in self.taken if any(pair.value == name for pair in s.labels[:1]))
        found = [self._read(series) for series in named]
        assert len({each.start_ms for each in found}) == len(found)
        return found

    def _read(self, series):
        key = series.samples[0].id
        if key not in self._parsed:
            self._parsed[key] = read_series(series)
        return self._parsed[key]

    def total(self, kind):
        return sum(s.values[kind] for each in self.profiles(kind) for s in each.samples)

    def steps(self, kind, from_ms, step_ms=MIN_STEP_MS):
        """A whole profile counts in the first step at or after its start. None is ever empty."""
        points = Counter()
        for each in self.profiles(kind):
            step = math.ceil((each.start_ms - from_ms) / step_ms)
            points[step] += sum(sample.values[kind] for sample in each.samples)
        return [value for _, value in sorted(points.items()) if value]

    def per_second(self, kind, from_ms, step_ms=MIN_STEP_MS):
        """Grafana's graph of a type that accumulates. It divides by the step."""
        return [value * 1000 / step_ms for value in self.steps(kind, from_ms, step_ms)]

    def span_samples(self, kind, profile_id, start_ms, end_ms, **selector):
        """What Grafana draws under a span whose `pyroscope.profile.id` is `profile_id`."""
        return [
            sample
            for each in self.profiles(kind)
            if start_ms - SPAN_MARGIN_MS <= each.start_ms <= end_ms + SPAN_MARGIN_MS
            and selector.items() <= each.labels.items()
            for sample in each.samples
            if sample.labels.get("span_id") == profile_id
        ]
