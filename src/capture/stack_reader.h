/* stack_reader.h: the memory and caches that are needed to read threads and tasks.
 *
 * Ownership: it owns all of its parts. What a read returns points into them, and is valid until the
 *            next read.
 * Threads:   one at a time.
 * Fork:      the child calls safe_reader_abandon() on `memory`, and leaves the rest.
 * Limits:    those of each part.
 */
#pragma once

#include "base/buffer.h"
#include "interp/stack/frames.h"
#include "interp/tasks/task_graph.h"

typedef struct {
    safe_reader memory;
    const asyncio_layout *asyncio; /* NULL until asyncio is imported; the owner refreshes it */
    snapshot *snap;
    snapshot *spare_snap;
    code_cache *codes;
    task_graph *graph;
    py_stack *stack_storage;
    buffer saved_frames;
} stack_reader;

/* `reader` is all zeros. Takes over `memory`. False when out of memory; close it in either case. */
bool stack_reader_open(stack_reader *reader, safe_reader memory);
void stack_reader_close(stack_reader *reader);
