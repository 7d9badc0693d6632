/* bytecode.h: classifies each instruction by what a frame that is executing it can be doing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    INSTRUCTION_UNKNOWN, /* a debugger, a coverage tool or the JIT has replaced the opcode */
    INSTRUCTION_PLAIN,   /* calls other Python code only through C */
    INSTRUCTION_CALLS,   /* may run a Python frame directly */
    INSTRUCTION_RETURNS,
    INSTRUCTION_AWAITS, /* the yield inside an await or a yield from */
} instruction_kind;

uint8_t opcode_unspecialised(uint8_t opcode);
uint8_t opcode_length(uint8_t unspecialised); /* in code units, with its inline cache */

/* Writes the kind of each of `units` code units, and returns whether the code may have a `with`
 * statement. Any bytes are safe to pass. */
bool bytecode_classify(const uint8_t *bytecode, size_t units, uint8_t *kinds);
