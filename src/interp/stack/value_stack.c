#include "interp/cpython.h"

#include "interp/stack/value_stack.h"

#include "interp/objects.h"
#include "interp/stack/code_identity.h"

#include <opcode.h>
#if PY_AT_LEAST(13)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_optimizer.h>
#endif

enum {
    BYTECODE_OFFSET = offsetof(PyCodeObject, co_code_adaptive),
    MAX_TABLE_BYTES = 1 << 16,
    /* Code that only a backward jump reaches gets its depth in a later pass. */
    MAX_PASSES = 8,
};

typedef struct {
    uint8_t opcode, argument;
} code_unit;

#if PY_AT_LEAST(12)

/* 0 if it cannot be read. */
static uint8_t byte_at(snapshot *snap, uintptr_t address)
{
    const uint8_t *word = snapshot_get(snap, address - (address % WORD_BYTES), WORD_BYTES, 0);
    return word != NULL ? word[address % WORD_BYTES] : 0;
}

/* A debugger or a coverage tool has replaced the opcode, and the original is in a table. */
static uint8_t monitored_opcode(snapshot *snap, const PyCodeObject *code, size_t unit,
                                uint8_t opcode)
{
    uintptr_t tables = ADDRESS(code->_co_monitoring);
    if (opcode == INSTRUMENTED_LINE) {
        /* From 3.13.2 the table starts with the size of an entry. Before, that is two bytes. */
        uintptr_t lines = snapshot_word(snap, tables, offsetof(_PyCoMonitoringData, lines));
        size_t size = Py_Version >= 0x030D0200 ? byte_at(snap, lines) : 0;
        opcode = byte_at(snap, size != 0 ? lines + 1 + (unit * size) : lines + (unit * 2));
    }
    if (opcode == INSTRUMENTED_INSTRUCTION) {
        size_t offset = offsetof(_PyCoMonitoringData, per_instruction_opcodes);
        opcode = byte_at(snap, snapshot_word(snap, tables, offset) + unit);
    }
    return opcode;
}

#define UNINSTRUMENT(name) [INSTRUMENTED_##name] = (name)

static const uint8_t UNINSTRUMENTED[256] = {
    UNINSTRUMENT(LOAD_SUPER_ATTR),
    UNINSTRUMENT(POP_JUMP_IF_NONE),
    UNINSTRUMENT(POP_JUMP_IF_NOT_NONE),
    UNINSTRUMENT(POP_JUMP_IF_FALSE),
    UNINSTRUMENT(POP_JUMP_IF_TRUE),
    UNINSTRUMENT(RESUME),
    UNINSTRUMENT(CALL),
    UNINSTRUMENT(CALL_FUNCTION_EX),
    UNINSTRUMENT(RETURN_VALUE),
    UNINSTRUMENT(YIELD_VALUE),
    UNINSTRUMENT(JUMP_FORWARD),
    UNINSTRUMENT(JUMP_BACKWARD),
    UNINSTRUMENT(FOR_ITER),
    UNINSTRUMENT(END_FOR),
    UNINSTRUMENT(END_SEND),
#if PY_AT_LEAST(13)
    UNINSTRUMENT(CALL_KW),
#endif
#if PY_AT_LEAST(14)
    UNINSTRUMENT(POP_ITER),
    UNINSTRUMENT(NOT_TAKEN),
    UNINSTRUMENT(END_ASYNC_FOR),
#else
    UNINSTRUMENT(RETURN_CONST),
#endif
};

#endif

static code_unit original_unit(snapshot *snap, const PyCodeObject *code, size_t unit)
{
    code_unit found = ((const code_unit *)code->co_code_adaptive)[unit];
#if PY_AT_LEAST(13)
    if (found.opcode == ENTER_EXECUTOR) {
        size_t offset =
            offsetof(_PyExecutorArray, executors) + ((size_t)found.argument * WORD_BYTES);
        uintptr_t saved = snapshot_word(snap, ADDRESS(code->co_executors), offset) +
                          offsetof(_PyExecutorObject, vm_data);
        found = (code_unit){byte_at(snap, saved), byte_at(snap, saved + 1)};
    }
#endif
#if PY_AT_LEAST(12)
    found.opcode = monitored_opcode(snap, code, unit, found.opcode);
    found.opcode = UNINSTRUMENTED[found.opcode] != 0 ? UNINSTRUMENTED[found.opcode] : found.opcode;
#else
    (void)snap;
#endif
    found.opcode = opcode_unspecialised(found.opcode);
    return found;
}

static bool decode_instructions(snapshot *snap, const PyCodeObject *code, size_t units,
                                instruction *all)
{
    for (size_t unit = 0; unit < units; unit++) {
        all[unit] = (instruction){.depth = DEPTH_UNKNOWN};
    }
    uint32_t extension = 0;
    for (size_t unit = 0; unit < units; unit += all[unit].length) {
        code_unit original = original_unit(snap, code, unit);
        if (original.opcode == CACHE) {
            return false;
        }
        all[unit].opcode = original.opcode;
        all[unit].argument = extension | original.argument;
        all[unit].length = opcode_length(original.opcode);
        extension = original.opcode == EXTENDED_ARG ? all[unit].argument << 8 : 0;
    }
    return true;
}

/* Six bits a byte, the highest first. The next bit says that more follow. */
static uint32_t take_number(const uint8_t **next, const uint8_t *end)
{
    uint32_t number = 0;
    for (uint8_t byte = 64; (byte & 64) && *next < end;) {
        byte = *(*next)++;
        number = number << 6 | (byte & 63);
    }
    return number;
}

static bool decode_handlers(snapshot *snap, uintptr_t table, size_t units, buffer *handlers)
{
    size_t size = object_field(snap, table, &PyBytes_Type, offsetof(PyVarObject, ob_size));
    size_t start = offsetof(PyBytesObject, ob_sval);
    const uint8_t *next =
        size < MAX_TABLE_BYTES ? snapshot_get(snap, table, start + size, 0) : NULL;
    if (next == NULL) {
        return false;
    }
    const uint8_t *end = next + start + size;
    for (next += start; next < end;) {
        handler_range row = {.start = take_number(&next, end)};
        row.end = row.start + take_number(&next, end);
        row.target = take_number(&next, end);
        uint32_t depth = take_number(&next, end);
        row.depth = depth >> 1;
        row.pushes_position = depth & 1;
        if (row.target >= units || row.depth > INT16_MAX - 2 ||
            !buffer_append(handlers, &row, sizeof row)) {
            return false;
        }
    }
    return true;
}

/* 1 for a jump forward, -1 for one backward, and otherwise 0. */
static int jump_direction(uint8_t opcode)
{
    switch (opcode) {
    case FOR_ITER:
    case SEND:
    case JUMP_FORWARD:
#if PY_AT_LEAST(12)
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
        return 1;
#else
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
        return 1;
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE:
#endif
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
        return -1;
    default:
        return 0;
    }
}

static bool falls_through(uint8_t opcode)
{
#ifdef RETURN_CONST
    if (opcode == RETURN_CONST) {
        return false;
    }
#endif
    return opcode != RETURN_VALUE && opcode != RAISE_VARARGS && opcode != RERAISE &&
           opcode != JUMP_FORWARD && opcode != JUMP_BACKWARD &&
           opcode != JUMP_BACKWARD_NO_INTERRUPT;
}

/* The interpreter's function only looks the effect up in a table, so it needs no GIL. */
static int depth_on_leaving(const instruction *at, bool jumps)
{
    int effect = at->opcode == RETURN_GENERATOR ? 1 /* the value that it is resumed with */
                 : at->argument > INT32_MAX / 4
                     ? PY_INVALID_STACK_EFFECT
                     : PyCompile_OpcodeStackEffectWithJump(at->opcode, (int)at->argument, jumps);
    return effect > -INT16_MAX && effect < INT16_MAX - at->depth ? at->depth + effect
                                                                 : DEPTH_UNKNOWN;
}

int depth_after(const instruction *at)
{
    return depth_on_leaving(at, false);
}

/* False if two ways to one instruction disagree, which means that we have misread the code. */
static bool arrive(instruction *all, size_t units, size_t unit, int depth)
{
    if (unit >= units || all[unit].length == 0 || depth < 0 ||
        (all[unit].depth != DEPTH_UNKNOWN && all[unit].depth != depth)) {
        return false;
    }
    all[unit].depth = (int16_t)depth;
    return true;
}

static bool find_depths(instruction *all, size_t units, const buffer *handlers)
{
    bool is_sound = arrive(all, units, 0, 0);
    for (size_t i = 0; i < BUFFER_COUNT(*handlers, handler_range); i++) {
        const handler_range *row = &BUFFER_ITEMS(*handlers, handler_range)[i];
        is_sound &= arrive(all, units, row->target, (int)row->depth + 1 + row->pushes_position);
    }
    bool has_news = true;
    for (int pass = 0; is_sound && has_news && pass < MAX_PASSES; pass++) {
        has_news = false;
        for (size_t unit = 0; is_sound && unit < units; unit += all[unit].length) {
            const instruction *at = &all[unit];
            size_t next = unit + at->length;
            int direction = jump_direction(at->opcode);
            if (at->depth != DEPTH_UNKNOWN && direction != 0) {
                size_t target = direction > 0 ? next + at->argument : next - at->argument;
                has_news |= target < unit && all[target].depth == DEPTH_UNKNOWN;
                is_sound &= arrive(all, units, target, depth_on_leaving(at, true));
            }
            if (at->depth != DEPTH_UNKNOWN && falls_through(at->opcode) && next < units) {
                is_sound &= arrive(all, units, next, depth_after(at));
            }
        }
    }
    return is_sound;
}

bool code_decode(snapshot *snap, const code_info *code, decoded_code *out)
{
    size_t units = code->units;
    out->instructions.size = out->handlers.size = 0;
    if (units == 0 || units > MAX_DECODED_UNITS ||
        !buffer_reserve(&out->instructions, units * sizeof(instruction))) {
        return false;
    }
    snapshot_reset(snap, false);
    const PyCodeObject *copy =
        snapshot_get(snap, code->address, BYTECODE_OFFSET + (units * CODE_UNIT_BYTES), 0);
    if (copy == NULL ||
        !code_copy_matches(copy, code->address, code_stamp_renewed(code->address, code->stamp))) {
        return false;
    }
    instruction *all = BUFFER_ITEMS(out->instructions, instruction);
    out->instructions.size = units * sizeof *all;
    out->names = ADDRESS(copy->co_names);
    out->variable_names = ADDRESS(copy->co_localsplusnames);
    return decode_instructions(snap, copy, units, all) &&
           decode_handlers(snap, ADDRESS(copy->co_exceptiontable), units, &out->handlers) &&
           find_depths(all, units, &out->handlers);
}

void decoded_code_free(decoded_code *code)
{
    buffer_free(&code->instructions);
    buffer_free(&code->handlers);
}

size_t instruction_start(const decoded_code *code, size_t unit)
{
    while (unit > 0 && instructions_of(code)[unit].length == 0) {
        unit--;
    }
    return unit;
}

const handler_range *handler_at(const decoded_code *code, size_t unit)
{
    const handler_range *rows = BUFFER_ITEMS(code->handlers, handler_range);
    for (size_t i = 0; i < BUFFER_COUNT(code->handlers, handler_range); i++) {
        if (unit >= rows[i].start && unit < rows[i].end) {
            return &rows[i];
        }
    }
    return NULL;
}
