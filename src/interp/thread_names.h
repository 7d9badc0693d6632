/* thread_names.h: reads the name that `threading` gives a thread.
 *
 * Ownership: it keeps the threading module's dictionary alive.
 * Threads:   _learn() needs the GIL, and may come while samplers run.
 * Fork:      still true in the child.
 * Limits:    a name is cut at NAME_BYTES.
 */
#pragma once

#include "interp/objects.h"
#include "interp/stack/frames.h"

struct _object; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): PyObject */

/* `bootstrap` is the code of a Thread's first frame, and `specimen` a Thread that is named `name`.
 * False if its name is not where we would look for it. */
bool thread_names_learn(snapshot *snap, struct _object *globals, struct _object *bootstrap,
                        struct _object *specimen, struct _object *name);

/* The Thread object that started this stack, or 0. Unlike threading's own register, this knows a
 * thread from its first instruction to its last, and under gevent too. */
uintptr_t thread_object_of(const py_stack *stack);

/* `object` may be 0. False for a thread that threading does not know, or if a read was deferred. */
bool thread_name_read(snapshot *snap, uintptr_t object, uint64_t ident, bool is_main,
                      short_name *out, object_slot *slot);

/* For a thread that has no name. */
void thread_name_invent(int32_t tid, bool is_main, short_name *out);
