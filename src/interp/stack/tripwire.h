/* tripwire.h: one word of the interpreter's memory that changes when a sleeping thread moves on.
 *
 * It is the instruction pointer of the thread's leaf frame. That misses a thread that comes back to
 * the same instruction of a frame at the same address, whoever has called it this time. It also
 * misses a call from C back into Python, and may miss an exception that leaves the frame behind.
 */
#pragma once

#include "interp/stack/py_stack.h"

typedef struct {
    uintptr_t address;
    uintptr_t value;
} tripwire;

/* `stack` may be NULL or empty. The word is then the top of the thread's data stack. */
tripwire tripwire_of(const thread_state *thread, const py_stack *stack);
