"""What the application's own calls cost: a pool's round trip, a label and a span.

All are paired slices (see paired.py). The round trip is compared with itself unprofiled. Setting a
span is compared with ContextVar.set, and a whole `with` block with a set and its reset.
"""

from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target

_SET = ("set", 'var.set("x")')
_SET_AND_RESET = ("set and reset", 'var.reset(var.set("x"))')
_STATEMENTS = {
    "set_trace_context(trace_id, span_id)": _SET,
    "with set_trace_context(trace_id, span_id): pass": _SET_AND_RESET,
    'with labels(tenant="x"): pass': _SET_AND_RESET,
}


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    seconds = options.paired_seconds
    calls = [("`run_in_executor` round trip", "unprofiled", 1.1, ["round_trip", seconds / 4])]
    calls += [
        (f"`{ours}`", f"`ContextVar` {name}", 3, ["statements", plain, ours, seconds / 60])
        for ours, (name, plain) in _STATEMENTS.items()
    ]
    rows = []
    for python in options.python:
        for what, against, limit, (function, *arguments) in calls:
            program = subprocesses.program(python)
            result = subprocesses.call(program, f"cost.children.hooks.{function}", *arguments)
            ratio, low, high = result["ratio"], result["low"], result["high"]
            base = 1e9 * result["base"]
            times = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
            rows.append([what, python, against, *map(tables.number, (base, base * ratio)), times])
            yield Target(
                f"{what} over {against}", python, ratio, "x", high=limit, interval=(low, high)
            )
    header = ["Call", "Python", "Against", "That, ns", "Ours, ns", "Times (95% interval)"]
    tables.show("Calls in the application", header, rows)
