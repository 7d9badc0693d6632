/* bytecode.h: classifies each instruction by what a frame that is executing it can be doing. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    INSTRUCTION_UNKNOWN, /* a debugger, a coverage tool or the JIT has replaced the opcode */
    INSTRUCTION_PLAIN,   /* calls other Python code only through C */
    INSTRUCTION_CALLS,   /* may run a Python frame directly */
    INSTRUCTION_RETURNS,
    INSTRUCTION_AWAITS, /* the yield inside an await or a yield from */
} instruction_kind;

/* Writes the kind of each of `units` code units. Any bytes are safe to pass. */
void bytecode_classify(const uint8_t *bytecode, size_t units, uint8_t *kinds);
