/* dump.h: every thread and task as it is now, with the locks that they wait for, as JSON.
 *
 * The document is private to `ddprof-native dump`. It has names, but the value of no variable.
 *
 *   pid        a number
 *   frames     [[function, module, file, line]]; a marker has no module
 *   stacks     [[an index into `frames`]], from the root
 *   requests   [[id, endpoint or null, age in ms]]
 *   threads    [[native id, id, name, state, running task's id or 0, ...place]]
 *   tasks      [[id, name, "asyncio" | "trio" | "greenlet", its thread's native id or 0 if its
 *               loop is not running, its parent's id or 0, ...place]]
 *   locks      [[name, [holder]]], for each that has a waiter; with no holder, that is unknown
 *   deadlocks  [[[member, a phrase such as `awaits task "x"`]]]
 *   unread     how many threads and tasks were moving too fast to be read, or beyond a limit
 *
 * A place is five values: the indexes of a stack, of a request and of the lock that it waits for;
 * the number of its deadlock, from 1, or 0; and for how many ms it has stood there. An index or a
 * time is -1 for none, and times are known only with a census. A holder or a member is a pair of a
 * thread's native id and a task's id, of which the second is 0 for the thread itself.
 *
 * A task's stack has only its own frames. The running task has a row too, with no stack: its frames
 * are in its thread's. Parents may form a cycle.
 *
 * Ownership: the caller owns *out.
 * Threads:   one of ours, without the GIL, beside any samplers.
 * Fork:      nothing outlasts a call.
 * Limits:    those of a sampler. A call takes about 0.25 s if anything may be deadlocked, and
 *            about as long for each 100,000 tasks.
 */
#pragma once

#include "base/buffer.h"
#include "sampler/sampler.h"

/* `config` is_on_request. Takes over the open reader. `is_cancelled` is asked every few
 * milliseconds. Returns 0, or ENOMEM or ECANCELED with *out untouched. */
int dump_write(const sampler_config *config, safe_reader *reader, bool (*is_cancelled)(void *),
               void *context, buffer *out);
