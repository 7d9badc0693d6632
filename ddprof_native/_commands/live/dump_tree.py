"""Arranges a dump as a tree, in which threads and tasks that stand in one place are one group."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from .dump_document import (
    DEADLOCK,
    ID,
    LOCK,
    NONE,
    REQUEST,
    STACK,
    TASK_KIND,
    TASK_PARENT,
    TASK_THREAD,
    THREAD_STATE,
    Document,
    Member,
    Row,
)


@dataclass(slots=True, eq=False)
class Group:
    """Threads, or tasks, with the groups of the tasks under any of them."""

    is_task: bool
    key: Hashable = None
    parent: "Group | None" = None
    holds: tuple[str, ...] = ()  # the names of locks that someone waits for
    rows: list[Row] = field(default_factory=list)
    children: list["Group"] = field(default_factory=list)
    is_nested: bool = False  # some of its tasks stand under others of it
    closes_cycle: bool = False  # the parent of one of its tasks is in this branch
    _by_key: dict[Hashable, "Group"] = field(default_factory=dict)

    def group_for(self, key: Hashable, holds: tuple[str, ...]) -> "Group":
        """That of a child task. It joins an equal ancestor, so that a long chain stays short."""
        group: Group | None = self
        while group and group.key != key:
            group = group.parent
        if group:
            group.is_nested = True
        else:
            group = Group(True, key, self, holds)
            self.children.append(group)
        self._by_key[key] = group
        return group

    def ranked_children(self) -> list["Group"]:
        """What an incident may be about comes first, and then the larger groups."""

        def rank(group: Group) -> tuple[bool | int, ...]:
            row = group.rows[0]
            facts = row[DEADLOCK] > 0, bool(group.holds), row[LOCK] != NONE, row[REQUEST] != NONE
            return row[STACK] == NONE, *facts, len(group.rows), -row[ID]

        return sorted(self.children, key=rank, reverse=True)


def grow(document: Document) -> list[Group]:
    """The groups of threads. One with no rows has the tasks that are in none of the threads."""
    held: dict[Member, set[str]] = defaultdict(set)
    for lock in document.locks:
        for holder in lock.holders:
            held[Member(0, holder.task) if holder.task else holder].add(lock.name)
    holds = {member: tuple(sorted(names)) for member, names in held.items()}
    by_task = {member.task: names for member, names in holds.items() if member.task}
    roots = _Tasks(document, by_task).by_thread()

    groups: dict[object, Group] = {}
    for row in sorted(document.threads, key=lambda row: (row[ID] != document.main_thread, row[ID])):
        its_own, names = roots.pop(row[ID], None), holds.get(Member(row[ID], 0), ())
        awaited = document.locks[row[LOCK]].name if row[LOCK] >= 0 else None
        place = row[THREAD_STATE], document.first_equal[row[STACK]], awaited, bool(row[DEADLOCK])
        key: object = row[ID] if its_own else (place, names)
        group = groups.setdefault(key, its_own or Group(False))
        group.rows.append(row)
        group.holds = names
    return [*groups.values(), *roots.values()]


class _Tasks:
    """This runs for every task, so it is written for speed. Nothing in it is recursive."""

    def __init__(self, document: Document, holds: dict[int, tuple[str, ...]]) -> None:
        self._document, self._holds = document, holds
        self._lock_names = [*(lock.name for lock in document.locks), None]  # NONE is the last
        self._threads: dict[int, Group] = {}
        self._children: dict[int, list[Row]] = defaultdict(list)  # those not yet placed

    def by_thread(self) -> dict[int, Group]:
        """By native id, or 0 for no thread of the dump's, a group that has only children."""
        children = self._children
        for row in self._document.tasks:
            children[row[TASK_PARENT]].append(row)
        self._plant(children.pop(0, []))
        for parent in [each for each in children if each not in self._document.task_by_id]:
            self._plant(children.pop(parent))
        for parent in list(children):
            if parent in children:
                self._plant_cycle(parent)
        return self._threads

    def _plant(self, rows: list[Row]) -> None:
        by_thread: dict[int, list[Row]] = defaultdict(list)
        for row in rows:
            by_thread[row[TASK_THREAD]].append(row)
        for thread, its_rows in by_thread.items():
            self._place(self._root(thread), its_rows)

    def _root(self, thread: int) -> Group:
        known = thread if thread in self._document.thread_by_id else 0
        return self._threads.get(known) or self._threads.setdefault(known, Group(False))

    def _plant_cycle(self, task: int) -> None:
        """A task that no root leads to is in a cycle of parents, or under one."""
        by_id, seen = self._document.task_by_id, set()
        while task not in seen:
            seen.add(task)
            task = by_id[task][TASK_PARENT]
        row = by_id[task]
        self._children[row[TASK_PARENT]].remove(row)
        self._place(self._root(row[TASK_THREAD]), [row]).closes_cycle = True

    def _place(self, root: Group, rows: list[Row]) -> Group:
        """Places the tasks and all their descendants. Returns the group of the last of `rows`."""
        children, holds, lock_names = self._children, self._holds, self._lock_names
        first_equal = self._document.first_equal
        pending, last = [(root, rows)], root
        for parent, siblings in pending:
            by_key, group = parent._by_key, parent
            for row in siblings:
                task = row[ID]
                its_locks = holds.get(task, ())
                stack, lock = first_equal[row[STACK]], lock_names[row[LOCK]]
                key = stack, lock, row[TASK_KIND], row[DEADLOCK] > 0, its_locks
                group = by_key.get(key) or parent.group_for(key, its_locks)
                group.rows.append(row)
                if task in children:
                    pending.append((group, children.pop(task)))
            if siblings is rows:
                last = group
        return last
