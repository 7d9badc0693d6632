/* births.h: a log of the tasks and greenlets that the application makes, and of their waits.
 *
 * Finding a new task among many idle ones would take a read of them all. So the slot by which their
 * class makes an instance is wrapped, to note the address. So is that of the objects with which
 * nearly every wait begins, such as futures. Nothing runs at a step or a switch. The class stays
 * the same object, and the wrapper stays for good, as subclasses may have copied it.
 *
 * Ownership: one per process. It holds no reference, so a task may be gone when it is read. One may
 *            also be unfinished, as its __init__ comes later.
 * Threads:   any number write and read, and nobody waits. _watch() needs the GIL.
 * Fork:      a child's readers start at the end of the log.
 * Limits:    a reader that falls 65,536 behind loses the oldest, and counts them.
 */
#pragma once

#include "interp/layout.h"
#include "interp/task_head.h"

/* What to do with a new instance, which may call births_add(). It must not call Python. */
typedef void birth_observer(struct _object *made);

/* For a class written in C, and all its subclasses. A kind has one observer. */
void births_watch_c_class(struct _object *type, task_kind kind, birth_observer *observer);

/* For a class written in Python, and the subclasses that it has now. Each instance is added. */
void births_watch_python_class(struct _object *type, task_kind kind);

/* What to do as a wait begins, which may call births_add_wait(). It leaves exceptions as they were.
 */
typedef void wait_observer(void);

/* For a class of which a greenlet or a task of Trio's makes an instance when it begins to wait. A
 * kind has one observer, which is called only while _wants_waits(). */
void births_watch_waits(struct _object *type, task_kind kind, wait_observer *observer);

bool births_wants_waits(void); /* whether any reader is open */

/* A task can wait thousands of times between two ticks, and would fill the log. This is true only
 * the first time since a reader caught up. `key` is an address that no other live task has. */
bool births_is_first_wait(uintptr_t key);

void births_add(task_ref task);
void births_add_wait(task_ref task);

/* Waits have a log of their own, as they would crowd out the births, which matter more. */
typedef enum {
    LOG_OF_BIRTHS,
    LOG_OF_WAITS,
    LOGS
} births_log;

/* All zeros is a reader that starts at the oldest records, and asks for no waits. */
typedef struct {
    struct {
        uint64_t next, end;
        uint64_t lost; /* since _catch_up() */
    } logs[LOGS];
    bool is_open;
} births_reader;

void births_open(births_reader *reader); /* it starts at the end of the logs */
void births_close(births_reader *reader);

/* For a forked child, which has abandoned the parent's. */
void births_forget_readers(void);

/* _read() then gives all that has been logged so far, and after that 0. */
void births_catch_up(births_reader *reader);
task_ref births_read(births_reader *reader, births_log log);

/* Writes the tasks of the latest waits, the newest first, and returns how many. The first *unread
 * of them began after `reader` last caught up. A task may be there twice. */
size_t births_latest_waits(const births_reader *reader, task_ref *tasks, size_t most,
                           size_t *unread);
