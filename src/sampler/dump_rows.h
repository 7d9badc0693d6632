/* dump_rows.h: the threads and tasks of one dump, as they were read. Private to sampler/.
 *
 * Ownership: the dump owns its window, renderer and buffers, and borrows its sampler's tables.
 */
#pragma once

#include "sampler/deadlocks.h"

typedef struct {
    size_t start, size; /* in `strings` */
} dumped_text;

typedef struct {
    uint64_t id;
    dumped_text endpoint;
    int64_t age_ns;
} dumped_request;

enum {
    HELD_UNKNOWN = 1 /* also for several */
};

typedef struct {
    party who;
    party runner;      /* the thread of a task's loop; or all zeros */
    uintptr_t task_id; /* for a thread, that of its running task */
    uintptr_t parent_id;
    int32_t tid;
    dumped_text name;
    bool has_stack;
    stack_id stack;
    int32_t request; /* an index, or -1 */
    uintptr_t lock;
    uintptr_t held; /* the only lock that a suspended task holds, or 0, or HELD_UNKNOWN */
} dumped_row;

typedef struct {
    sampler_tables tables;
    lock_holders *holders;
    deadlocks *deadlocks;
    bool has_ages;

    renderer renderer;
    buffer threads; /* dumped_row[] */
    buffer tasks;
    buffer requests; /* dumped_request[] */
    addr_map request_indexes;
    buffer strings;
    size_t unread;
    bool lacks_memory;
} dump;

bool dump_as_json(const dump *d, buffer *out); /* false when out of memory */
