#include "interp/cpython.h"

#include "interp/stack/code_identity.h"

#if PY_AT_LEAST(12)

void code_identity_install(void)
{
}

/* Copy only this word: the application keeps writing to the reference count at the start. */
enum {
    STAMP_IN_WORD = offsetof(PyCodeObject, co_version) % WORD_BYTES,
    STAMP_WORD = offsetof(PyCodeObject, co_version) - STAMP_IN_WORD,
};

void code_stamp_want(snapshot *snap, uintptr_t code)
{
    snapshot_want(snap, code + STAMP_WORD, WORD_BYTES);
}

bool code_stamp_read(snapshot *snap, uintptr_t code, uint32_t *stamp)
{
    const char *copy = snapshot_get(snap, code + STAMP_WORD, WORD_BYTES, 0);
    if (copy != NULL) {
        memcpy(stamp, copy + STAMP_IN_WORD, sizeof *stamp);
    }
    return copy != NULL;
}

uint32_t code_stamp_in_place(const void *code)
{
    return ((const PyCodeObject *)code)->co_version;
}

bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp)
{
    (void)code;
    return ((const PyObject *)copy)->ob_type == &PyCode_Type && code_stamp_in_place(copy) == stamp;
}

#else

#include "os/memory_order.h"

#include <stdatomic.h>

/* 3.11 has no co_version, and a new code object usually holds the same pointers as the previous one
 * at its address. So the stamp counts frees. Addresses share counters, which only costs a
 * re-read. */
enum {
    COUNTER_BITS = 14
};

static _Atomic uint32_t frees[1 << COUNTER_BITS];
static destructor free_code;

static _Atomic uint32_t *counter_of(uintptr_t code)
{
    return &frees[(code * 0x9E3779B97F4A7C15ULL) >> (64 - COUNTER_BITS)];
}

static void count_and_free(PyObject *code)
{
    ++*counter_of(ADDRESS(code));
    order_stores(); /* or a copy could show the next object here under the old stamp */
    free_code(code);
}

/* Never undone: someone else may have wrapped the slot since. */
void code_identity_install(void)
{
    if (free_code == NULL) {
        free_code = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = count_and_free;
    }
}

void code_stamp_want(snapshot *snap, uintptr_t code)
{
    (void)snap;
    (void)code;
}

bool code_stamp_read(snapshot *snap, uintptr_t code, uint32_t *stamp)
{
    (void)snap;
    *stamp = *counter_of(code);
    return true;
}

uint32_t code_stamp_in_place(const void *code)
{
    return *counter_of(ADDRESS(code));
}

bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp)
{
    /* A freed object's count is 0, or has been overwritten with the allocator's next pointer. */
    const PyObject *head = copy;
    return head->ob_type == &PyCode_Type && head->ob_refcnt > 0 && head->ob_refcnt <= INT32_MAX &&
           *counter_of(code) == stamp;
}

#endif
