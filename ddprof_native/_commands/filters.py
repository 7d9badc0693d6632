"""The options that narrow a report to some of the samples."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain

from .._data import keys
from .._data.model import Labels, name_of
from .._data.profile import with_its_endpoints
from .._data.table import Table, map_frames
from ..reports import _frames, _terminal
from ..reports._units import is_memory

_EXAMPLES = 8


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the group of filters."""
    group = parser.add_argument_group(
        "filters", "A sample must pass each kind. Names and values may hold the wildcards * and ?."
    )
    group.add_argument(
        "--thread", action="append", metavar="NAME", help="by name or id; repeat for several"
    )
    group.add_argument(
        "--label",
        action="append",
        type=_pair,
        metavar="KEY=VALUE",
        help="repeat a key for any of several values",
    )
    group.add_argument(
        "--function", action="append", metavar="NAME", help="stacks that hold it; may be repeated"
    )
    idle = group.add_mutually_exclusive_group()
    idle.add_argument("--skip-idle", action="store_true", help="only running and native threads")
    idle.add_argument("--only-idle", action="store_true", help="only threads and tasks that wait")
    group.add_argument("--module-names", action="store_true", help="name functions module.name")


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {text!r}")
    return key.strip(), value.strip()


def rename(table: Table, options: argparse.Namespace) -> Table:
    """Applies --module-names."""
    if not options.module_names:
        return table
    return replace(table, stacks=list(map_frames(table.stacks, _frames.with_module_name)))


def apply(tables: list[Table], sample_type: str, options: argparse.Namespace) -> list[Table]:
    """Filters the tables. Raises ValueError if a filter matches nothing: it is probably a typo."""
    if is_memory(sample_type) and (options.skip_idle or options.only_idle):
        raise ValueError(f"samples of {sample_type} have no state, so none is idle or busy")
    kept = tables
    for narrow, explain in _steps(options):
        narrowed = list(map(narrow, kept))
        if any(kept) and not any(narrowed):
            raise ValueError(f"no sample matches {explain(kept)}")
        kept = narrowed
    return list(map(with_its_endpoints, kept, tables))


_Step = tuple[Callable[[Table], Table], Callable[[list[Table]], str]]


def _steps(options: argparse.Namespace) -> Iterator[_Step]:
    if options.thread:
        names = (keys.THREAD_NAME, keys.THREAD_NATIVE_ID, keys.THREAD_ID)
        yield _by_labels(f"--thread {', '.join(options.thread)}", names, options.thread)
    wanted: dict[str, list[str]] = defaultdict(list)
    for key, value in options.label or ():
        wanted[key].append(value)
    for key, values in wanted.items():
        yield _by_labels(f"--label {key}={', '.join(values)}", (key,), values)
    if options.skip_idle:
        yield _by_labels("--skip-idle", (keys.THREAD_STATE,), keys.BUSY_STATES)
    if options.only_idle:
        yield _by_labels("--only-idle", (keys.THREAD_STATE,), (*keys.WAITING_STATES, keys.AWAITING))
    if options.function:
        matches = _matcher(options.function)
        yield (
            lambda table: table.where_stack(lambda stack: any(matches(f.name) for f in stack)),
            lambda tables: _explain_functions(options.function, tables),
        )


def _explain_functions(patterns: list[str], tables: list[Table]) -> str:
    """Suggests similar names, as people leave out a method's class, or add the module."""
    is_like = _matcher(f"*{pattern.rpartition('.')[2].lower()}*" for pattern in patterns)
    stacks = (table.stacks[index] for table in tables for index in set(table.stack_ids))
    names = set(map(name_of, chain.from_iterable(stacks)))
    like = {name for name in names if is_like(name.lower())}
    return f"--function {', '.join(patterns)}" + (
        f"; did you mean {_list_examples(like)}?" if like else ""
    )


def _by_labels(option: str, names: tuple[str, ...], patterns: Iterable[str]) -> _Step:
    matches = _matcher(patterns)

    def passes(labels: Labels) -> bool:
        return any(key in labels and matches(str(labels[key])) for key in names)

    def explain(tables: list[Table]) -> str:
        used = [table.label_sets[index] for table in tables for index in set(table.label_ids)]
        if values := {str(labels[names[0]]) for labels in used if names[0] in labels}:
            return f"{option}; `{names[0]}` is one of {_list_examples(values)}"
        others = {key for labels in used for key in labels}
        hint = f", only {_list_examples(others, 3 * _EXAMPLES)}" if others else ""
        return f"{option}; none has the label `{names[0]}`{hint}"

    return lambda table: table.where_labels(passes), explain


def _matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Brackets are plain text: names such as `test_a[1]` have them."""
    globs = [pattern.replace("[", "[[]") for pattern in patterns]
    return cache(lambda text: any(fnmatchcase(text, glob) for glob in globs))


def _list_examples(names: set[str], most: int = _EXAMPLES) -> str:
    return ", ".join(map(_terminal.name, sorted(names)[:most])) + ", ..." * (len(names) > most)
