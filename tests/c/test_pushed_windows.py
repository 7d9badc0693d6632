"""What Pyroscope gets and Grafana shows of known windows, which push_windows.c exports at once."""

import random
from collections import Counter

import pytest
from grafana import ALLOCATED, BURST, CPU, IN_USE, WALL, Pyroscope, cost_of
from receivers import status
from sanitized import build_unit, fixed_layout
from support import ROOT, run

from ddprof_native._config import destinations
from ddprof_native._config.settings import Settings

S = 10**9
START = 1_800_000_000 * S
START_MS = START // 10**6
MB = 1 << 20
TIME, MEMORY = 0, 1


@pytest.fixture(scope="module")
def push():
    program = build_unit(ROOT / "tests/c/push_windows.c", "asan")

    def push(lines, kind=Pyroscope):
        with kind() as server:
            text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
            run(*fixed_layout(), program, server.url, input=text)
        return server

    return push


def interval_of(typed):
    settings = Settings({"pyroscope_url": "http://127.0.0.1:1", "upload_interval": typed}, {})
    destinations.choose(settings)
    return int(settings.values["upload_interval"])


def two_minutes(typed, samples_of):
    """`samples_of` gets the range of seconds that a window covers."""
    interval = interval_of(typed)
    for start in range(0, 120, interval):
        yield from (("sample", *each) for each in samples_of(range(start, start + interval)))
        yield "close", START + start * S, interval * S


def end_of(second):
    return START + (second + 1) * S


each_interval = pytest.mark.parametrize("typed", [None, "5s", "30s", "60s", "2min"])


@each_interval
@pytest.mark.parametrize("timeline", [True, False])
def test_one_busy_core_reads_as_one_at_every_step(push, typed, timeline):
    """It is in one function throughout, so a window has one sample of it."""

    def samples_of(seconds):
        time = len(seconds) * S
        yield TIME, 0, end_of(seconds[-1]) if timeline else 0, time, 1, time, 1

    server = push(two_minutes(typed, samples_of))
    assert server.per_second(CPU, START_MS - 1) == pytest.approx([S] * 8)
    assert server.per_second(WALL, START_MS - 1) == pytest.approx([S] * 8)
    assert server.per_second(CPU, START_MS - 1, step_ms=60_000) == pytest.approx([S] * 2)


@each_interval
def test_the_graph_follows_the_load_and_every_span_is_found(push, typed):
    """Each second has a request, and each step's requests use another 10% of a core."""

    def cpu_of(second):
        return (second // 15 + 1) * S // 10

    def samples_of(seconds):
        return ((TIME, n + 1, end_of(n), cpu_of(n), 1, S, 1) for n in seconds)

    server = push(two_minutes(typed, samples_of))
    assert server.per_second(CPU, START_MS - 1) == [cpu_of(n) for n in range(0, 120, 15)]
    for n in range(0, 120, 7):
        start_ms = START_MS + n * 1000
        found = server.span_samples(CPU, f"{n + 1:016x}", start_ms, start_ms + 1000)
        assert [sample.values[CPU] for sample in found] == [cpu_of(n)]


@pytest.mark.parametrize("typed", [None, "60s"])
def test_allocations_read_as_their_rate_and_the_heap_as_its_size(push, typed):
    def samples_of(seconds):
        yield MEMORY, 0, 0, len(seconds) * 3 * MB, len(seconds), 40 * MB, 1

    server = push(two_minutes(typed, samples_of))
    assert server.per_second(ALLOCATED, START_MS - 1) == pytest.approx([3 * MB] * 8)
    assert server.steps(IN_USE, START_MS - 1) == [40 * MB] * (120 // interval_of(typed))


def test_slices_keep_every_total_and_do_not_multiply_single_samples(push):
    rng = random.Random(17)
    lines, expected = [], Counter()
    start = START
    for duration in [1, 22 * S, 23 * S, 1800 * S, *(rng.randrange(200 * S) for _ in range(8))]:
        for _ in range(30):
            span = len(lines) + 1
            cpu, wall, allocated, in_use = (rng.randrange(1 << rng.randrange(55)) for _ in range(4))
            end = rng.choice([0, start + rng.randrange(-S, duration + S)])  # a clock may be set
            lines.append(("sample", TIME, span, end, cpu, 1, wall, 1))
            lines.append(("sample", MEMORY, span, 0, allocated, 1, in_use, 1))
            values = {CPU: cpu, WALL: wall, ALLOCATED: allocated, IN_USE: in_use}
            expected.update({(kind, span): value for kind, value in values.items()})
        lines.append(("close", start, duration))
        start += duration + S
    server = push(lines)

    found, rows = Counter(), Counter()
    for kind in CPU, WALL, ALLOCATED, IN_USE:
        for sample in (s for each in server.profiles(kind) for s in each.samples):
            assert sample.values[kind] >= 0
            found[kind, int(sample.labels["span_id"], 16)] += sample.values[kind]
            rows[kind, int(sample.labels["span_id"], 16)] += sample.values[kind] > 0
    assert +found == +expected
    single = [key for key, value in expected.items() if key[0] == ALLOCATED and 0 < value < 2 * MB]
    assert {rows[key] for key in single} == {1}


def large_window(functions):
    """The CPU and the wall profile each have 4 kB for each function."""
    yield "names", 4000
    yield from [("sample", TIME, 0, 0, 3, 1, 5, 1)] * functions
    yield "close", START, 15 * S


def test_a_window_beyond_the_burst_is_paced_so_that_one_flush_delivers_it(push):
    server = push(large_window(450))
    assert sum(map(cost_of, server.taken)) > 1.7 * BURST
    assert server.refused == []
    assert (server.total(CPU), server.total(WALL)) == (3 * 450, 5 * 450)


def test_a_retry_after_a_failure_repeats_no_request_that_arrived(push):
    class FailsOnce(Pyroscope):
        def take(self, request):
            if len(self.requests) != 1:
                return super().take(request)
            self.requests.append(request)
            return status(503)

    server = push([*large_window(150), ("close", START + 15 * S, S)], FailsOnce)
    failed, *later = (request.body for request in server.requests[1:])
    assert later.count(failed) == 1
    assert (server.total(CPU), server.total(WALL)) == (3 * 150, 5 * 150)
