#include "interp/cpython.h"

#include "interp/known_code.h"

#include <stdatomic.h>

enum {
    SLOTS = 256,
    MAX_KNOWN = 192,
};

#define AS_ROLE_NAME(name) [ROLE_##name] = #name,

static const char *const role_names[] = {[ROLE_NONE] = "", CODE_ROLES(AS_ROLE_NAME)};

static struct {
    _Atomic uintptr_t code;
    _Alignas(uint64_t) _Atomic known_code known;
} table[SLOTS];

static _Atomic size_t known_count;

static size_t home_of(uintptr_t code)
{
    return (code * 0x9E3779B97F4A7C15ULL) >> 56;
}

known_code known_code_at(uintptr_t code)
{
    for (size_t i = home_of(code);; i = (i + 1) % SLOTS) {
        uintptr_t found = table[i].code;
        if (found == 0) {
            return (known_code){0};
        }
        if (found == code) {
            return table[i].known;
        }
    }
}

static bool add(PyObject *code, known_code known)
{
    if (known_code_at(ADDRESS(code)).role != ROLE_NONE) {
        return true;
    }
    if (known_count++ >= MAX_KNOWN) {
        return false;
    }
    size_t i = home_of(retain(code));
    while (!atomic_compare_exchange_strong(&table[i].code, &(uintptr_t){0}, ADDRESS(code))) {
        i = (i + 1) % SLOTS;
    }
    table[i].known = known;
    return true;
}

static code_role role_named(const char *name)
{
    size_t role = (sizeof role_names / sizeof *role_names) - 1;
    while (role > ROLE_NONE && strcmp(role_names[role], name) != 0) {
        role--;
    }
    return (code_role)role;
}

void known_code_learn(examples *from)
{
    for (size_t i = 0; i < example_count(from, "functions", MAX_KNOWN); i++) {
        const char *role;
        PyObject *code;
        known_code known = {0};
        if (!expect(from,
                    PyArg_ParseTuple(example_item(from, "functions", i), "sO!|HH", &role,
                                     &PyCode_Type, &code, &known.variables[0], &known.variables[1]),
                    "a function")) {
            return;
        }
        known.role = role_named(role);
        expect(from, known.role != ROLE_NONE && add(code, known), "room for a function");
    }
}
