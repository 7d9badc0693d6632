/* births.h: a log of the tasks, greenlets and futures that the application makes.
 *
 * Finding a new task among many idle ones would take a read of them all. So the slot by which their
 * class makes an instance is wrapped, to note the address. Nothing runs at a step or a switch. The
 * class stays the same object, and the wrapper stays for good, as subclasses copy it.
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

/* Added to a task_ref for a task that is not new, but has made a future. Nearly every wait begins
 * so. */
enum {
    BIRTH_OF_A_FUTURE = 4
};

void births_add(task_ref task);
uint64_t births_count(void);

/* 0 when there is no more for now. */
task_ref births_read(uint64_t *cursor, uint64_t *lost);
