/* bytecode.h: classifies each instruction by what a frame that is executing it can be doing. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    STEP_UNKNOWN, /* a debugger, a coverage tool or the JIT has replaced the opcode */
    STEP_PLAIN,   /* calls other Python code only through C */
    STEP_CALLS,   /* may run a Python frame directly */
    STEP_RETURNS,
    STEP_AWAITS, /* the yield inside an await or a yield from */
} step_kind;

/* Writes the kind of each of `units` code units. Any bytes are safe to pass. */
void bytecode_classify(const uint8_t *bytecode, size_t units, uint8_t *kinds);
