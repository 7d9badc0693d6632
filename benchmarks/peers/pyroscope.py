"""Runs pyroscope-io at its defaults, and counts the ticks in what it uploads."""

import gzip
import os
import time
from collections.abc import Iterator

from benchmarks.harness import meter, sink, subprocesses, workloads
from ddprof_native._data.profile import from_bytes


def steady(name: str, warm_up: float, seconds: float) -> tuple[meter.Cost, float]:
    """In the child: its cost without a rate, and the seconds for which it ran."""
    import pyroscope

    results = []

    def plan() -> workloads.Plan:
        pyroscope.configure(application_name="bench", server_address=os.environ["SINK_URL"])
        start = time.monotonic()
        yield from workloads.lasting(warm_up)
        cost = yield from meter.span(lambda: 0, seconds)
        results.append((cost, time.monotonic() - start))
        pyroscope.shutdown()

    workloads.run(workloads.WORKLOADS[name], plan())
    return results[0]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """In a push request, every field has a key of one byte, a length, and then its content."""
    at = 0
    while at < len(message):
        key, size, shift = message[at], 0, 0
        while True:
            at += 1
            size |= (message[at] & 0x7F) << shift
            shift += 7
            if message[at] < 0x80:
                break
        at += 1 + size
        yield key >> 3, message[at - size : at]


def _nested(message: bytes, *path: int) -> list[bytes]:
    found = [message]
    for field in path:
        found = [v for m in found for n, v in _fields(m) if n == field]
    return found


def cost(python: str, workload: str, warm_up: float, seconds: float) -> meter.Cost:
    """It records the GIL's holder alone, and the busy thread holds it, so a sample is a tick."""
    with sink.listening() as server:
        program = subprocesses.program(python, peers=True)
        result, elapsed = subprocesses.call(
            program, "peers.pyroscope.steady", workload, warm_up, seconds, env=server.env
        )
    # A push request has series, which have samples, each of which has a whole pprof profile.
    profiles = [raw for body in server.bodies for raw in _nested(gzip.decompress(body), 1, 2, 1)]
    sampled = sum(from_bytes(raw).total("cpu") for raw in profiles) / 1e9
    return meter.Cost(cpu=result["cpu"], rate=meter.RATE * sampled / elapsed, stacks=1)
