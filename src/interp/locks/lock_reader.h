/* lock_reader.h: what is needed to tell which lock a thread or a task waits for, and which it
 * holds.
 *
 * No class is replaced, and nothing runs at an acquire: all of it is read from frames at rest. The
 * standard library's functions and classes are known by their names, as gevent and eventlet load
 * second copies of `threading`. As in objects.h, 0 or false means absent, implausible or deferred.
 *
 * Ownership: all zeros is a reader. It owns its caches.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    those of sites.h. It remembers 1,024 classes.
 */
#pragma once

#include "interp/stack/py_stack.h"
#include "interp/stack/sites.h"
#include "interp/tasks/await_chain.h"

typedef struct {
    site_cache sites;
    addr_map classes;
} lock_reader;

void lock_reader_trim(lock_reader *reader); /* between ticks */
void lock_reader_free(lock_reader *reader);

typedef enum {
    CLASS_OTHER,
    CLASS_C_LOCK,
    CLASS_C_RLOCK,
    CLASS_PYTHON_LOCK, /* or a semaphore */
    CLASS_CONDITION,
    CLASS_GENERATOR_MANAGER, /* made by contextlib's decorators */
    CLASS_TIMEOUT,
} lock_class;

lock_class lock_class_of(lock_reader *reader, snapshot *snap, uintptr_t object);

/* The `self` of a bound method. Any other object stands for itself. */
uintptr_t method_owner(snapshot *snap, uintptr_t object);

/* The ident of the thread that has this CLASS_C_RLOCK, or 0. */
uint64_t rlock_owner(snapshot *snap, uintptr_t lock);

/* Whether asyncio's Lock has been released, and its next owner has yet to run. */
bool task_lock_is_free(snapshot *snap, uintptr_t lock);

/* Whether this is still asyncio's Lock or Semaphore, and a task is in its queue. */
bool task_lock_has_waiters(lock_reader *reader, snapshot *snap, uintptr_t lock);

/* Goes over the frames of a thread, or of a suspended task, from the leaf. */
typedef struct {
    const py_stack *stack;
    size_t index;
    const task_frame *frame;
    uintptr_t address; /* 0 after the root */
    code_position at;
} frame_cursor;

frame_cursor frames_of_thread(const py_stack *stack);
frame_cursor frames_of_task(const task_frame *innermost);
void frame_cursor_advance(frame_cursor *frames);

/* What a frame's function has to do with waiting. */
typedef enum {
    FUNCTION_OTHER,
    FUNCTION_FORWARDS, /* to a lock of its own */
    FUNCTION_ENTERS_ASYNC_BLOCK,
    FUNCTION_ACQUIRES_LOCK, /* which is its `self`, here and in the next two */
    FUNCTION_SUSPENDS_FOR_LOCK,
    FUNCTION_ACQUIRES_SEMAPHORE,
    FUNCTION_WAITS_ON_CONDITION,
    FUNCTION_WAITS_FOR_WORK,
    FUNCTION_JOINS_THREAD, /* these three have a timeout for their second variable */
    FUNCTION_WAITS_FOR_JOB,
    FUNCTION_WAITS_FOR_TASKS,
    FUNCTION_MAY_TIME_OUT,
    FUNCTION_IS_WORKER,
    FUNCTION_RUNS_JOB,
} waiting_function;

waiting_function waiting_function_of(const code_info *code);

/* A variable of the cursor's frame, through its cell if it has one. */
uintptr_t cursor_variable(snapshot *snap, const frame_cursor *frames, size_t number);
