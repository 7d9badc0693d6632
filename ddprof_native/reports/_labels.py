"""What a sample's labels say about its thread and its request."""

import functools
import re

from .._data.model import PROCESS, TIMESTAMP, Labels
from . import _terminal

Thread = tuple[str | int | None, str | int | None]  # its process, and its id

_IDENTIFIER = re.compile(
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|\d+)(?![^\W_])"
)
# Those that the other sections show, or that tell nothing when added up.
_NOT_FOR_GROUPS = {
    *("thread name", "thread state", "task name", "origin task name", "handling exception"),
    *("trace id", "trace type", "overflow", "class name", TIMESTAMP),
}


def is_awaiting(labels: Labels) -> bool:
    """Whether the sample is of a suspended task, and so not of what its thread is doing."""
    return labels.get("thread state") == "awaiting"


def thread_of(labels: Labels) -> Thread:
    """The native id comes first: the other is an address, which the next thread gets again."""
    key = labels.get("thread native id", labels.get("thread id", labels.get("thread name")))
    return labels.get(PROCESS), key


def bare_thread_name(labels: Labels) -> str:
    """Empty for a sample of no thread."""
    _, key = thread_of(labels)
    return "" if key is None else str(labels.get("thread name", f"thread-{key}"))


def thread_name(labels: Labels) -> str:
    """With its process, where there are several."""
    name = bare_thread_name(labels)
    return f"{name} (pid {labels[PROCESS]})" if name and PROCESS in labels else name


def endpoint_of(labels: Labels) -> str:
    """As a tracer named it, or else as the application's label `endpoint` does."""
    return _terminal.name(str(labels.get("trace endpoint", labels.get("endpoint", ""))))


def task_pattern(name: str | int | None) -> str:
    """What tasks of one kind have in common. Empty for one that asyncio named."""
    pattern = family(str(name or ""))
    return "" if pattern == "Task-*" else pattern


@functools.lru_cache(maxsize=1 << 12)
def family(name: str) -> str:
    """With `*` for each number or id, so that `pool_0` and `pool_1` are `pool_*`."""
    return _terminal.name(_IDENTIFIER.sub("*", name[:1024]))


def grouping_keys(label_sets: list[Labels]) -> list[str]:
    """The keys by which a breakdown is worth showing, with the endpoint's first."""
    keys = {key for labels in label_sets for key, value in labels.items() if isinstance(value, str)}
    return sorted(keys - _NOT_FOR_GROUPS, key=lambda key: ("endpoint" not in key, key))
