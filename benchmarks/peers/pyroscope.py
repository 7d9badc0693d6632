"""Runs pyroscope-io at its defaults, and counts the ticks in what it uploads."""

import gzip
import os
import time

from benchmarks.harness import meter, sink, subprocesses, workloads
from ddprof_native._data.pprof.wire import fields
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


def _nested(message: bytes, *path: int) -> list[bytes]:
    found = [message]
    for field in path:
        found = [v for m in found for n, v in fields(m) if n == field and isinstance(v, bytes)]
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
