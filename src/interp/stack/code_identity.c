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

uint32_t code_stamp_renewed(uintptr_t code, uint32_t stamp)
{
    (void)code;
    return stamp;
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
 * at its address. So the stamp counts frees. Addresses share counters, and each counter remembers
 * whose its latest frees were, so that a stamp that was stored outlasts a neighbour's. */
enum {
    COUNTER_BITS = 14,
    TAG_BITS = 8,
    LONGEST_RUN = (1 << (32 - TAG_BITS)) - 1,
};

typedef struct {
    uint32_t count;
    uint32_t tag : TAG_BITS;      /* more bits of the hash of the last address that was freed */
    uint32_t run : 32 - TAG_BITS; /* how many frees in a row have had that tag */
} free_counter;

static _Atomic free_counter frees[1 << COUNTER_BITS];
static destructor free_code;

static uint32_t hash_of(uintptr_t code)
{
    return (uint32_t)((code * 0x9E3779B97F4A7C15ULL) >> (64 - COUNTER_BITS - TAG_BITS));
}

static free_counter counter_of(uintptr_t code)
{
    return frees[hash_of(code) >> TAG_BITS];
}

static uint8_t tag_of(uintptr_t code)
{
    return (uint8_t)hash_of(code);
}

static void count_and_free(PyObject *object)
{
    uintptr_t code = ADDRESS(object);
    free_counter old = counter_of(code); /* the GIL keeps other writers out */
    uint32_t run = old.tag == tag_of(code) ? old.run : 0;
    frees[hash_of(code) >> TAG_BITS] =
        (free_counter){old.count + 1, tag_of(code), run + (run < LONGEST_RUN)};
    order_stores(); /* or a copy could show the next object here under the old stamp */
    free_code(object);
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
    *stamp = counter_of(code).count;
    return true;
}

uint32_t code_stamp_in_place(const void *code)
{
    return counter_of(ADDRESS(code)).count;
}

uint32_t code_stamp_renewed(uintptr_t code, uint32_t stamp)
{
    free_counter now = counter_of(code);
    return now.tag != tag_of(code) && now.count - stamp <= now.run ? now.count : stamp;
}

bool code_copy_matches(const void *copy, uintptr_t code, uint32_t stamp)
{
    /* A freed object's count is 0, or has been overwritten with the allocator's next pointer. */
    const PyObject *head = copy;
    return head->ob_type == &PyCode_Type && head->ob_refcnt > 0 && head->ob_refcnt <= INT32_MAX &&
           counter_of(code).count == stamp;
}

#endif
