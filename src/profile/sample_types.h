/* sample_types.h: the one table of what a profile measures. The window, the encoders and Python all
 * follow it, so a new type is a row here, plus the code that measures it.
 */
#pragma once

#include <stdbool.h>

/* The types of a group are measured together: one sample holds a value of each. */
typedef enum {
    GROUP_TIME,
    GROUP_MEMORY,
    GROUP_LOCKS, /* but a wait is the wall time of a sample of time that has a `lock name` */
    GROUP_EXCEPTIONS,
    SAMPLE_GROUPS,
} sample_group;

enum {
    VALUES_PER_SAMPLE = 4 /* the most types that a group may have */
};

/* Rows are in the order of a saved profile's columns, so a new one goes last. After its id, each
 * has the fields of a sample_type. */
/* clang-format off */
#define SAMPLE_TYPE_ROWS(ROW)                                                                      \
    ROW(CPU_TIME, GROUP_TIME, 0, "cpu-time", "nanoseconds", "CPU time", false,                     \
        {"cpu", "cpu", "nanoseconds"}, "process_cpu", {"cpu", "cpu", "nanoseconds"})               \
    ROW(CPU_SAMPLES, GROUP_TIME, 1, "cpu-samples", "count", "", false,                             \
        {"samples", "cpu", "nanoseconds"}, "", {0})                                                \
    ROW(WALL_TIME, GROUP_TIME, 2, "wall-time", "nanoseconds", "wall time", false,                  \
        {"wall", "wall", "nanoseconds"}, "wall", {"wall", "wall", "nanoseconds"})                  \
    ROW(WALL_SAMPLES, GROUP_TIME, 3, "wall-samples", "count", "", false,                           \
        {"wall_samples", "wall", "nanoseconds"}, "", {0})                                          \
    ROW(ALLOC_SPACE, GROUP_MEMORY, 0, "alloc-space", "bytes", "allocated memory", false,           \
        {"alloc_space", "space", "bytes"}, "memory", {"alloc_space", "space", "bytes"})            \
    ROW(ALLOC_SAMPLES, GROUP_MEMORY, 1, "alloc-samples", "count", "", false,                       \
        {"alloc_objects", "space", "bytes"}, "memory", {"alloc_objects", "space", "bytes"})        \
    ROW(HEAP_SPACE, GROUP_MEMORY, 2, "heap-space", "bytes", "live heap", true,                     \
        {"inuse_space", "space", "bytes"}, "memory", {"inuse_space", "space", "bytes"})            \
    ROW(HEAP_SAMPLES, GROUP_MEMORY, 3, "heap-live-samples", "count", "", true,                     \
        {"inuse_objects", "space", "bytes"}, "memory", {"inuse_objects", "space", "bytes"})        \
    ROW(LOCK_WAIT, GROUP_LOCKS, 0, "lock-acquire-wait", "nanoseconds", "lock waits", false,        \
        {"lock_wait", "wall", "nanoseconds"}, "block", {"delay", "contentions", "count"})          \
    ROW(LOCK_HOLD, GROUP_LOCKS, 1, "lock-release-hold", "nanoseconds", "lock holds", false,        \
        {"lock_hold", "wall", "nanoseconds"}, "mutex", {"delay", "contentions", "count"})          \
    ROW(EXCEPTIONS, GROUP_EXCEPTIONS, 0, "exception-samples", "count", "exceptions", false,        \
        {"exceptions", "exceptions", "count"}, "exception", {"exception", "cpu", "nanoseconds"})
/* clang-format on */

/* What another format calls a type, and what it takes the type's period to measure. */
typedef struct {
    const char *name;
    const char *period_name;
    const char *period_unit;
} foreign_type;

typedef struct {
    sample_group group;
    int value;        /* its index in the values of a sample of that group */
    const char *name; /* in saved profiles, and for Datadog */
    const char *unit;
    const char *title; /* what reports call it, or "" */
    bool is_snapshot;  /* a state at the window's end, which must not be summed over windows */

    foreign_type otlp; /* distinct, and with no hyphen, as Pyroscope may be the receiver */

    /* Grafana knows a type by all of these together, so they are spelt as Pyroscope's own clients
     * spell them: Go's for locks, and .NET's for exceptions. */
    const char *pyroscope_profile; /* which of its profiles holds the type, or "" for none */
    foreign_type pyroscope;
} sample_type;

/* Many processes never have such a sample. Where each type is a profile of its own, an empty one
 * of these is not sent. */
static inline bool sample_group_is_occasional(sample_group group)
{
    return group == GROUP_LOCKS || group == GROUP_EXCEPTIONS;
}

/* TYPE_CPU_TIME and so on index SAMPLE_TYPES, and VALUE_CPU_TIME a sample's values. */
#define AS_TYPE_ID(id, ...) TYPE_##id,
#define AS_VALUE_INDEX(id, group, value, ...) VALUE_##id = (value),

enum {
    SAMPLE_TYPE_ROWS(AS_TYPE_ID) SAMPLE_TYPE_COUNT
};

enum {
    SAMPLE_TYPE_ROWS(AS_VALUE_INDEX)
};

extern const sample_type SAMPLE_TYPES[SAMPLE_TYPE_COUNT];

/* Indexes into SAMPLE_TYPES, in its order. */
typedef struct {
    int count;
    int ids[SAMPLE_TYPE_COUNT];
} sample_type_list;
