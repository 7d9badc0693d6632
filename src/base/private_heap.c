#include "base/private_heap.h"

#include "os/pages.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if (defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)) && !defined(TEST_PRIVATE_HEAP)
#define USES_MALLOC true
#else
#define USES_MALLOC false
#endif

enum {
    ALIGNMENT_BITS = 4,
    SMALLEST_BITS = 5,
    LARGEST_BITS = 15,
    STEP_BITS = 2, /* four sizes for each power of two, so at most a fifth is wasted */
    CLASSES = ((LARGEST_BITS - SMALLEST_BITS) << STEP_BITS) + 1,
    SLAB_BYTES = 16 << 10,
    ADDRESS_BITS = 48, /* mmap() gives nothing higher unless it is asked to */
    COUNT_BITS = 64 - ADDRESS_BITS + ALIGNMENT_BITS,
};

#define LARGEST_BYTES ((size_t)1 << LARGEST_BITS)
#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)

typedef struct header {
    alignas(1 << ALIGNMENT_BITS) size_t bytes; /* including the header */
    struct header *_Atomic next;               /* while it is free */
} header;

/* Each is the first block's address, and a count of changes. Without the count, a thread could take
 * a block that has left the list and come back with a different successor. */
static _Atomic uint64_t free_lists[CLASSES];

static header *first_of(uint64_t list)
{
    return (header *)(uintptr_t)(list >> COUNT_BITS << ALIGNMENT_BITS);
}

static uint64_t with_first(uint64_t list, const header *first)
{
    return (uint64_t)(uintptr_t)first >> ALIGNMENT_BITS << COUNT_BITS | ((list + 1) & COUNT_MASK);
}

/* Rounds *bytes up to the size of its class. */
static _Atomic uint64_t *list_for(size_t *bytes)
{
    if (*bytes <= (size_t)1 << SMALLEST_BITS) {
        *bytes = (size_t)1 << SMALLEST_BITS;
        return &free_lists[0];
    }
    size_t aligned = (((*bytes - 1) >> ALIGNMENT_BITS) + 1) << ALIGNMENT_BITS;
    int power = 63 - __builtin_clzll(aligned - 1);
    size_t steps = ((aligned - 1) >> (power - STEP_BITS)) + 1;
    *bytes = steps << (power - STEP_BITS);
    return &free_lists[((size_t)(power - SMALLEST_BITS - 1) << STEP_BITS) + steps];
}

static void push(_Atomic uint64_t *list, header *first, header *last)
{
    uint64_t old = *list;
    do {
        atomic_store_explicit(&last->next, first_of(old), memory_order_relaxed);
    } while (!atomic_compare_exchange_weak(list, &old, with_first(old, first)));
}

/* Reading a block that another thread has just taken is safe, as slabs are never unmapped. */
static header *pop(_Atomic uint64_t *list)
{
    uint64_t old = *list;
    while (first_of(old) != NULL &&
           !atomic_compare_exchange_weak(list, &old, with_first(old, first_of(old)->next))) {
    }
    return first_of(old);
}

/* Returns one block of a new slab, and puts the others in the list. */
static header *refill(_Atomic uint64_t *list, size_t bytes)
{
    size_t count = bytes < SLAB_BYTES ? SLAB_BYTES / bytes : 1;
    char *slab = pages_map(count * bytes);
    if (slab != NULL && count > 1) {
        for (size_t i = 1; i + 1 < count; i++) {
            atomic_init(&((header *)(slab + (i * bytes)))->next,
                        (header *)(slab + ((i + 1) * bytes)));
        }
        push(list, (header *)(slab + bytes), (header *)(slab + ((count - 1) * bytes)));
    }
    return (header *)slab;
}

void *private_malloc(size_t size)
{
    if (USES_MALLOC) {
        return malloc(size);
    }
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
    size_t bytes = sizeof(header) + size;
    header *head;
    if (bytes > LARGEST_BYTES) {
        head = pages_map(bytes);
    } else {
        _Atomic uint64_t *list = list_for(&bytes);
        head = pop(list);
        head = head != NULL ? head : refill(list, bytes);
    }
    if (head == NULL) {
        return NULL;
    }
    head->bytes = bytes;
    return head + 1;
}

void *private_calloc(size_t count, size_t size)
{
    if (USES_MALLOC) {
        return calloc(count, size);
    }
    size_t total;
    void *block = __builtin_mul_overflow(count, size, &total) ? NULL : private_malloc(total);
    if (block != NULL && total <= LARGEST_BYTES) { /* a larger one is new pages */
        memset(block, 0, total);
    }
    return block;
}

void *private_realloc(void *block, size_t size)
{
    if (USES_MALLOC) {
        return realloc(block, size);
    }
    if (block == NULL) {
        return private_malloc(size);
    }
    size_t capacity = ((header *)block - 1)->bytes - sizeof(header);
    if (size <= capacity) {
        return block;
    }
    void *larger = private_malloc(size);
    if (larger != NULL) {
        memcpy(larger, block, capacity);
        private_free(block);
    }
    return larger;
}

char *private_strdup(const char *string)
{
    size_t size = strlen(string) + 1;
    char *copy = private_malloc(size);
    return copy != NULL ? memcpy(copy, string, size) : NULL;
}

void private_free(void *block)
{
    if (USES_MALLOC) {
        free(block);
    } else if (block != NULL) {
        header *head = (header *)block - 1;
        size_t bytes = head->bytes;
        if (bytes > LARGEST_BYTES) {
            pages_unmap(head, bytes);
        } else {
            push(list_for(&bytes), head, head);
        }
    }
}
