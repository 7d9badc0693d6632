#include "interp/cpython.h"

#include "interp/stack/bytecode.h"

/* Before 3.15 CPython does not export its opcode tables, but its headers can define them. */
#if PY_AT_LEAST(13)
#if !PY_AT_LEAST(15)
#define NEED_OPCODE_METADATA
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_opcode_metadata.h>
#else
#define NEED_OPCODE_TABLES
#include <internal/pycore_opcode.h>
#endif

static bool is_hidden(uint8_t opcode)
{
#if PY_AT_LEAST(13)
    return opcode >= MIN_INSTRUMENTED_OPCODE || opcode == ENTER_EXECUTOR;
#elif PY_AT_LEAST(12)
    return opcode >= MIN_INSTRUMENTED_OPCODE;
#else
    (void)opcode;
    return false;
#endif
}

static instruction_kind kind_of(uint8_t opcode)
{
    switch (opcode) {
    case CALL:
    case CALL_FUNCTION_EX:
    case FOR_ITER:
    case LOAD_ATTR:
    case SEND:
#if PY_AT_LEAST(13)
    case CALL_KW:
#endif
#if PY_AT_LEAST(14)
    case BINARY_OP:
#else
    case BINARY_SUBSCR:
#endif
        return INSTRUCTION_CALLS;
    case RETURN_VALUE:
#ifdef RETURN_CONST
    case RETURN_CONST:
#endif
        return INSTRUCTION_RETURNS;
    default:
        return INSTRUCTION_PLAIN;
    }
}

uint8_t opcode_unspecialised(uint8_t opcode)
{
    return _PyOpcode_Deopt[opcode];
}

uint8_t opcode_length(uint8_t unspecialised)
{
    return 1 + _PyOpcode_Caches[unspecialised];
}

bool bytecode_classify(const uint8_t *bytecode, size_t units, uint8_t *kinds)
{
    memset(kinds, INSTRUCTION_UNKNOWN, units);
    /* Stop at a replaced opcode: its length is unknown, so we cannot tell the instructions after it
     * from inline cache entries. */
    size_t unit = 0;
    bool has_with = false;
    while (unit < units && !is_hidden(bytecode[2 * unit])) {
        uint8_t opcode = _PyOpcode_Deopt[bytecode[2 * unit]];
        has_with |= opcode == WITH_EXCEPT_START;
        if (opcode == RESUME && unit > 0 && (bytecode[(2 * unit) + 1] & 3) >= 2) {
            kinds[unit - 1] = INSTRUCTION_AWAITS;
        }
        /* Up to 3.12 a caller's instruction pointer is at the last cache entry of its call. */
        for (size_t end = unit + 1 + _PyOpcode_Caches[opcode]; unit < end && unit < units; unit++) {
            kinds[unit] = (uint8_t)kind_of(opcode);
        }
    }
    return has_with || unit < units;
}
