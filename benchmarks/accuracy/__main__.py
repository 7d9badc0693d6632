"""Compares profiles with the truth, and prints Markdown. Run it with `make accuracy ARGS=...`.

`programs` compares self time in real software with that from a sampler that pauses it. `services`
compares each handler's CPU with its own clock. `twins` checks stacks and states in workloads made
for that. `bursts` compares the wall time of short requests, beside many idle tasks, greenlets or
threads, with their own clocks, and `servers` that and the CPU of views under uvicorn and gunicorn.
`breakdowns` compares the parts of a slow request's latency with its own clocks, and `locks` the
waits for a lock and its holders. The first two take about 8 minutes for each interpreter, and
`locks` 4; `bursts` and `servers` take 5 to 7 each in all, and `breakdowns` one. They need two idle
cores. The exit status is 1 if ddprof-native misses a target, or if a measurement could not be
taken.
"""

import sys

from benchmarks.accuracy import (
    breakdowns,
    bursts,
    locks,
    options,
    programs,
    servers,
    services,
    twins,
)
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import tables

_SHOW = {
    "programs": programs.show,
    "services": services.show,
    "twins": twins.show,
    "bursts": bursts.show,
    "servers": servers.show,
    "breakdowns": breakdowns.show,
    "locks": locks.show,
}


def main() -> int:
    """Returns the exit status."""
    chosen = options.parse(__doc__)
    print(tables.machine(), end="\n\n", flush=True)
    outcome = Outcome()
    for table in chosen.tables:
        _SHOW[table](chosen, outcome)
    return outcome.conclude()


if __name__ == "__main__":
    sys.exit(main())
