"""A CPU-bound program, timed with and without the profiler in this process."""

import ast
import inspect
import textwrap

from benchmarks.harness import paired

_SOURCE = inspect.getsource(textwrap.dedent) + inspect.getsource(textwrap.indent)


def _rewrite() -> None:
    """Calls, generators, recursion and allocation, as ordinary Python has them."""
    ast.unparse(ast.parse(_SOURCE))


def compare(seconds: float) -> paired.Comparison:
    """Its time with the profiler, over its time without."""
    return paired.off_and_on(lambda: paired.warmed_up(_rewrite), seconds)
