"""The names that are part of the profile's format: sample types, label keys and marker frames.

No other Python module spells them out. What holds for every sample type comes from the table in
src/profile/sample_types.h, so a new row there is loaded, merged and reported with no change here.
"""

from .._native import SAMPLE_TYPES

CPU_TIME = "cpu-time"
CPU_SAMPLES = "cpu-samples"
WALL_TIME = "wall-time"
WALL_SAMPLES = "wall-samples"
ALLOC_SPACE = "alloc-space"
LOCK_WAIT = "lock-acquire-wait"
LOCK_HOLD = "lock-release-hold"
EXCEPTION_SAMPLES = "exception-samples"

UNITS = {name: unit for name, unit, _, _ in SAMPLE_TYPES}
TITLES = {name: title for name, _, title, _ in SAMPLE_TYPES if title}
MEMORY_TYPES = [name for name in TITLES if UNITS[name] == "bytes"]
# Their value is a state at the window's end, so it must not be summed over one process's windows.
SNAPSHOT_TYPES = {name for name, _, _, is_snapshot in SAMPLE_TYPES if is_snapshot}

THREAD_ID = "thread id"
THREAD_NATIVE_ID = "thread native id"
THREAD_NAME = "thread name"
THREAD_STATE = "thread state"
HANDLING_EXCEPTION = "handling exception"
TASK_ID = "task id"
TASK_NAME = "task name"
ORIGIN_TASK_ID = "origin task id"
ORIGIN_TASK_NAME = "origin task name"
ORIGIN_PROCESS_ID = "origin process id"
SPAN_ID = "span id"
ROOT_SPAN_ID = "local root span id"
TRACE_ID = "trace id"
TRACE_TYPE = "trace type"
ENDPOINT = "trace endpoint"
REQUEST_ID = "request id"
LOOP_STALL = "loop stall"
LOOP_WAIT = "loop wait"
LOCK_NAME = "lock name"
DEADLOCK = "deadlock"
EXCEPTION_TYPE = "exception type"
TIMESTAMP = "end_timestamp_ns"
OVERFLOW = "overflow"
PROCESS = "process id"  # added when the profiles of several processes are merged
CLASS_NAME = "class name"  # ddtrace's
UNSIGNED_LABELS = {THREAD_ID, TASK_ID, ORIGIN_TASK_ID, SPAN_ID, ROOT_SPAN_ID}

# The values of THREAD_STATE.
RUNNING, GIL_WAIT, AWAITING, UNKNOWN = "running", "gil-wait", "awaiting", "unknown"
BUSY_STATES = (RUNNING, "native")
BLOCKED = "blocked"
WAITING_STATES = (GIL_WAIT, BLOCKED)  # of a thread; a suspended task is AWAITING

# Marker frames, which stand for something other than code.
UNREADABLE = "<unreadable>"
GC = "<GC>"
EXECUTOR = "<executor>"
EXECUTOR_QUEUE = "<executor queue>"
PROCESS_POOL = "<process pool>"
UNKNOWN_HOLDER = "<unknown holder>"
LOCK_HANDOVER = "<lock handover>"
TASK_FILE = "<task>"  # the file of a marker that is named after its task

ENDPOINT_COMMENT = "#endpoint"  # the key of the comment that holds one endpoint's latency

# The comments in which a profile counts what it lost at the profiler's caps, and what each counts.
LOST_LABELS, LOST_TIMESTAMPS, DROPPED_WINDOWS = "lost_labels", "lost_timestamps", "dropped_windows"
LOSSES = {
    "lost_stacks": "stacks",
    LOST_LABELS: "label sets",
    "lost_identities": "samples' task and span ids",
    LOST_TIMESTAMPS: "timestamps",
    "lost_blocks": "sampled blocks of the live heap",
    DROPPED_WINDOWS: "windows",
}
