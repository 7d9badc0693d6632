"""What `top` shows, and what its keys change."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..._data.endpoints import Tally
from ..._data.model import Frame
from ...reports import _frames, _terminal
from ...reports._units import counted, duration
from .top_feed import State
from .top_figures import CPU, GIL, LOCKS, TASKS, THREADS, Figures, rates
from .top_screen import ALARM, BOLD, INVERSE, Line

_FIGURE_WIDTH = 7
_LEAST_NAME = 20  # columns; figures are dropped from the right to leave a name this many
_LEAST_FOR_A_HEADER = 8  # rows
_HEADINGS = {CPU: ("self", "total"), THREADS: ("threads", "total"), TASKS: ("tasks", "total")}

_Table = tuple[list[str], list[list[str]]]  # the headings and the rows, each with its name last


@dataclass(slots=True)
class View:
    """The choices that the keys make."""

    by_endpoint: bool
    is_wall: bool
    by_total: bool = False
    is_folded: bool = False
    paused: State | None = None

    def press(self, key: str, state: State) -> None:
        """Ignores a key that means nothing."""
        if key in "fe":
            self.by_endpoint = key == "e"
        elif key in "cw":
            self.is_wall = key == "w"
        elif key == "s":
            self.by_total = not self.by_total
        elif key == "l":
            self.is_folded = not self.is_folded
        elif key in "p ":
            self.paused = None if self.paused else state

    def screen(self, state: State, columns: int, rows: int) -> list[Line]:
        """Up to `rows` lines, with the keys in the last. A low terminal loses the header first."""
        state = self.paused or state
        header = self._header(state) if rows >= _LEAST_FOR_A_HEADER else []
        room = rows - len(header) - 1
        body = self._body(state, columns, max(room - 1, 1))
        lines = header + (body[:room] if room > 1 else body[-1:])
        lines += [("", "")] * (rows - 1 - len(lines))
        return [*lines, (self._keys(columns), INVERSE)][:rows]

    def table(self, state: State, columns: int, most: int) -> list[Line]:
        """The header and up to `most` rows, with no keys."""
        return self._header(state) + self._body(state, columns, most)

    def _keys(self, columns: int) -> str:
        pause = "p resume" if self.paused else "p pause"
        keys = ["q quit", "f functions", "e endpoints", "c CPU", "w wall"]
        if not self.by_endpoint:
            keys += ["s by self" if self.by_total else "s by total"]
            keys += ["l unfold" if self.is_folded else "l fold"]
        whole = "  ".join([*keys, pause])
        return whole if len(whole) <= columns else "q quit  f/e  c/w  s  l  p"

    def _header(self, state: State) -> list[Line]:
        title = f"Process {state.pid}"
        if state.workers:
            title += f" and {counted(state.workers, 'worker')}"
        lines: list[Line] = [(f"{title}  {_terminal.command(state.command)}", BOLD)]
        if state.windows:
            lines.append((_summary(state), ""))
        if deadlocks := sum(windows[-1].deadlocks for windows in state.windows):
            advice = f"`ddprof-native dump {state.pid}` shows who waits for whom"
            lines.append((f"{counted(deadlocks, 'deadlock')}: {advice}", ALARM))
        if state.silent:
            lines.append((f"Left out: {state.silent:,} that sent nothing lately", ALARM))
        what = "Wall time" if self.is_wall else "CPU"
        what += " by endpoint" if self.by_endpoint else " by function"
        if self.is_folded and not self.by_endpoint:
            what += ", with libraries folded"
        what += ", as the mean number of threads or tasks" if self.is_wall else ", in % of a core"
        return [*lines, ("Paused. " * bool(self.paused) + what, "")]

    def _body(self, state: State, columns: int, most: int) -> list[Line]:
        if not state.windows:
            return [("Waiting for samples...", "")]
        headings, rows = (self._endpoints if self.by_endpoint else self._functions)(state, most)
        if not rows:
            return [(f"No {'wall time' if self.is_wall else 'CPU'} was sampled.", "")]
        widths = [max(_FIGURE_WIDTH, *map(len, each)) for each in zip(headings, *rows, strict=True)]
        widths.pop()
        while len(widths) > 1 and sum(widths) + 2 * len(widths) + _LEAST_NAME > columns:
            widths.pop()
        lines = ["  ".join([*map(str.rjust, row, widths), row[-1]]) for row in (headings, *rows)]
        return [(lines[0], INVERSE), *((line, "") for line in lines[1:])]

    def _functions(self, state: State, most: int) -> _Table:
        def own(measure: str, window: Figures) -> dict[Frame, int]:
            sums = window.by_function(measure)
            return sums.in_application if self.is_folded else sums.own

        def total(measure: str, window: Figures) -> dict[Frame, int]:
            return window.by_function(measure).total

        headings: list[str] = []
        columns: list[dict[Frame, float]] = []
        for measure in (THREADS, TASKS) if self.is_wall else (CPU,):
            if sums := rates(state.windows, partial(own, measure)):
                headings += _HEADINGS[measure]
                columns += sums, rates(state.windows, partial(total, measure))
        selves, totals = columns[0::2], columns[1::2]
        frames = {frame for each in (totals if self.by_total else selves) for frame in each}
        if self.is_folded:  # a library's function stays only if no caller is the application's
            frames = {f for f in frames if _frames.is_own(f) or any(f in each for each in selves)}

        def rank(frame: Frame) -> tuple[float, float, str]:
            own, total = (max(c.get(frame, 0) for c in each) for each in (selves, totals))
            return (total, own, frame.name) if self.by_total else (own, total, frame.name)

        figure = _mean if self.is_wall else _percent
        rows = [
            [
                *(figure(each.get(frame, 0)) for each in columns),
                f"{_terminal.name(frame.name)}  {_frames.place(frame)}",
            ]
            for frame in heapq.nlargest(most, frames, key=rank)
        ]
        return [*headings, "function"], rows

    def _endpoints(self, state: State, most: int) -> _Table:
        cpu, threads, tasks = (_by_endpoint(state, each) for each in (CPU, THREADS, TASKS))
        tallies: dict[str, Tally] = {}
        for window in (window for windows in state.windows for window in windows):
            for name, tally in window.tallies.by_name.items():
                tallies.setdefault(_terminal.name(name), Tally()).add(tally)
        ended = rates(
            state.windows,
            lambda window: {
                _terminal.name(name): tally.count for name, tally in window.tallies.by_name.items()
            },
        )

        def percentile(percent: int, name: str) -> str:
            return duration(tallies[name].percentile(percent)) if name in tallies else "-"

        def rank(name: str) -> tuple[bool, float, float, str]:
            wall = max(threads.get(name, 0), tasks.get(name, 0))
            # Idle threads and tasks would always have the most wall time.
            is_listed_by_size = bool(name) or not self.is_wall
            return is_listed_by_size, wall if self.is_wall else cpu.get(name, 0), wall, name

        of_cpu: dict[str, Callable[[str], str]] = {"CPU": lambda name: _percent(cpu.get(name, 0))}
        of_wall: dict[str, Callable[[str], str]] = {
            "threads": lambda name: _mean(threads.get(name, 0)),
            "tasks": lambda name: _mean(tasks.get(name, 0)),
        }
        columns: dict[str, Callable[[str], str]] = {
            **(of_wall if self.is_wall else of_cpu),
            "req/s": lambda name: f"{ended[name] * 1e9:,.1f}" if name in ended else "-",
            "p50": partial(percentile, 50),
            "p99": partial(percentile, 99),
        }
        names = heapq.nlargest(most, {*cpu, *threads, *tasks, *ended}, key=rank)
        rows = [[*(f(name) for f in columns.values()), name or "(no request)"] for name in names]
        return [*columns, "endpoint"], rows


def _by_endpoint(state: State, measure: str) -> dict[str, float]:
    return rates(state.windows, lambda window: window.by_endpoint[measure])


def _summary(state: State) -> str:
    seconds = max(sum(window.length_ns for window in each) for each in state.windows) / 1e9
    cpu, gil, locks = (sum(_by_endpoint(state, each).values()) for each in (CPU, GIL, LOCKS))
    waiting = f"on average {gil:,.1f} waiting for the GIL and {locks:,.1f} for locks"
    return f"Last {seconds:.0f} s: CPU {cpu:.0%}; {waiting}"


def _percent(rate: float) -> str:
    return f"{rate:.1%}" if rate else "-"


def _mean(rate: float) -> str:
    return f"{rate:,.{2 if rate < 1000 else 0}f}" if rate else "-"
