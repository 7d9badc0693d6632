from typing import TypedDict, final

class Stats(TypedDict):
    ticks: int
    samples: int
    unreadable: int
    overflowed: int
    sampler_cpu_ns: int
    rate: float
    uploads_ok: int
    uploads_failed: int
    uploads_dropped: int
    last_error: str | None

@final
class Recorder:
    """One sampler, its window and its destinations. It samples from creation until stop().

    With an upload_interval of 0 there is one window and no export thread, and stop() returns it.
    Raises OSError or RuntimeError, naming the cause, when it cannot start.
    """

    def __new__(
        cls,
        *,
        rate: float,
        max_frames: int,
        timeline: bool,
        task_markers: bool = False,
        module_names: bool = False,
        upload_interval: float = 0,
        upload_timeout: float = 10,
        agent_url: str | None = None,
        agent_socket: bytes | None = None,
        output_prefix: bytes | None = None,
        tags: str = "",
        version: str = "",
        hidden_root: object = None,
    ) -> Recorder: ...
    def flush(self) -> None: ...
    def stop(self, flush: bool, /) -> bytes | None: ...
    def stats(self) -> Stats: ...

def set_log_level(level: int, /) -> None: ...
def log(level: int, message: str, /) -> None: ...
def check_interpreter() -> None: ...
def pause_for_fork() -> None: ...
def resume_after_fork() -> None: ...

# Each returns None, or the name of what it could not find.
def learn_threading(
    namespace: dict[str, object], bootstrap: object, thread: object, name: str, /
) -> str | None: ...
def learn_asyncio(specimens: dict[str, object], /) -> str | None: ...

NEEDS_GC_CALLBACK: bool

def note_collection(phase: str, info: object, /) -> None: ...

@final
class SubmitHook:
    """Wraps a method whose first argument is a callable, which it links to the current task."""

    is_active: bool
    @property
    def __wrapped__(self) -> object: ...
    def __new__(cls, method: object, /) -> SubmitHook: ...
