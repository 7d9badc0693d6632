/* py_stack.h: the frames of one thread, as they were read. */
#pragma once

#include "interp/stack/call_history.h"
#include "interp/stack/code_cache.h"
#include "interp/threads.h"

enum {
    MAX_WALK = 32768,
};

typedef struct {
    uintptr_t address;
    code_position at;
    const void *copy; /* includes the first variable; valid until the snapshot is reset */
    bool in_generator;
    bool called_from_c;
} stack_frame;

typedef struct {
    size_t depth;
    bool reaches_root;
    bool has_torn_leaf; /* the innermost frames were torn, and have been dropped */
    bool is_skewed;     /* its parts were copied too far apart in time to be trusted */
    bool was_skewed;    /* the previous read was skewed, so record this one's awaits */
    /* How many frames, from the leaf, failed a check that torn reads fail far more often than real
     * stacks do. The other frames can be trusted. */
    size_t unconfirmed;
    call_history calls;           /* kept from one read to the next */
    stack_frame frames[MAX_WALK]; /* leaf first */
} py_stack;
