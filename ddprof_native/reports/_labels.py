"""What a sample's labels say about its thread and its request."""

import functools
import re
from collections import Counter

from .._data import keys
from .._data.model import Labels
from .._data.table import Table
from . import _terminal

Thread = tuple[str | int | None, str | int | None]  # its process, and its id

_MAX_KEYS = 3
_IDENTIFIER = re.compile(
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|\d+)(?![^\W_])"
)
# Labels that other sections show, or whose totals mean nothing.
_NOT_FOR_GROUPS = {
    *(keys.THREAD_NAME, keys.THREAD_STATE, keys.TASK_NAME, keys.ORIGIN_TASK_NAME, keys.TIMESTAMP),
    *(keys.HANDLING_EXCEPTION, keys.TRACE_ID, keys.TRACE_TYPE, keys.OVERFLOW, keys.CLASS_NAME),
    *(keys.LOCK_NAME, keys.EXCEPTION_TYPE),
}
_KEY_OF_TYPE = {
    keys.LOCK_WAIT: keys.LOCK_NAME,
    keys.LOCK_HOLD: keys.LOCK_NAME,
    keys.EXCEPTION_SAMPLES: keys.EXCEPTION_TYPE,
}


def is_awaiting(labels: Labels) -> bool:
    """Whether the sample is of a suspended task, and so not of what its thread is doing."""
    return labels.get(keys.THREAD_STATE) == keys.AWAITING


def thread_of(labels: Labels) -> Thread:
    """Prefers the native id, as `thread id` is an address that a later thread may reuse."""
    fallback = labels.get(keys.THREAD_ID, labels.get(keys.THREAD_NAME))
    return labels.get(keys.PROCESS), labels.get(keys.THREAD_NATIVE_ID, fallback)


def bare_thread_name(labels: Labels) -> str:
    """The thread's name without its process. Empty if the sample has no thread."""
    _, key = thread_of(labels)
    return "" if key is None else str(labels.get(keys.THREAD_NAME, f"thread-{key}"))


def thread_name(labels: Labels) -> str:
    """The thread's name, with its pid if the profile has several processes."""
    name = bare_thread_name(labels)
    return f"{name} (pid {labels[keys.PROCESS]})" if name and keys.PROCESS in labels else name


def endpoint_of(labels: Labels) -> str:
    """The endpoint that a tracer named, or else the application's own label `endpoint`."""
    return _terminal.name(str(labels.get(keys.ENDPOINT, labels.get("endpoint", ""))))


def task_pattern(name: str | int | None) -> str:
    """The pattern of a task's name. Empty if the name is asyncio's default."""
    pattern = name_pattern(str(name or ""))
    return "" if pattern == "Task-*" else pattern


@functools.lru_cache(maxsize=1 << 12)
def name_pattern(name: str) -> str:
    """Replaces each number or id with `*`, so that `pool_0` and `pool_1` are both `pool_*`."""
    return _terminal.name(_IDENTIFIER.sub("*", name[:1024]))


def grouping_keys(label_sets: list[Labels], sample_type: str) -> list[str]:
    """The first few keys by which a breakdown is worth showing, the endpoint's before others."""
    found = {
        key for labels in label_sets for key, value in labels.items() if isinstance(value, str)
    }
    its_own = found & {_KEY_OF_TYPE.get(sample_type, "")} - {""}
    others = sorted(found - _NOT_FOR_GROUPS, key=lambda key: ("endpoint" not in key, key))
    return [*its_own, *others][:_MAX_KEYS]


def sums_by_value(table: Table, sample_type: str, key: str) -> Counter[str]:
    """The sum for each value of the label. Samples without it go under the empty string."""
    return table.by_key(sample_type, lambda labels: str(labels.get(key, "")))
