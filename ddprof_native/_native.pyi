from array import array
from collections.abc import Callable, Generator, Mapping
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any, TypedDict, final

@final
class Recorder:
    """One sampler, its window and its destinations. It samples from creation until stop().

    With an upload_interval of 0 there is one window. stop() returns it, unless there is an
    output_file, to which it is then checkpointed. A destination's dict has the fields of its struct
    in src/export/destinations/config.h; a list of strings is bytes, with a NUL after each.
    Raises OSError or RuntimeError, naming the cause, when it cannot start.
    """

    def __new__(
        cls,
        *,
        rate: float,
        max_frames: int,
        timeline: bool,
        task_markers: bool = False,
        stitch: bool = True,
        endpoint_names: bool = True,
        cpu_timers: bool = True,
        stall_threshold: float = 0.1,
        memory: bool = False,
        memory_interval: int = ...,
        locks: bool = True,
        exceptions: bool = False,
        max_overhead: float = 0,
        module_names: bool = False,
        upload_interval: float = 0,
        upload_timeout: float = 10,
        ending_timeout: float = 10,
        datadog: dict[str, object] = ...,
        otlp: dict[str, object] = ...,
        pyroscope: dict[str, object] = ...,
        output_prefix: bytes | None = None,
        output_file: bytes | None = None,
        version: str = "",
    ) -> Recorder: ...
    def flush(self) -> None: ...
    def stop(self, flush: bool, /) -> bytes | None: ...
    def stats(self) -> dict[str, Any]: ...

# The rows of src/profile/sample_types.h: name, unit, title and is_snapshot.
SAMPLE_TYPES: tuple[tuple[str, str, str, bool], ...]

def set_log_level(level: int, /) -> None: ...
def log(level: int, message: bytes, /) -> None: ...
def check_interpreter() -> None: ...
def find_timer_obstacle() -> str:
    """Why a recorder would have no CPU timers now, or nothing."""

def start_listening(**sampling: Any) -> None:
    """Opens the control socket, or changes its settings. Takes the sampling keywords of Recorder.

    Raises RuntimeError, naming the cause.
    """

def stop_listening() -> None: ...
def fork_hooks(restart: Callable[[], None], /) -> dict[str, Callable[[], None]]:
    """The keywords for os.register_at_fork(). A child calls `restart` once its fork is over."""

def catch_up_with_fork() -> None:
    """Calls `restart` now, if this is a child that has not done so yet."""

def flush_on_sigterm(on: bool, /) -> None: ...
def note_signal_handler(number: int, /) -> None:
    """Says that the signal's action is a Python handler that was set before hook_builtins()."""

def hook_builtins(owner: ModuleType, /) -> None:
    """Hooks, in place and for good, the module's functions that builtin_hooks.c lists."""

def run_exit_step(step: Callable[[], None], /) -> None:
    """Calls it in such a way that neither a timer nor Ctrl-C changes the exit status."""

def set_summary_command(words: tuple[bytes, ...], environment: tuple[bytes, ...], /) -> None: ...
def print_summary() -> None:
    """Runs that command, once, in the process that set it. So does os._exit()."""

# Each returns None, or the name of what it could not find.
def learn_threading(
    namespace: dict[str, object], bootstrap: object, thread: object, name: str, /
) -> str | None: ...
def learn_layout(name: str, examples: dict[str, object], /) -> str | None:
    """Returns None, or the name of what it could not find."""

NEEDS_GC_CALLBACK: bool

def note_collection(phase: str, info: object, /) -> None: ...

@final
class SubmitHook:
    """Wraps a function that takes a callable at `position`, which it links to the current task."""

    is_active: bool
    @property
    def __wrapped__(self) -> object: ...
    def __new__(
        cls, function: object, position: int, borrows_thread: bool = False, resumer: object = ..., /
    ) -> SubmitHook: ...

@final
class SentJob:
    """A callable on its way to a process pool. Its pickle has its origin."""

def resume_job(message: bytes, name: str, function: object, /) -> object:
    """What a SentJob unpickles through: a Job, or else the function itself."""

def become_worker(root: FrameType, /) -> None:
    """Forgets this thread's context, its task, and the frames beneath `root`."""

@final
class TaskRun:
    """A request from now until end(). With a `frame`, it is also a job inside that frame."""

    def __new__(cls, name: str, message: bytes, frame: FrameType | None, /) -> TaskRun: ...
    def end(self) -> None: ...
    @staticmethod
    def prepare() -> None:
        """Comes before the first message()."""
    @staticmethod
    def message() -> bytes:
        """This context's ids and labels, for a run in another process."""
    @staticmethod
    def is_in_request() -> bool: ...

@final
class CallerHook:
    """Wraps a function that waits for a task, which it links to the calling thread's stack."""

    is_active: bool
    @property
    def __wrapped__(self) -> object: ...
    def __new__(cls, function: object, /) -> CallerHook: ...

@final
class RequestHook:
    """Wraps a function of a web framework. _integrations/_requests.py describes the rules."""

    is_active: bool
    @property
    def __wrapped__(self) -> object: ...
    def __new__(
        cls, function: object, rules: tuple[object, ...], looks_after: bool, /
    ) -> RequestHook: ...

@final
class RequestCoroutine:
    """What a RequestHook returns for a coroutine. One that is made by hand is only an example."""

    def __new__(cls, coroutine: object, /) -> RequestCoroutine: ...

def set_body_aside(is_complete: bool, /) -> None:
    """Takes a request whose WSGI body is unread out of this context. A complete one also ends."""

@final
class Scope:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def labels(mapping: Mapping[str, object] | None = None, /, **values: object) -> Scope: ...
def set_trace_context(
    trace_id: int | str, span_id: int | str, local_root_span_id: int | str | None = None
) -> Scope: ...
def clear_trace_context() -> None: ...

@final
class Span:
    """A tracer's span. Once it has finished, its samples go to `parent`, if there is one."""

    @property
    def span_id(self) -> int: ...
    @property
    def root(self) -> Span | None: ...
    @property
    def is_stale(self) -> bool:
        """Whether retire_spans() has been called since it was made."""

    def __new__(
        cls,
        trace_id: int,
        span_id: int,
        root_span_id: int | None,
        root: Span | None,
        parent: Span | None,
        /,
    ) -> Span: ...
    def describe(self, type: str | None, endpoint: str | None, /) -> None:
        """Sets the trace's type and endpoint. Call it on a local root span."""

    def finish(self) -> None: ...

def count_request(span: Span | None, span_id: int, endpoint: str, duration_ns: int, /) -> None:
    """For the end of a root span. If a Request has joined it, that is counted under this name."""

@final
class Request:
    """A request that begins now. Until it ends, it labels the contexts whose REQUEST it is."""

    @property
    def id(self) -> int: ...
    def name(self, endpoint: str, /) -> None: ...
    def end(self) -> None:
        """Counts it, if it has a name."""

SPAN: ContextVar[Span | None]
REQUEST: ContextVar[Request | None]

def retire_spans() -> None:
    """Marks all spans as stale, and forgets the runtime id. Call it after unhooking the tracers."""

def set_runtime_id(digits: str, /) -> None: ...
def column_sums(ids: array[int], values: array[int], count: int, /) -> list[int]: ...
def column_where(column: array[int], ids: array[int], passed: bytes, /) -> bytes: ...
def column_pairs(first: array[int], second: array[int], /) -> tuple[bytes, bytes]: ...

class DecodedPprof(TypedDict):
    """A pprof file as flat tables. A table holds records of 64-bit numbers, end to end."""

    sample_type: bytes  # type, unit
    period_type: bytes  # type, unit
    mapping: bytes  # id
    function: bytes  # id, name, system_name, filename, start_line
    location: bytes  # id, mapping_id, address, and how many of the next lines are its own
    line: bytes  # function_id, line, column
    label: bytes  # key, str, num, num_unit
    # In these, a record is one value of the field.
    comment: bytes
    time_nanos: bytes
    duration_nanos: bytes
    period: bytes
    default_sample_type: bytes

    strings: list[bytes]  # the distinct ones
    string_table: bytes  # 32-bit indices into `strings`
    stacks: list[bytes]  # location ids, leaf first
    label_sets: list[bytes]  # 32-bit indices into `label`
    columns: list[bytes]  # 32-bit indices into those two lists, the timestamp, and the values
    value_counts: tuple[int, int]  # the fewest and the most that a sample has
    skipped: bool

def pprof_decode(
    chunks: Generator[bytes], label: str, key: int, max_entries: int, max_frames: int, /
) -> DecodedPprof:
    """See src/load/pprof_decoder.h. Raises ValueError, or OverflowError(limit, what)."""

def pprof_encode_samples(rows: tuple[tuple[object, ...], ...], timestamp_key: int, /) -> bytes:
    """A row holds the encoded stack, the encoded labels, the timestamp or 0, and the values."""

def pprof_field_number(message: str, field: str, /) -> int:
    """As profile.proto gives it."""
