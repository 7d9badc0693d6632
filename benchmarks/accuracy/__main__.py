"""Compares profiles with the truth, and prints Markdown. Run it with `make accuracy ARGS=...`.

`programs` compares self time in real software with that from a sampler that pauses it. `services`
compares each handler's CPU with its own clock. `twins` checks stacks and states in workloads made
for that. The first two take about 8 minutes for each interpreter, and need two idle cores. The
exit status is 1 if ddprof-native misses a target, or if a measurement could not be taken.
"""

import sys

from benchmarks.accuracy import options, programs, services, twins
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import tables

_SHOW = {"programs": programs.show, "services": services.show, "twins": twins.show}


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
