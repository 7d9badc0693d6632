/* threads.h: reads the main interpreter's list of threads, their states and the GIL.
 *
 * The list is walked without its lock: a fork or a stop-the-world pause must never wait for us.
 */
#pragma once

#include "base/snapshot.h"

typedef struct {
    uintptr_t newest; /* the list runs from the highest id to the lowest */
    uint64_t last_id;
} thread_list;

typedef struct {
    bool enabled; /* false in a free-threaded interpreter */
    bool locked;
    uintptr_t last_holder;
    uint64_t switches;
    int64_t switch_interval_ns;
} gil_state;

typedef enum {
    WANTS_GIL_MAYBE, /* before 3.15 the interpreter does not say */
    WANTS_GIL_YES,
    WANTS_GIL_NO,
} gil_demand;

typedef struct {
    uintptr_t address;
    const void *copy;
    safe_reader *memory; /* that made the copy */
    uintptr_t newer;
    uintptr_t older;
    uint64_t id;    /* unlike the address, never reused */
    uint64_t ident; /* this and `tid` may be the creator's until the thread has a frame */
    int32_t tid;
    uintptr_t top_frame;
    uintptr_t chunk, chunk_top, chunk_limit;
    uintptr_t context;
    uint64_t context_switches;
} thread_state;

bool thread_list_read(snapshot *snap, thread_list *out);
bool gil_read(snapshot *snap, gil_state *out);

/* Both of the above, with no system call. They lie in the interpreter's static data, so unlike
 * anything that they point at, they cannot be unmapped. */
void interpreter_peek(thread_list *list, gil_state *gil);

/* False if `address` is not a thread state of the main interpreter. A freed one may still pass. */
bool thread_state_read(snapshot *snap, uintptr_t address, thread_state *out);

/* The same without `top_frame`, which takes a second read before 3.13. */
bool thread_state_read_head(snapshot *snap, uintptr_t address, thread_state *out);

bool thread_is_listed(snapshot *snap, const thread_state *thread);

/* Whether it holds the GIL or, where there is none, is attached. */
bool thread_runs_python(const thread_state *thread, const gil_state *gil);
gil_demand thread_wants_gil(const thread_state *thread, const gil_state *gil);

/* For a thread that is asleep on `futex`. With musl, this may take a read for each waiter. */
bool thread_sleeps_for_gil(const thread_state *thread, uintptr_t futex);

/* These two read the thread's state again instead of using `thread->copy`. A thread that has ended
 * has no frames, but neither has a thread that is starting a greenlet. */
bool thread_still_has_frames(snapshot *snap, const thread_state *thread);
bool thread_is_in_same_context(snapshot *snap, const thread_state *thread);
