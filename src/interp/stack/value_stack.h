/* value_stack.h: decodes a function's bytecode, and works out how deep its value stack is before
 * each instruction. A running frame does not store that. Private to interp/.
 *
 * Ownership: the caller owns the result, and may use it again for another function. All zeros is an
 *            empty one. It points into the snapshot, and lasts until that is reset.
 * Threads:   one at a time.
 * Fork:      the child abandons it.
 * Limits:    functions of up to MAX_DECODED_UNITS code units.
 */
#pragma once

#include "base/buffer.h"
#include "interp/stack/code_cache.h"

enum {
    MAX_DECODED_UNITS = 1 << 16,
    DEPTH_UNKNOWN = -1,
};

/* One for each code unit. Those of an inline cache have a `length` of 0. */
typedef struct {
    uint32_t argument;
    int16_t depth;
    uint8_t opcode; /* as compiled: not specialised, instrumented or replaced by the JIT */
    uint8_t length;
} instruction;

/* A row of the exception table. */
typedef struct {
    uint32_t start, end, target;
    uint32_t depth; /* of the stack that the handler keeps */
    bool pushes_position;
} handler_range;

typedef struct {
    buffer instructions;
    buffer handlers;
    uintptr_t names; /* the tuples co_names and co_localsplusnames */
    uintptr_t variable_names;
} decoded_code;

/* Resets the snapshot. False if the code has been freed, is too long or makes no sense. */
bool code_decode(snapshot *snap, const code_info *code, decoded_code *out);
void decoded_code_free(decoded_code *code);

static inline const instruction *instructions_of(const decoded_code *code)
{
    return BUFFER_ITEMS(code->instructions, instruction);
}

/* The start of the instruction that `unit` is part of. */
size_t instruction_start(const decoded_code *code, size_t unit);

/* The depth once an instruction that does not jump has run. */
int depth_after(const instruction *at);

/* The innermost handler around `unit`, or NULL. */
const handler_range *handler_at(const decoded_code *code, size_t unit);
