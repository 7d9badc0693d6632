"""Sampler CPU per tick, at a requested 100 Hz, beside idle threads and tasks.

Each measurement is a new process. After a warm-up, the CPU clocks of all the profiler's threads,
or of its process, are read over a span in which no window closes, and divided by the ticks that it
really took. The floor is measured in the same process as ours, just before it. Each round visits
every cell in a new random order, and the tables give the median and the range of the rounds.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import children
import meter
import tables
from children import OURS
from crowds import CROWDS
from meter import Cost, per_tick
from options import Options
from targets import Target

PROFILERS = [OURS]

_TIMES_THE_FLOOR = {"busy": 3, "threads": 4, "tasks": 8, "loop": 8}

Cell = tuple[str, str, str]  # profiler, interpreter, crowd
Results = dict[Cell, list[Cost]]


def _cells(options: Options) -> list[Cell]:
    return [(OURS, python, crowd) for python in options.python for crowd in options.workloads]


def _measure(cell: Cell, options: Options) -> Cost:
    _, python, crowd = cell
    cost: Cost = children.call(
        children.program(python), "probe_ours.steady", crowd, options.warm_up, options.seconds
    )
    return cost


def _tick(costs: list[Cost]) -> float:
    return median(map(per_tick, costs))


def _times_the_floor(costs: list[Cost]) -> list[float]:
    return [per_tick(cost) / cost["floor"] for cost in costs]


def _wall_error(costs: list[Cost]) -> float:
    return max((100 * (cost["wall"] - 1) for cost in costs), key=abs)


def _show_ours(results: Results) -> None:
    tables.show(
        "Sampler CPU per tick",
        ["Workload", "Python", "Ours, µs", "Floor, µs", "Times the floor", "Hz", "Wall error, %"],
        [
            [
                CROWDS[crowd].title,
                python,
                tables.spread([per_tick(cost) for cost in costs]),
                tables.spread([cost["floor"] for cost in costs]),
                tables.spread(_times_the_floor(costs)),
                tables.number(median(cost["rate"] for cost in costs)),
                f"{_wall_error(costs):+.1f}",
            ]
            for (profiler, python, crowd), costs in results.items()
            if profiler == OURS
        ],
        "Medians, with the range. The wall error is that of the worst round.",
    )


def _targets(results: Results, python: str, name: str) -> Iterator[Target]:
    crowd, costs = CROWDS[name], results[OURS, python, name]

    def target(what: str, value: float, unit: str, **bounds: float) -> Target:
        return Target(f"{crowd.title}: {what}", python, value, unit, interval=None, **bounds)

    ratio = median(_times_the_floor(costs))
    if name == "threads":
        yield target("tick over the floor's, outer limit", ratio, "x", high=12)
    if name in _TIMES_THE_FLOOR:
        yield target("tick over the floor's", ratio, "x", high=_TIMES_THE_FLOOR[name])
    if tenth := results.get((OURS, python, crowd.tenfold_of or "")):
        yield target("tick over that with a tenth", _tick(costs) / _tick(tenth), "x", high=2)
    yield target("rate", median(cost["rate"] for cost in costs), " Hz", low=0.95 * meter.RATE)
    if crowd.threads or crowd.tasks:
        yield target("wall error", abs(_wall_error(costs)), "%", high=10 if crowd.tasks else 5)


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the tables and yields the targets."""
    cells = _cells(options)
    measured: Results = defaultdict(list)
    for number in range(options.rounds):
        children.progress(f"ticks: round {number + 1} of {options.rounds}, {len(cells)} cells")
        for cell in random.sample(cells, len(cells)):
            measured[cell].append(_measure(cell, options))
    results = {cell: measured[cell] for cell in cells}
    _show_ours(results)
    for profiler, python, crowd in results:
        if profiler == OURS:
            yield from _targets(results, python, crowd)
