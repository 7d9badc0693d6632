/* greenlets.h: reads greenlets and their frames. As in objects.h, 0 or false means absent,
 * implausible or deferred.
 *
 * A greenlet's Python object points at a C++ one, which has all that we read. Their layout moves
 * with the versions of greenlet and of CPython, so greenlet_probe.h learns it.
 *
 * Ownership: the layout is never freed. It holds a reference to the class.
 * Threads:   learnt with the GIL when greenlet is imported. After that it is only read.
 * Fork:      remains valid in the child.
 * Limits:    greenlet 3.0.3 and later. Earlier ones leave frames on the C stack in the chain.
 */
#pragma once

#include "interp/objects.h"
#include "interp/task_head.h"

typedef struct {
    uintptr_t type;
    size_t state; /* in the Python object; the other offsets are in the C++ one */
    uintptr_t vtable, main_vtable;
    size_t bytes; /* up to the last field that we read */
    size_t object, main_object, context, top_frame, innermost, parent, main_thread;
    struct _object *get_current;
} greenlet_layout;

extern _Atomic(const greenlet_layout *) learnt_greenlet; /* NULL until it has been learnt */

typedef struct {
    uintptr_t object;
    uintptr_t state;     /* the C++ object */
    uintptr_t parent;    /* 0 for a thread's main greenlet */
    uintptr_t top_frame; /* a frame object; 0 unless it is suspended in Python code */
    uintptr_t
        innermost; /* that object's frame; this and the next hold only while it is suspended */
    uintptr_t context;
} greenlet_head;

bool greenlet_read(snapshot *snap, uintptr_t object, greenlet_head *out);
bool greenlet_read_state(snapshot *snap, uintptr_t state, greenlet_head *out);

/* The same, from a copy of `bytes` bytes of the C++ object. It does not check `object`. */
bool greenlet_of_copy(const void *copy, uintptr_t state, greenlet_head *out);

/* Changes when a suspended greenlet has run, unless it waits again at the same depth. */
uint64_t greenlet_fingerprint(const void *copy);

/* A checksum of its innermost frames, which tells those waits apart too, for one more read. */
void greenlet_frames_want(snapshot *snap, uintptr_t innermost);
uint32_t greenlet_frames_checksum(snapshot *snap, uintptr_t innermost); /* 0 if unreadable */

/* As a task, a greenlet has its parent for a loop: a hub is the parent of all that it schedules.
 * The main greenlet is the hub's own parent, so it has a value that is no object's address. */
static inline uintptr_t loop_of_main_greenlet(uintptr_t main)
{
    return main | 1;
}

static inline uintptr_t greenlet_loop(const greenlet_head *greenlet)
{
    return greenlet->parent != 0 ? greenlet->parent : loop_of_main_greenlet(greenlet->object);
}

bool greenlet_read_as_task(snapshot *snap, uintptr_t state, task_head *out);
void greenlet_name_read(snapshot *snap, const task_head *task, short_name *out);

/* A walk over a suspended greenlet's frames, from the leaf. */
typedef struct {
    uintptr_t next; /* 0 after the root */
    uintptr_t address;
    const void *copy; /* as in a stack_frame */
} greenlet_walk;

/* False, here and below, if a frame cannot be read. */
bool greenlet_walk_start(snapshot *snap, uintptr_t top_frame, greenlet_walk *walk);
bool greenlet_walk_step(snapshot *snap, greenlet_walk *walk);
