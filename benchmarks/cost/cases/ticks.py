"""Sampler CPU per tick, at a requested 100 Hz, beside idle threads, tasks and greenlets.

Each measurement is a new process. After a warm-up, the CPU clocks of all the profiler's threads,
or of its process, are read over a span in which no window closes, and divided by the ticks that it
really took. Ours includes the time in its timers' handlers. The floor is measured in the same
process as ours, just before it. Each round visits every cell in a new random order, and the tables
give the median and the range of the rounds.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median

from benchmarks.cost import chart
from benchmarks.cost.options import Options
from benchmarks.harness import meter, subprocesses, tables
from benchmarks.harness.meter import Cost, per_tick
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target
from benchmarks.harness.workloads import WORKLOADS
from benchmarks.peers.catalog import PEERS

PROFILERS = [OURS, *PEERS]

_TIMES_THE_FLOOR = {"busy": 3, "threads": 4, "tasks": 8, "loop": 8}
_SHARE_OF_DDTRACE = {"busy": 1, "threads": 1 / 2, "tasks": 1 / 20, "loop": 1 / 20}

Cell = tuple[str, str, str]  # profiler, interpreter, workload
Results = dict[Cell, list[Cost]]


def _cells(options: Options) -> Iterator[Cell]:
    for name in options.workloads:
        workload = WORKLOADS[name]
        for profiler in options.only:
            if profiler == OURS:
                yield from ((OURS, python, name) for python in options.python)
            elif workload.is_for_peers and (PEERS[profiler].sees_tasks or not workload.tasks):
                yield profiler, PEERS[profiler].python, name


def _measure(cell: Cell, options: Options) -> Cost:
    profiler, python, workload = cell
    if profiler != OURS:
        # Of the peers, only ddtrace adapts its rate, and so needs the whole warm-up.
        warm_up = options.warm_up / (1 if profiler.startswith("ddtrace") else 2)
        return PEERS[profiler].cost(workload, warm_up, options.seconds)
    cost: Cost = subprocesses.call(
        subprocesses.program(python),
        "cost.children.sampler.steady",
        workload,
        options.warm_up,
        options.seconds,
    )
    return cost


def _rate(costs: list[Cost]) -> float:
    """The mean, as jitter moves the count of a short span by several percent."""
    return fmean(cost["rate"] for cost in costs)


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
                WORKLOADS[workload].title,
                python,
                tables.spread([per_tick(cost) for cost in costs]),
                tables.spread([cost["floor"] for cost in costs]),
                tables.spread(_times_the_floor(costs)),
                tables.number(_rate(costs)),
                f"{_wall_error(costs):+.1f}",
            ]
            for (profiler, python, workload), costs in results.items()
            if profiler == OURS
        ],
        "Medians, with the range. The wall error is that of the worst round.",
    )


def _show_peers(results: Results) -> None:
    peers = {profiler: PEERS[profiler] for profiler, _, _ in results if profiler != OURS}
    if not peers:
        return
    tables.show(
        "Beside other profilers",
        ["Workload", "Profiler", "Python", "Per tick, µs", "Hz", "% of a core", "Stacks a tick"],
        [
            [
                WORKLOADS[workload].title,
                _title(profiler),
                python,
                tables.spread([per_tick(cost) for cost in costs]),
                tables.number(_rate(costs)),
                tables.number(median(100 * cost["cpu"] for cost in costs)),
                "all, in turns"
                if profiler == OURS
                else tables.number(median(cost["stacks"] for cost in costs)),
            ]
            for (profiler, python, workload), costs in results.items()
            if WORKLOADS[workload].is_for_peers
        ],
        "A profiler that cannot see suspended tasks is not run beside them. What a peer does "
        "on the program's own threads, and any time for which it pauses them, is not counted.",
    )
    rows = [[peer.title, peer.unsampled] for peer in peers.values()]
    tables.show("What each leaves unsampled", ["Profiler", "Leaves out"], rows)


def _title(profiler: str) -> str:
    return "ddprof-native" if profiler == OURS else PEERS[profiler].title


def _panels(results: Results) -> dict[str, list[chart.Mark]]:
    panels = defaultdict(list)
    floors: dict[str, list[float]] = defaultdict(list)
    for (profiler, python, workload), costs in results.items():
        title, rate = WORKLOADS[workload].title, _rate(costs)
        if not WORKLOADS[workload].is_for_peers or not 0 < _tick(costs) < math.inf:
            continue
        note = "" if abs(rate / meter.RATE - 1) <= 0.1 else f"at {tables.number(rate)} Hz"
        name = _title(profiler) + (f", {python}" if profiler == OURS else "")
        panels[title].append(chart.Mark(name, _tick(costs), note, ours=profiler == OURS))
        floors[title] += [cost["floor"] for cost in costs if "floor" in cost]
    for title, values in floors.items():
        if values:
            panels[title].append(chart.Mark("a thread that only wakes", median(values)))
    return panels


def _targets(results: Results, python: str, name: str) -> Iterator[Target]:
    workload, costs = WORKLOADS[name], results[OURS, python, name]

    def target(what: str, value: float, unit: str, **bounds: float) -> Target:
        return Target(f"{workload.title}: {what}", python, value, unit, interval=None, **bounds)

    ratio = median(_times_the_floor(costs))
    if name == "threads":
        yield target("tick over the floor's, outer limit", ratio, "x", high=12)
    if name in _TIMES_THE_FLOOR:
        yield target("tick over the floor's", ratio, "x", high=_TIMES_THE_FLOOR[name])
    if tenth := results.get((OURS, python, workload.tenfold_of or "")):
        yield target("tick over that with a tenth", _tick(costs) / _tick(tenth), "x", high=2)
    if tasks := results.get((OURS, python, workload.mirror_of or "")):
        yield target("tick over that with tasks", _tick(costs) / _tick(tasks), "x", high=1)
    if ddtrace := results.get(("ddtrace", python, name)):
        share = _tick(costs) / _tick(ddtrace)
        yield target("tick over ddtrace's", share, "x", high=_SHARE_OF_DDTRACE[name])
    yield target("rate", _rate(costs), " Hz", low=0.95 * meter.RATE)
    if workload.threads or workload.tasks or workload.greenlets:
        yield target("wall error", abs(_wall_error(costs)), "%", high=5 if workload.threads else 10)


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the tables, draws the chart and yields the targets."""
    cells = list(_cells(options))
    measured: Results = defaultdict(list)
    failures = {}
    for number in range(options.rounds):
        subprocesses.progress(f"ticks: round {number + 1} of {options.rounds}, {len(cells)} cells")
        for cell in random.sample(cells, len(cells)):
            try:
                measured[cell].append(_measure(cell, options))
            except subprocesses.Failed as error:
                failures[cell] = f"{', '.join(cell)}: {error}"
    results = {cell: measured[cell] for cell in cells if measured[cell]}
    _show_ours(results)
    _show_peers(results)
    if panels := _panels(results):
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.svg(panels), encoding="utf-8")
        subprocesses.progress(f"ticks: the chart is {options.chart}")
    for profiler, python, workload in results:
        if profiler == OURS:
            yield from _targets(results, python, workload)
    if failures:
        raise subprocesses.Failed("; ".join(failures.values()))
