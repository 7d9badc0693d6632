"""Words the deadlocks, with which a dump's text begins."""

from collections.abc import Iterator
from operator import itemgetter

from ..._data.model import Frame
from ...reports import _terminal
from ...reports._blame import blame
from ...reports._units import counted
from .dump_document import LOCK, NONE, STILL_MS, Document, Member
from .dump_words import ALARM, NOTICE, Line, age, where, who

_MAX_DEADLOCKS = 5  # of a process; the tree marks the members of all
_MAX_MEMBERS = 8
_MOST_FOUND = 64  # a process looks for no more


def blocks(document: Document) -> Iterator[list[Line]]:
    """One for each set of places, as one mistake in a service deadlocks many requests."""
    alike: dict[frozenset[Frame | None], list[int]] = {}
    for number, cycle in enumerate(document.deadlocks, 1):
        places = frozenset(blame(document.stack_of(member))[0] for member, _ in cycle)
        alike.setdefault(places, []).append(number)
    shown = list(alike.values())[:_MAX_DEADLOCKS]
    for number, *others in shown:
        cycle = document.deadlocks[number - 1]
        title = f"Deadlock {number} in process {document.pid}"
        rows = filter(None, (document.row_of(member) for member, _ in cycle))
        if (ms := min(map(itemgetter(STILL_MS), rows), default=NONE)) != NONE:
            title += f", for {age(ms)}"
        if others:
            at_least = "at least " * (len(document.deadlocks) >= _MOST_FOUND)
            title += f", and {at_least}{len(others)} more in the same places"
        lines: list[Line] = [[(title, ALARM)]]
        for member, phrase in cycle[:_MAX_MEMBERS]:
            lines.append([(f"  {who(document, member)} {where(document, member)}", "")])
            lines.append([(f"    {_wait_of(document, member) or phrase}", NOTICE)])
        if len(cycle) > _MAX_MEMBERS:
            lines.append([(f"  and {len(cycle) - _MAX_MEMBERS:,} more", "")])
        yield lines
    if rest := len(document.deadlocks) - sum(map(len, shown)):
        yield [[(f"{counted(rest, 'more deadlock')} in process {document.pid}", ALARM)]]


def _wait_of(document: Document, member: Member) -> str:
    """For a lock. The process's own phrase does not tell apart holders of one name."""
    row = document.row_of(member)
    if not row or row[LOCK] == NONE:
        return ""
    name, holders = document.locks[row[LOCK]]
    if len(holders) != 1:
        return ""
    holder = "itself" if holders[0] == member else who(document, holders[0])
    return f"waits for the lock {_terminal.name(name)}, held by {holder}"
