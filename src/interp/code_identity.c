#include "interp/cpython.h"

#include "interp/code_identity.h"

#if PY_AT_LEAST(12)

void code_identity_install(void)
{
}

bool code_stamp_read(snapshot *snap, uintptr_t code, uint32_t *stamp)
{
    /* Not the object's start: the reference count there is in a cache line that the application
     * keeps writing to. */
    size_t skew = offsetof(PyCodeObject, co_version) % WORD_BYTES;
    const char *copy =
        snapshot_get(snap, code + offsetof(PyCodeObject, co_version) - skew, WORD_BYTES, 0);
    if (copy != NULL) {
        memcpy(stamp, copy + skew, sizeof *stamp);
    }
    return copy != NULL;
}

uint32_t code_stamp_of_live(const void *code)
{
    return ((const PyCodeObject *)code)->co_version;
}

bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp)
{
    (void)code;
    return ((const PyObject *)copy)->ob_type == &PyCode_Type && code_stamp_of_live(copy) == stamp;
}

#else

#include <stdatomic.h>

/* 3.11 has no version field, and the pointers inside a new code object usually equal those of the
 * last one at its address. So we count frees. Addresses share counters, which costs only a re-read.
 */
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

bool code_stamp_read(snapshot *snap, uintptr_t code, uint32_t *stamp)
{
    (void)snap;
    *stamp = *counter_of(code);
    return true;
}

uint32_t code_stamp_of_live(const void *code)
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
