#include "interp/cpython.h"

#include "interp/stack/site_names.h"

#include "interp/objects.h"

#include <opcode.h>

enum {
    MAX_STEPS_BACK = 256,
    SUBSCRIPT_OPERATOR = 26, /* of BINARY_OP, from 3.14 */
};

typedef struct {
    char *bytes;
    size_t size, capacity;
} name_writer;

/* A part that does not fit is left out whole, so that the name stays valid UTF-8. */
static void add(name_writer *name, text part)
{
    if (part.size <= name->capacity - name->size) {
        memcpy(name->bytes + name->size, part.bytes, part.size);
        name->size += part.size;
    }
}

static uintptr_t variable_name(snapshot *snap, const decoded_code *code, uint32_t index)
{
    return tuple_item(snap, code->variable_names, index);
}

/* The name that this instruction loads into `slot`, or 0. */
static uintptr_t loaded_name(snapshot *snap, const decoded_code *code, const instruction *at,
                             int slot)
{
    switch (at->opcode) {
    case LOAD_GLOBAL:
        return tuple_item(snap, code->names, at->argument >> 1);
    case LOAD_NAME:
        return tuple_item(snap, code->names, at->argument);
    case LOAD_FAST:
    case LOAD_DEREF:
#if PY_AT_LEAST(12)
    case LOAD_FAST_CHECK:
#endif
#if PY_AT_LEAST(14)
    case LOAD_FAST_BORROW:
#endif
        return variable_name(snap, code, at->argument);
#if PY_AT_LEAST(14)
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
#endif
#if PY_AT_LEAST(13)
    case LOAD_FAST_LOAD_FAST:
        return variable_name(snap, code, slot == at->depth ? at->argument >> 4 : at->argument & 15);
#endif
    default:
        (void)slot;
        return 0;
    }
}

static uintptr_t attribute_name(snapshot *snap, const decoded_code *code, const instruction *at)
{
#if PY_AT_LEAST(12)
    return at->opcode == LOAD_ATTR ? tuple_item(snap, code->names, at->argument >> 1) : 0;
#else
    return at->opcode == LOAD_ATTR || at->opcode == LOAD_METHOD
               ? tuple_item(snap, code->names, at->argument)
               : 0;
#endif
}

static bool is_subscript(const instruction *at)
{
#if PY_AT_LEAST(14)
    return at->opcode == BINARY_OP && at->argument == SUBSCRIPT_OPERATOR;
#else
    return at->opcode == BINARY_SUBSCR;
#endif
}

static bool is_call(const instruction *at)
{
#if PY_AT_LEAST(13)
    return at->opcode == CALL || at->opcode == CALL_KW || at->opcode == CALL_FUNCTION_EX;
#else
    return at->opcode == CALL || at->opcode == CALL_FUNCTION_EX;
#endif
}

/* Goes back to the name with which the expression in *slot begins. What `with` and `await` push
 * lies above that expression, so where no name was loaded the search moves down a slot. */
static bool find_root(snapshot *snap, const decoded_code *code, size_t *unit, int *slot)
{
    const instruction *all = instructions_of(code);
    for (size_t steps = 0; *unit > 0 && steps < MAX_STEPS_BACK; steps++) {
        size_t later = *unit;
        *unit = instruction_start(code, *unit - 1);
        const instruction *at = &all[*unit];
        if (at->depth == DEPTH_UNKNOWN || at->depth > *slot || at->opcode == EXTENDED_ARG) {
            continue;
        }
        if (at->opcode == PUSH_NULL && loaded_name(snap, code, &all[later], *slot + 1) != 0) {
            *unit = later; /* before 3.13, it goes beneath a callable */
            return true;
        }
        if (loaded_name(snap, code, at, *slot) != 0) {
            return true;
        }
        *slot = at->depth - 1;
    }
    return false;
}

static text class_of(const code_info *code)
{
    text rest = code->name;
    text outer = TEXT("");
    for (text part = text_take_until(&rest, '.'); rest.size > 0;) {
        text next = text_take_until(&rest, '.');
        outer = part.size > 0 && part.bytes[0] != '<' && next.size > 0 && next.bytes[0] != '<'
                    ? part
                    : outer;
        part = next;
    }
    return outer;
}

static text read_word(snapshot *snap, uintptr_t string, short_name *word)
{
    word->size = 0;
    string_value(snap, string, word->bytes, sizeof word->bytes, &word->size);
    return name_text(word);
}

static bool is_acquiring(text word)
{
    return text_equal(word, TEXT("acquire")) || text_equal(word, TEXT("acquire_lock")) ||
           text_equal(word, TEXT("__enter__")) || text_equal(word, TEXT("wait")) ||
           text_equal(word, TEXT("wait_for"));
}

size_t site_name_spell(snapshot *snap, const code_info *code, const decoded_code *decoded,
                       size_t unit, int slot, char *out, size_t capacity)
{
    const instruction *all = instructions_of(decoded);
    size_t next = unit;
    if (!find_root(snap, decoded, &next, &slot)) {
        return 0;
    }
    short_name storage;
    text word = read_word(snap, loaded_name(snap, decoded, &all[next], slot), &storage);
    bool is_own = text_equal(word, TEXT("self")) || text_equal(word, TEXT("cls"));
    name_writer name = {.bytes = out, .capacity = capacity};
    add(&name, is_own && class_of(code).size > 0 ? class_of(code) : word);

    /* Whatever is higher on the stack than the value so far is an argument or a subscript. */
    int top = depth_after(&all[next]);
    top = all[next].depth == slot && top == slot + 2 && all[next].opcode != LOAD_GLOBAL ? slot + 1
                                                                                        : top;
    for (next += all[next].length; next < unit; next += all[next].length) {
        const instruction *at = &all[next];
        uintptr_t attribute = at->depth == top ? attribute_name(snap, decoded, at) : 0;
        word = attribute != 0 ? read_word(snap, attribute, &storage) : TEXT("");
        if (is_acquiring(word)) {
            break;
        }
        if (word.size > 0) {
            add(&name, TEXT("."));
            add(&name, word);
        } else if (is_subscript(at) && depth_after(at) == top) {
            add(&name, TEXT("[...]"));
        } else if (is_call(at) && depth_after(at) == slot + 1 && depth_after(at) <= top) {
            add(&name, TEXT("()"));
            top = slot + 1;
        }
    }
    return name.size;
}

bool is_between_release_and_acquire(snapshot *snap, const decoded_code *code, size_t unit)
{
    /* Its last item has the tuple copied whole, in one read. */
    size_t names = object_field(snap, code->names, &PyTuple_Type, offsetof(PyVarObject, ob_size));
    if (names == 0 || names > MAX_DECODED_UNITS || tuple_item(snap, code->names, names - 1) == 0) {
        return false;
    }
    const instruction *all = instructions_of(code);
    size_t units = BUFFER_COUNT(code->instructions, instruction);
    bool is_released = false;
    for (size_t at = 0; at < units; at += all[at].length) {
        uintptr_t name = attribute_name(snap, code, &all[at]);
        bool releases = name == layout.keys.release.address;
        if (releases || name == layout.keys.acquire.address) {
            if (at > unit) {
                return is_released && !releases;
            }
            is_released = releases;
        }
    }
    return false;
}
