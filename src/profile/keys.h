/* keys.h: the profiler's own label keys and frames. They are part of the profile's format. */
#pragma once

#define LABEL_THREAD_ID "thread id"
#define LABEL_THREAD_NATIVE_ID "thread native id"
#define LABEL_THREAD_NAME "thread name"
#define LABEL_THREAD_STATE "thread state"
#define LABEL_HANDLING_EXCEPTION "handling exception"
#define LABEL_TASK_ID "task id"
#define LABEL_TASK_NAME "task name"
#define LABEL_ORIGIN_TASK_ID "origin task id"
#define LABEL_ORIGIN_TASK_NAME "origin task name"
#define LABEL_ORIGIN_PROCESS_ID "origin process id"
#define LABEL_SPAN_ID "span id"
#define LABEL_ROOT_SPAN "local root span id"
#define LABEL_TRACE_ID "trace id"
#define LABEL_TRACE_TYPE "trace type"
#define LABEL_ENDPOINT "trace endpoint"
#define LABEL_REQUEST_ID "request id"
#define LABEL_LOOP_STALL "loop stall"
#define LABEL_LOOP_WAIT "loop wait"
#define LABEL_LOCK_NAME "lock name"
#define LABEL_DEADLOCK "deadlock"
#define LABEL_EXCEPTION_TYPE "exception type"
#define LABEL_END_TIMESTAMP "end_timestamp_ns"
#define LABEL_OVERFLOW "overflow"

/* The application's own, which reports take for the endpoint where no tracer has named one. */
#define LABEL_OWN_ENDPOINT "endpoint"

/* An application may not use these for its own labels. It may have its own `request id`. */
#define ALL_LABEL_KEYS                                                                             \
    LABEL_THREAD_ID, LABEL_THREAD_NATIVE_ID, LABEL_THREAD_NAME, LABEL_THREAD_STATE,                \
        LABEL_HANDLING_EXCEPTION, LABEL_TASK_ID, LABEL_TASK_NAME, LABEL_ORIGIN_TASK_ID,            \
        LABEL_ORIGIN_TASK_NAME, LABEL_ORIGIN_PROCESS_ID, LABEL_SPAN_ID, LABEL_ROOT_SPAN,           \
        LABEL_TRACE_ID, LABEL_TRACE_TYPE, LABEL_ENDPOINT, LABEL_LOOP_STALL, LABEL_LOOP_WAIT,       \
        LABEL_LOCK_NAME, LABEL_DEADLOCK, LABEL_EXCEPTION_TYPE, LABEL_END_TIMESTAMP, LABEL_OVERFLOW

/* Frames that stand for something other than Python code. */
#define MARKER_UNREADABLE TEXT("<unreadable>")
#define MARKER_OVERFLOW TEXT("<overflow>")
#define MARKER_UNATTRIBUTED TEXT("<unattributed>")
#define MARKER_OTHER_THREADS TEXT("<other threads>")
#define MARKER_NO_FRAME TEXT("<no Python frame>")
#define MARKER_GC TEXT("<GC>")
#define MARKER_EXECUTOR TEXT("<executor>")
#define MARKER_EXECUTOR_QUEUE TEXT("<executor queue>")
#define MARKER_PROCESS_POOL TEXT("<process pool>")
#define MARKER_UNKNOWN_HOLDER TEXT("<unknown holder>")
#define MARKER_LOCK_HANDOVER TEXT("<lock handover>")
#define MARKER_TASK_FILE TEXT("<task>") /* the file of a marker that is named after its task */
