"""What it costs to recognise a request, in each framework.

An empty view is called in one process, with no socket, in paired slices (see paired.py). Both sides
run a profiler, with `requests` false and true. The time is the whole process's CPU, so it includes
the sampler's counting of each request. Django under ASGI hands each request to threads, and is so
slow and uneven that its interval is wide.
"""

from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target

_FRAMEWORKS = {
    "Starlette": "starlette",
    "FastAPI": "fastapi",
    "Django, WSGI": "django_wsgi",
    "Django, ASGI": "django_asgi",
    "Flask": "flask",
    "aiohttp": "aiohttp",
}


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    rows = []
    for python in options.python:
        program, env = subprocesses.program(python), subprocesses.programs_environment(python)
        for name, framework in _FRAMEWORKS.items():
            arguments = framework, options.paired_seconds / 2
            result = subprocesses.call(program, "cost.children.requests.cost", *arguments, env=env)
            base = 1e6 * result["base"]
            added, low, high = (base * (result[key] - 1) for key in ("ratio", "low", "high"))
            rows.append(
                [name, python, tables.number(base), f"{added:.2f} ({low:.2f} to {high:.2f})"]
            )
            yield Target(f"a request of {name}", python, added, " µs", high=3, interval=(low, high))
    header = ["Framework", "Python", "A request, µs", "Added, µs (95% interval)"]
    tables.show("Recognising a request", header, rows)
