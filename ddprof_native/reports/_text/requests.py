"""The text report's sections on concurrency: the pools' work and queues, and the loop's stalls."""

import functools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice

from ..._data import keys
from ..._data.model import Frame, Labels, Stack, has_function, name_of
from ..._data.table import Table
from .. import _frames, _labels, _terminal
from .._blame import stage_at
from .._caveats import may_lack_stalls
from .._terminal import Row, Section
from .._units import duration, share

_CALLS_IN_A_NAME = 3
_UNNAMED = "(unnamed tasks)"
_NEGLIGIBLE = 0.1

_Task = tuple[str | int | None, ...]  # process, id, name


@dataclass(slots=True)
class _Work:
    cpu: int = 0
    wall: int = 0
    queued: int = 0
    tasks: set[_Task] = field(default_factory=set)
    has_other_tasks: bool = False  # whose samples do not name them
    queued_of_tasks: int = 0
    queued_estimated: int = 0  # it stands for many tasks, which may include those in `tasks`

    def count(self, task: _Task) -> bool:
        """False for the time of no task in particular."""
        is_named = task[1:] != (None, None)
        if is_named:
            self.tasks.add(task)
        self.has_other_tasks |= not is_named
        return is_named

    def per_task(self) -> list[str]:
        """The number of tasks, and their mean time in the queue."""
        if not self.tasks:
            return ["?", "?"]
        is_known = self.queued_estimated <= _NEGLIGIBLE * self.queued
        mean = duration(self.queued_of_tasks // len(self.tasks)) if is_known else "?"
        return [f"{len(self.tasks):,}" + "+" * self.has_other_tasks, mean]


def pool_work(table: Table, top: int) -> Iterator[Section]:
    """The time of pool jobs, by endpoint if that is known, and by the task that submitted them.

    Process pools have a section of their own, as a thread's job may be waiting for one of theirs.
    """
    if not any(map(_is_sent, table.stacks)):
        yield from _pool_section(table, top, of_processes=False)
        return
    yield from _pool_section(table.where_stack(lambda s: not _is_sent(s)), top, of_processes=False)
    yield from _pool_section(table.where_stack(_is_sent), top, of_processes=True)


def _pool_section(table: Table, top: int, *, of_processes: bool) -> Iterator[Section]:
    endpoints: dict[str, dict[str, _Work]] = defaultdict(dict)
    for (endpoint, origin), work in _work_by_origin(table).items():
        if len(names := {task[-1] for task in work.tasks}) == 1 and _labels.task_pattern(*names):
            origin = _terminal.name(str(*names))  # no need for a pattern
        endpoints[endpoint][origin] = work
    if not endpoints:
        return
    whole = sum(work.cpu for origins in endpoints.values() for work in origins.values())

    def row(work: _Work, text: str, detail: str = "") -> Row:
        figures = [duration(work.cpu), share(work.cpu, whole), duration(work.wall)]
        tasks, mean = work.per_task()
        figures += [tasks] if of_processes else [duration(work.queued), tasks, mean]
        return Row(figures, text, detail)

    if set(endpoints) == {""}:
        by, rows = "origin task", [row(work, text) for text, work in _largest(endpoints[""], top)]
    else:
        by, rows = "endpoint", []
        sums = {name: _sum_work(origins.values()) for name, origins in endpoints.items()}
        for endpoint, work in _largest(sums, top):
            origins = endpoints.get(endpoint, {})
            only = next(iter(origins)) if len(origins) == 1 else ""
            # A task that is named after its endpoint adds nothing.
            is_useful = only and not (endpoint and endpoint in only)
            rows.append(row(work, endpoint or "(none)", f"from {only}" if is_useful else ""))
            if len(origins) > 1 and len(sums) <= top // 2:
                rows += [row(part, f"  {text}") for text, part in _largest(origins, 3)]
    if of_processes:  # whose queues are not measured
        yield Section(f"Process pool work by {by}", ["CPU", "", "wall", "tasks", by], rows)
        return
    headings = ["CPU", "", "wall", "queued", "tasks", "queued each", by]
    notes = ["Without `stitch`, jobs that lost their origin at a cap are left out."]
    yield Section(f"Pool work by {by}", headings, rows, notes=notes * _may_lack_jobs(table))


def _is_sent(stack: Stack) -> bool:
    return has_function(stack, keys.PROCESS_POOL)


def _is_stitched(stack: Stack) -> bool:
    return has_function(stack, keys.EXECUTOR) or _is_sent(stack)


def _may_lack_jobs(table: Table) -> bool:
    was_cut = any(keys.OVERFLOW in labels for labels in table.label_sets)
    return was_cut and not any(map(_is_stitched, table.stacks))


def _jobs(table: Table) -> Iterator[Table]:
    """The samples of jobs that a task submitted, and then of other jobs that have an origin."""
    threads = table.where_labels(lambda labels: not _labels.is_awaiting(labels))
    yield threads.where_labels(lambda labels: keys.ORIGIN_TASK_NAME in labels)
    rest = threads.where_labels(lambda labels: keys.ORIGIN_TASK_NAME not in labels)
    yield rest.where_labels(lambda labels: keys.OVERFLOW in labels).where_stack(_is_stitched)
    yield rest.where_labels(lambda labels: keys.OVERFLOW not in labels).where_stack(_is_sent)


def _work_by_origin(table: Table) -> dict[tuple[str, str], _Work]:
    """Groups tasks by their name's pattern, or by the submitting code if the name is a default."""
    works: dict[tuple[str, str], _Work] = defaultdict(_Work)
    submits: dict[tuple[_Task, str], str] = {}
    by_place: dict[tuple[str, str], str] = {}  # for estimates, which have no task

    @functools.lru_cache(maxsize=1 << 10)  # a request's rows lie close together
    def request(label_set: int, task_id: str, task_name: str) -> tuple[str, str, _Task]:
        labels = table.label_sets[label_set]
        process = labels.get(keys.PROCESS)
        if task_id == keys.ORIGIN_TASK_ID and keys.ORIGIN_PROCESS_ID in labels:
            process = str(labels[keys.ORIGIN_PROCESS_ID])  # one task's jobs go to many workers
        task = (process, labels.get(task_id), labels.get(task_name))
        return _labels.endpoint_of(labels), _labels.task_pattern(task[-1]), task

    table = table.only(keys.CPU_TIME, keys.WALL_TIME)
    for calls, label_set, cpu, wall in chain.from_iterable(map(_by_submitter, _jobs(table))):
        endpoint, origin, task = request(label_set, keys.ORIGIN_TASK_ID, keys.ORIGIN_TASK_NAME)
        if not origin:
            origin = " > ".join(calls) or _UNNAMED
            submits[task, calls[-1] if calls else ""] = origin
        by_place[endpoint, calls[-1] if calls else _UNNAMED] = origin
        work = works[endpoint, origin]
        work.cpu += cpu
        work.wall += wall
        work.count(task)

    # A waiting task's stack starts with its parents' frames, which a job's lacks. So it is named
    # after its own jobs, or else after those of other tasks that submit in the same function.
    by_function = {function: origin for (_, function), origin in submits.items()}
    queues = table.where_stack(lambda stack: stack and stack[-1].name == keys.EXECUTOR_QUEUE)
    for calls, label_set, _, queued in _by_submitter(queues):
        endpoint, origin, task = request(label_set, keys.TASK_ID, keys.TASK_NAME)
        if not origin:
            function = calls[-1] if calls else _UNNAMED
            origin = submits.get((task, function)) or submits.get((task, ""), "")
            if task[1] is None:
                origin = by_place.get((endpoint, function), origin)
            origin = origin or by_function.get(function, function)
        work = works[endpoint, origin]
        work.queued += queued
        if work.count(task):
            work.queued_of_tasks += queued
        elif keys.OVERFLOW not in table.label_sets[label_set]:
            work.queued_estimated += queued
    return works


def _by_submitter(table: Table) -> Iterator[tuple[tuple[str, ...], int, int, int]]:
    """Each distinct pair of submitting calls and label set, with its CPU and wall time."""
    known: dict[tuple[str, ...], int] = {}
    calls_of = [0] * len(table.stacks)
    for stack in set(table.stack_ids):
        calls_of[stack] = known.setdefault(_submitters(table.stacks[stack]), len(known))
    kinds = array("I", map(calls_of.__getitem__, table.stack_ids))
    calls = list(known)
    # Stacks with the same submitting calls count as one.
    by_kind = replace(table, stack_ids=kinds).by_both(keys.CPU_TIME, keys.WALL_TIME)
    return ((calls[kind], label_set, cpu, wall) for kind, label_set, cpu, wall in by_kind)


def _submitters(stack: Stack) -> tuple[str, ...]:
    """The application's last functions before the pool, or a library's if it has none there."""
    markers = (keys.EXECUTOR, keys.EXECUTOR_QUEUE, keys.PROCESS_POOL)
    steps = [-1, *(depth for depth, name in enumerate(map(name_of, stack)) if name in markers)]
    # Any earlier marker follows the frames of the task's synchronous caller.
    above = stack[steps[-2] + 1 : steps[-1]] if len(steps) > 1 else ()
    if stage := stage_at(above):  # the frames above it are the server's and the middleware's
        return (_terminal.name(stage.name),)
    own = list(islice(filter(_frames.is_own, reversed(above)), _CALLS_IN_A_NAME))[::-1]
    return tuple(_terminal.name(frame.name) for frame in own or above[:1])


def _largest(works: dict[str, _Work], top: int) -> list[tuple[str, _Work]]:
    ranked = sorted(works.items(), key=lambda item: (-item[1].cpu, -item[1].wall))
    if len(rest := ranked[top:]) > 1:
        ranked[top:] = [(f"({len(rest):,} more)", _sum_work(work for _, work in rest))]
    return ranked


def _sum_work(works: Iterable[_Work]) -> _Work:
    whole = _Work()
    for work in works:
        whole.cpu += work.cpu
        whole.wall += work.wall
        whole.queued += work.queued
        whole.tasks |= work.tasks
        whole.has_other_tasks |= work.has_other_tasks
        whole.queued_of_tasks += work.queued_of_tasks
        whole.queued_estimated += work.queued_estimated
    return whole


@dataclass(slots=True)
class _StallSite:
    """The stalls that spent most of their time at one line."""

    lengths: list[int] = field(default_factory=list)
    states: Counter[str] = field(default_factory=Counter)
    leaves: Counter[Frame] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)


def loop_stalls(table: Table, top: int) -> Iterator[Section]:
    """The stalls, by the line that caused them. If a loop ran and had none, it says so."""
    sites = _stall_sites(table)
    notes = ["Some may have been lost at the profiler's caps."] * may_lack_stalls(table)
    if not sites:
        if any(map(_is_of_a_task, compress(table.label_sets, table.by_labels(keys.WALL_TIME)))):
            yield Section(f"Loop stalls: {'unknown' if notes else 'none'}", notes=notes)
        return
    ranked = sorted(sites.items(), key=lambda item: -sum(item[1].lengths))
    rows = []
    for frame, site in ranked[:top]:
        [(state, _)], [(leaf, _)] = site.states.most_common(1), site.leaves.most_common(1)
        details = [_frames.place(frame)]
        if leaf != _frames.function_of(frame):
            details.append(f"in {_terminal.name(leaf.name)}")
        if tasks := [task for task, _ in site.tasks.most_common() if task]:
            details.append(f"for {tasks[0]}" + f" and {len(tasks) - 1} more" * bool(tasks[1:]))
        lengths = site.lengths
        figures = [duration(sum(lengths)), f"{len(lengths):,}", duration(max(lengths)), state]
        rows.append(Row(figures, _terminal.name(frame.name), " ".join(filter(None, details))))
    lengths = [length for site in sites.values() for length in site.lengths]
    yield Section(
        f"Loop stalls: {len(lengths):,}, for {duration(sum(lengths))} in all",
        ["total", "stalls", "longest", "mostly", "where"],
        rows,
        notes=[f"({len(ranked) - top:,} more places)"] * (len(ranked) > top) + notes,
    )


def _is_of_a_task(labels: Labels) -> bool:
    return _labels.is_awaiting(labels) or (keys.TASK_ID in labels and keys.THREAD_STATE in labels)


def _stall_sites(table: Table) -> dict[Frame, _StallSite]:
    stalled = table.only(keys.WALL_TIME).where_labels(
        lambda s: keys.LOOP_STALL in s and not _labels.is_awaiting(s)
    )
    stalls: dict[object, list[tuple[int, Labels, int]]] = defaultdict(list)
    for stack, label_set, wall in stalled.by_both(keys.WALL_TIME):
        labels = table.label_sets[label_set]
        stalls[_labels.thread_of(labels), labels[keys.LOOP_STALL]].append((stack, labels, wall))

    line_at = functools.cache(lambda stack: _frames.line_of(_step_frame(table.stacks[stack])))
    sites: dict[Frame, _StallSite] = defaultdict(_StallSite)
    for parts in stalls.values():
        lines = Counter[Frame]()
        for stack, _, wall in parts:
            lines[line_at(stack)] += wall
        [(line, _)] = lines.most_common(1)
        site = sites[line]
        site.lengths.append(lines.total())
        for stack, labels, wall in parts:
            if line_at(stack) == line:
                task = _labels.task_pattern(labels.get(keys.TASK_NAME))
                site.tasks[_labels.endpoint_of(labels) or task] += wall
                state = labels.get(keys.THREAD_STATE, keys.UNKNOWN)
                site.states[_terminal.name(str(state))] += wall
                site.leaves[_frames.function_of((table.stacks[stack] or [line])[-1])] += wall
    return sites


def _step_frame(stack: Stack) -> Frame:
    """The frame to blame for a stall. It skips the frames that started the loop."""
    if stage := stage_at(stack):
        return stage
    entries = [i for i, frame in enumerate(stack) if frame.name.endswith("Loop.run_forever")]
    step = stack[entries[-1] + 1 :] if entries else stack
    if any(map(_frames.is_own, step)):
        return _frames.innermost(step)
    beyond_asyncio = (frame for frame in step if _frames.library_of(frame) != "asyncio")
    return next(beyond_asyncio, _frames.innermost(step or stack))
