"""Numbers what the page's samples share: functions, stacks, label sets, threads and tasks."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ..._data import keys
from ..._data.model import Frame, Labels, Stack
from ..._data.table import intern, map_frames
from .. import _frames, _labels
from .._terminal import escape_controls

_MAX_TEXT = 2000


def shown(text: str | int) -> str:
    """The text, escaped and cut to a length that a page can lay out quickly."""
    text = str(text)
    return escape_controls(text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 3] + "...")


class Function(NamedTuple):
    """The fields are in the order in which assets/data.js reads them."""

    name: str
    file: str
    line: int
    module: str
    library: str
    marker: bool


class Stacks:
    """A stack is a tuple of places, and a place is a line of a function.

    With `across_versions`, a function keeps its number even if its lines or its folder moved.
    """

    def __init__(self, *, across_versions: bool) -> None:
        self.functions: list[Function] = []
        self.places: dict[tuple[int, ...], int] = {}  # the stacks, in the order of their numbers
        self.function_at: list[int] = []
        self._across_versions = across_versions
        self._function_ids: dict[object, int] = {}
        self._place_ids: dict[tuple[int, int], int] = {}

    def add(self, stacks: Sequence[Stack]) -> list[int]:
        """Adds those that are new, and returns the number of each."""
        found = map_frames([stack or (_frames.NO_FRAME,) for stack in stacks], self._place)
        return [self.places.setdefault(places, len(self.places)) for places in found]

    def path(self, places: tuple[int, ...]) -> tuple[int, ...]:
        """The number of the function at each place."""
        return tuple(map(self.function_at.__getitem__, places))

    def columns(self) -> dict[str, Sequence[int]]:
        """The columns, under the names that assets/data.js uses."""
        return {
            "functionAt": self.function_at,
            "lineAt": [line for _, line in self._place_ids],
            "depths": array("q", map(len, self.places)),
            "places": array("i", chain.from_iterable(self.places)),
        }

    def _place(self, frame: Frame) -> int:
        place = self._function(frame), frame.line if 0 < frame.line < 1 << 31 else 0
        return intern(self.function_at, place[0], self._place_ids, place)

    def _function(self, frame: Frame) -> int:
        if frame.file == keys.TASK_FILE:  # drop the task's name, so that stacks merge
            frame = Frame(keys.TASK_FILE)
        key: object = frame.name, frame.file, frame.first_line
        if self._across_versions:
            key = _frames.across_versions(frame)
        number = self._function_ids.setdefault(key, len(self.functions))
        # The latest wins, so that a diff points to the new version's source.
        self.functions[number : number + 1] = [
            Function(
                shown(frame.name),
                shown(frame.file),
                frame.first_line,
                shown(frame.module),
                shown(_frames.library_of(frame)),
                _frames.is_marker(frame),
            )
        ]
        return number


class LabelSets:
    """Each set has a thread, a task, an origin task and a request, counted from 1, with 0 for none.

    `requests` numbers the requests that the page lists, by id. It keeps no other request's id.
    """

    def __init__(self, requests: Mapping[int, int]) -> None:
        self._requests = requests
        self._request_of = array("q")
        self._shared: dict[tuple[object, ...], int] = {}  # the sets that have lost their request
        self.values: dict[str, dict[str, int]] = defaultdict(dict)  # by key, each value's number
        self.thread_names: list[str] = []
        self.tasks: dict[tuple[object, object, object], int] = {}
        self.task_of = array("q")
        self.origin_of = array("q")
        self._thread_of = array("q")
        self._threads: dict[object, int] = {}
        self._key_ids: dict[str, int] = {}
        self._sizes, self._keys, self._texts = array("q"), array("i"), array("i")

    def add(self, labels: Labels) -> int:
        """Returns the number of the set. Those that differ only in an unlisted request are one."""
        request = labels.get(keys.REQUEST_ID)
        if not isinstance(request, int):
            return self._add(labels, 0)
        labels = {key: value for key, value in labels.items() if key != keys.REQUEST_ID}
        if request in self._requests:
            return self._add(labels, self._requests[request])
        if (items := tuple(labels.items())) not in self._shared:
            self._shared[items] = self._add(labels, 0)
        return self._shared[items]

    def number(self, key: str, value: str | int) -> int:
        """The number of a label's value. A new one becomes a choice of the key's filter."""
        self._key_ids.setdefault(key, len(self._key_ids))
        values = self.values[key]
        return values.setdefault(str(value), len(values))

    def _add(self, labels: Labels, request: int) -> int:
        self._request_of.append(request)
        for key, value in labels.items():
            self._texts.append(self.number(key, value))
            self._keys.append(self._key_ids[key])
        self._sizes.append(len(labels))
        self._thread_of.append(self._thread(labels))
        process = labels.get(keys.PROCESS)
        self.task_of.append(self._task(process, labels, keys.TASK_ID, keys.TASK_NAME))
        process = labels.get(keys.ORIGIN_PROCESS_ID, process)
        self.origin_of.append(
            self._task(process, labels, keys.ORIGIN_TASK_ID, keys.ORIGIN_TASK_NAME)
        )
        return len(self._sizes) - 1

    def task_names(self) -> list[str]:
        """The tasks' names, in the order of their numbers."""
        return [shown(str(name or f"task {number}")) for _, number, name in self.tasks]

    def columns(self) -> dict[str, Sequence[int]]:
        """The columns, under the names that assets/data.js uses."""
        return {
            "sizes": self._sizes,
            "keys": self._keys,
            "texts": self._texts,
            "threadOf": self._thread_of,
            "taskOf": self.task_of,
            "originOf": self.origin_of,
            "requestOf": self._request_of,
        }

    def _thread(self, labels: Labels) -> int:
        number = self._threads.setdefault(_labels.thread_of(labels), len(self._threads) + 1)
        name = shown(_labels.thread_name(labels) or "no thread")
        if number > len(self.thread_names):
            self.thread_names.append(name)
        elif not str(labels.get(keys.THREAD_NAME, 0)).isdigit():  # ddtrace may give the id
            self.thread_names[number - 1] = name  # a renamed thread goes by its latest name
        return number

    def _task(self, process: object, labels: Labels, id_key: str, name_key: str) -> int:
        if id_key not in labels and name_key not in labels:
            return 0
        # An id is reused once its task is freed. A process is text, but an origin's is a number.
        identity = str(process), labels.get(id_key), labels.get(name_key)
        return self.tasks.setdefault(identity, len(self.tasks) + 1)
