"""The tables of real programs: how much self time each profiler puts on the wrong function."""

import argparse
import statistics
from collections import defaultdict

from benchmarks.accuracy import program_profilers
from benchmarks.accuracy.outcome import Outcome
from benchmarks.accuracy.program_profilers import Profiler
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target
from testbed import self_time
from testbed.self_time import Error, SelfTime

_TARGET = 5
# Some 1,400 samples, against 2,500 in each run of the reference, leave a figure with a standard
# error of about one point.
_SECONDS = 14
_RECORD_SECONDS = 5
_REFERENCE_SECONDS = 10

_CLOCKS = {"cpu": "CPU", "wall": "wall time"}
_NOTE = (
    "Half the sum of the differences in share from a sampler that pauses the program: py-spy, or "
    "on 3.15 `profiling.sampling --blocking`. Each figure is less the noise, which is the same "
    "distance between two runs of that sampler, one cut down to as many samples as the row has. "
    "The last column is the mean noise. A `?` means that the two runs differed by more than "
    "sampling explains, as on a busy machine, so the figure may be too low. "
    f"The target for ddprof-native with timers is {_TARGET}."
)

Errors = dict[str, Error]  # by clock


def _error(found: SelfTime, first: SelfTime, second: SelfTime) -> Error:
    for run, whose in ((found, "it"), (first, "the reference"), (second, "the reference")):
        if not run["samples"] or not any(run["functions"].values()):
            raise subprocesses.Failed(f"{whose} took no samples")
    return self_time.error(found, first, second)


def _measure(
    python: str, name: str, profilers: list[Profiler], options: argparse.Namespace, outcome: Outcome
) -> dict[Profiler, Errors]:
    """Runs a program under each profiler. One that fails is left out."""
    seconds = options.scale * (_RECORD_SECONDS if options.record else _SECONDS)
    found, errors = {}, {}
    try:
        # The reference runs before and after the rest, so that drift shows as noise.
        first = program_profilers.reference(python, name, options.scale * _REFERENCE_SECONDS)
        for profiler in profilers:
            try:
                found[profiler] = profiler.run(name, seconds)
            except subprocesses.Failed as error:
                outcome.fail(f"{profiler.title} on {python}, {name}", error)
        second = program_profilers.reference(python, name, options.scale * _REFERENCE_SECONDS)
    except subprocesses.Failed as error:
        outcome.fail(f"the reference on {python}, {name}", error)
        return {}
    for profiler, clocks in found.items():
        try:
            errors[profiler] = {clock: _error(clocks[clock], first, second) for clock in _CLOCKS}
        except subprocesses.Failed as error:
            outcome.fail(f"{profiler.title} on {python}, {name}", error)
    return errors


def _row(
    profiler: Profiler, python: str, clock: str, found: dict[str, Errors | None], outcome: Outcome
) -> list[str]:
    cells, noises = [], []
    for name, errors in found.items():
        if errors is None:
            cells.append("failed")
            continue
        excess, noise, doubtful = errors[clock]
        text = f"{excess:z.1f}" + ("?" if doubtful else "")
        target = Target(f"{name}: self {_CLOCKS[clock]}", python, excess, "%", high=_TARGET)
        cells.append(outcome.check(target, text) if profiler.has_target else text)
        noises.append(noise)
    return [profiler.title, python, *cells, f"{statistics.fmean(noises):.1f}" if noises else ""]


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints a table for each clock."""
    rows = defaultdict(list)
    for python, profilers in program_profilers.chosen(options).items():
        measured = {}
        for name in options.programs:
            subprocesses.progress(f"{name} on {python}")
            measured[name] = _measure(python, name, profilers, options, outcome)
        for profiler in profilers:
            found = {name: errors.get(profiler) for name, errors in measured.items()}
            for clock in _CLOCKS:
                rows[clock].append(_row(profiler, python, clock, found, outcome))
    header = ["Profiler", "Python", *options.programs, "Noise"]
    for clock, words in _CLOCKS.items():
        title = f"Self {words} on the wrong function{', at 1 kHz' if options.record else ''}, %"
        tables.show(title, header, rows[clock], _NOTE if clock == "cpu" else "")
