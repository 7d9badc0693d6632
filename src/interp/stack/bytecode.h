/* bytecode.h: says what a frame can be doing at each position of its code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    STEP_UNKNOWN, /* a debugger, a coverage tool or the JIT has hidden the instruction */
    STEP_PLAIN,   /* reaches other Python code only by way of C */
    STEP_CALLS,   /* may run a Python frame directly */
    STEP_RETURNS,
    STEP_AWAITS, /* the yield inside an await or a yield from */
} step_kind;

/* Writes one step_kind for each of `units` code units. Any bytes are safe to pass. */
void bytecode_classify(const uint8_t *bytecode, size_t units, uint8_t *kinds);
