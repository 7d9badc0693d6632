"""The text report, which is also the summary that `run` ends with."""

from collections.abc import Iterator

from ..._data import keys
from ..._data.model import has_function
from ..._data.table import Table
from .. import _frames, _labels, _terminal
from .._caveats import caveats
from .._findings import model
from .._findings.deadlocks import deadlocks
from .._findings.exceptions import exceptions
from .._findings.locks import contention
from .._paths import Numbering
from .._report import Report
from .._terminal import Section
from .._units import amount, counted, duration, is_memory, is_sample_count, share, title_of
from . import code, findings, gil, requests
from .endpoints import endpoints
from .threads import thread_names, thread_states
from .tree import call_tree

_TREE_LINES = 3  # for each row of a table


class TextReport(Report):
    """A report for a terminal, with `top` rows in a table. `fold` folds library frames."""

    def __init__(
        self,
        sample_type: str | None = None,
        *,
        top: int = 10,
        fold: bool = True,
        colour: bool = False,
    ) -> None:
        super().__init__(sample_type)
        self._top = top
        self._fold = fold
        self._colour = colour
        self._unfiltered: Table | None = None

    def __str__(self) -> str:
        return b"".join(self._chunks()).decode()

    def _render(self, table: Table, sample_type: str) -> Iterator[bytes]:
        yield _terminal.lay_out(self._sections(table, sample_type), colour=self._colour).encode()

    def _sections(self, table: Table, sample_type: str) -> Iterator[Section]:
        top, units = self._top, table.header.units
        top_half, whole = (top + 1) // 2, self._unfiltered or table
        is_filtered = table is not whole
        table = model.without_empty_types(table, but=sample_type)
        whole = whole if is_filtered else table
        yield from findings.sections(deadlocks(table, whole, top_half))
        if not is_memory(sample_type):
            yield from endpoints(table, whole, top)
        yield _overview(table, whole, sample_type)

        # Tasks are shown apart: twenty that await for a second use no time of any thread.
        title = title_of(sample_type)
        threads, tasks = table, None
        if True in table.by_key(sample_type, _labels.is_awaiting):
            threads = table.where_labels(lambda labels: not _labels.is_awaiting(labels))
            tasks = table.only(sample_type).where_labels(_labels.is_awaiting)
        if not any(table.column(sample_type)):
            verb = "were" if sample_type in model.SAMPLE_TYPES else "was"
            yield Section(f"No {title} {verb} sampled.")
        yield from self._code(threads, sample_type, f"threads' {title}" if tasks else title)
        if tasks:
            yield from self._code(tasks, sample_type, f"awaiting tasks' {title}")

        memory = [t for t in keys.MEMORY_TYPES if t != sample_type and any(table.column(t))]
        for name in memory:
            lines = Numbering(_frames.line_of)
            sums = lines.sums(table, name)
            what = title_of(name).removesuffix(" memory")
            heading = f"{what[0].upper()}{what[1:]}: {amount(sum(sums.values()), units[name])}"
            yield code.hottest(heading, "line", lines, sums, units[name], top_half)
        if sample_type in units:
            titles = {name: title_of(name) for name in (sample_type, *memory)}
            yield from code.by_label(threads, titles, top)

        if is_memory(sample_type):
            return  # the remaining sections are about time
        yield from requests.pool_work(table, top)
        yield from requests.loop_stalls(table, top)
        names = thread_names(whole, 2 * top)
        yield from thread_states(table, names, 2 * top)
        yield from gil.gil_waits(table, whole, names, top_half)
        yield from findings.sections(
            contention(table, whole, top_half), exceptions(table, top_half)
        )

    def _code(self, table: Table, sample_type: str, title: str) -> Iterator[Section]:
        if not any(table.column(sample_type)):
            return
        top, unit = self._top, table.header.units[sample_type]
        lines = Numbering(_frames.line_of)
        sums = lines.sums(table, sample_type)
        by_line = code.hottest(f"Hottest lines, by {title}", "line", lines, sums, unit, top)
        functions = Numbering(_frames.function_of)
        sums = functions.sums(table, sample_type)
        heading = f"Hottest functions, by {title}"
        yield code.hottest(heading, "function", functions, sums, unit, top)
        if any(frame.line for frame in lines.frames):
            yield by_line
        heading = f"Call tree of {title}"
        yield call_tree(
            heading, functions.frames, sums, unit, lines=_TREE_LINES * top, fold=self._fold
        )


def _in_process_pools(table: Table) -> int:
    jobs = table.only(keys.WALL_TIME).where_stack(lambda s: has_function(s, keys.PROCESS_POOL))
    return sum(jobs.column(keys.WALL_TIME))


def _overview(table: Table, unfiltered: Table, sample_type: str) -> Section:
    header = table.header
    used = [table.label_sets[index] for index in set(table.label_ids)]
    threads = {thread for thread in map(_labels.thread_of, used) if thread[1] is not None}
    processes = {labels[keys.PROCESS] for labels in used if keys.PROCESS in labels}
    parts = [counted(len(threads), "thread")] if threads else [counted(len(table), "sample")]
    if len(processes) > 1:
        parts.append(f"in {len(processes):,} processes")
    if header.duration_ns > 0:
        parts.append(f"over {duration(header.duration_ns)}" + " together" * (len(processes) > 1))

    notes = []
    for name, unit in header.units.items():
        total = sum(table.values[name])
        has_a_section = name in model.SAMPLE_TYPES and model.is_ours(table)
        if name == sample_type or (total and not is_sample_count(name) and not has_a_section):
            notes.append(f"Total {title_of(name)}: {amount(total, unit)}")
            if name.startswith("wall") and (tasks := table.by_key(name, _labels.is_awaiting)[True]):
                notes[-1] += f", of which {amount(total - tasks, unit)} in threads"
                notes[-1] += f" and {amount(tasks, unit)} in awaiting tasks"
            if name == keys.WALL_TIME and (sent := _in_process_pools(table)):
                notes.append(
                    f"{amount(sent, unit)} of that is process pools' jobs, "
                    "which overlap their submitters' waits"
                )
    if table is not unfiltered:
        kept = share(*(sum(each.column(sample_type)) for each in (table, unfiltered)))
        notes.append(f"The filters keep {kept} of the profile's {title_of(sample_type)}")
    notes += caveats(table)
    return Section(f"Profile of {' '.join(parts)}", notes=notes)
