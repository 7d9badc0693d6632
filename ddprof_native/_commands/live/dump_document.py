"""One process's answer to `dump`, as src/sampler/dump.h specifies it."""

import functools
from collections import Counter
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from ..._data.model import Frame, Stack
from ..._data.table import intern

# What reading an answer raises if it has another shape, as that of another version may.
MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)

# A thread or a task stays the list that it came as: an object for each of 100,000 is too slow.
Row = list[Any]
ID = 0  # a thread's is its native id
THREAD_IDENT, THREAD_NAME, THREAD_STATE, THREAD_TASK = 1, 2, 3, 4
TASK_NAME, TASK_KIND, TASK_THREAD, TASK_PARENT = 1, 2, 3, 4
STACK, REQUEST, LOCK, DEADLOCK, STILL_MS = 5, 6, 7, 8, 9  # of both
NONE = -1  # for an index or a time


class Member(NamedTuple):
    """A task, or the thread itself if `task` is 0."""

    thread: int
    task: int


class Lock(NamedTuple):
    """It has no holders if they are unknown."""

    name: str
    holders: list[Member]


class Request(NamedTuple):
    """It has no endpoint until it is routed, or if names are turned off."""

    id: int
    endpoint: str | None
    age_ms: int


@dataclass(frozen=True)
class Document:
    """A row's indexes are into `stacks`, `requests` and `locks`."""

    pid: int
    command: str
    main_thread: int  # its native id, which is not `pid` in a container that we see from outside
    stacks: list[Stack]
    first_equal: list[int]  # for each stack, the first with the same lines; NONE maps to itself
    requests: list[list[Any]]
    threads: list[Row]
    tasks: list[Row]
    locks: list[Lock]
    deadlocks: list[list[tuple[Member, str]]]
    unread: int

    @classmethod
    def parse(cls, pid: int, command: str, fields: dict[str, Any]) -> "Document":
        """May raise one of MALFORMED, and so may any later use of a row."""
        frames: list[Frame] = []
        known: dict[tuple[object, ...], int] = {}
        numbers = [
            intern(frames, Frame(name, file, line, module=module or ""), known, (name, file, line))
            for name, module, file, line in fields["frames"]
        ]
        paths = [tuple(map(numbers.__getitem__, stack)) for stack in fields["stacks"]]
        firsts: dict[tuple[int, ...], int] = {}
        return cls(
            pid,
            command,
            fields["pid"],
            [tuple(map(frames.__getitem__, path)) for path in paths],
            [*(firsts.setdefault(path, index) for index, path in enumerate(paths)), NONE],
            fields["requests"],
            fields["threads"],
            fields["tasks"],
            [Lock(name, list(map(Member._make, holders))) for name, holders in fields["locks"]],
            [[(Member(*who), what) for who, what in cycle] for cycle in fields["deadlocks"]],
            fields["unread"],
        )

    @functools.cached_property
    def thread_by_id(self) -> dict[int, Row]:
        """By native id."""
        return {row[ID]: row for row in self.threads}

    @functools.cached_property
    def task_by_id(self) -> dict[int, Row]:
        """Built only if something refers to a task."""
        return dict(zip(map(itemgetter(ID), self.tasks), self.tasks, strict=True))

    @functools.cached_property
    def task_name_counts(self) -> Counter[str]:
        """How many tasks have each name."""
        return Counter(map(itemgetter(TASK_NAME), self.tasks))

    def row_of(self, member: Member) -> Row | None:
        """None if it could not be read."""
        if member.task:
            return self.task_by_id.get(member.task)
        return self.thread_by_id.get(member.thread)

    def name_of(self, member: Member) -> str | None:
        """None if it could not be read."""
        row = self.row_of(member)
        return row[TASK_NAME if member.task else THREAD_NAME] if row else None

    def stack_of(self, member: Member) -> Stack:
        """That of a running task is its thread's."""
        for row in self.row_of(member), self.thread_by_id.get(member.thread):
            if row and row[STACK] != NONE:
                is_its_own = row is self.row_of(member) or row[THREAD_TASK] == member.task
                return self.stacks[row[STACK]] if is_its_own else ()
        return ()
