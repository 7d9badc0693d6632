#include "base/private_heap.h"

#include "os/pages.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef PRIVATE_HEAP_USES_MALLOC
#define USES_MALLOC true
#else
#define USES_MALLOC false
#endif

/* AddressSanitizer is told that only the bytes which were asked for may be touched. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IS_CHECKED true
#define TOUCHES_HEADERS __attribute__((no_sanitize("address")))
#define POISON(start, size) __asan_poison_memory_region(start, size)
#define UNPOISON(start, size) __asan_unpoison_memory_region(start, size)
#define FIRST_POISONED(start, size) __asan_region_is_poisoned(start, size)
#else
#define IS_CHECKED false
#define TOUCHES_HEADERS
#define POISON(start, size) ((void)0)
#define UNPOISON(start, size) ((void)0)
#define FIRST_POISONED(start, size) NULL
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
    REDZONE_BYTES = IS_CHECKED ? 32 : 0,
    QUARANTINED_BLOCKS = 4096,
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

TOUCHES_HEADERS static void push(_Atomic uint64_t *list, header *first, header *last)
{
    uint64_t old = *list;
    do {
        atomic_store_explicit(&last->next, first_of(old), memory_order_relaxed);
    } while (!atomic_compare_exchange_weak(list, &old, with_first(old, first)));
}

/* Reading a block that another thread has just taken is safe, as slabs are never unmapped. */
TOUCHES_HEADERS static header *pop(_Atomic uint64_t *list)
{
    uint64_t old = *list;
    while (first_of(old) != NULL &&
           !atomic_compare_exchange_weak(list, &old, with_first(old, first_of(old)->next))) {
    }
    return first_of(old);
}

/* Returns one block of a new slab, and puts the others in the list. */
TOUCHES_HEADERS static header *refill(_Atomic uint64_t *list, size_t bytes)
{
    size_t count = bytes < SLAB_BYTES ? SLAB_BYTES / bytes : 1;
    char *slab = pages_map(count * bytes);
    if (slab != NULL && count > 1) {
        POISON(slab, count * bytes);
        for (size_t i = 1; i + 1 < count; i++) {
            atomic_init(&((header *)(slab + (i * bytes)))->next,
                        (header *)(slab + ((i + 1) * bytes)));
        }
        push(list, (header *)(slab + bytes), (header *)(slab + ((count - 1) * bytes)));
    }
    return (header *)slab;
}

/* Delays a block's reuse, so that a late access still finds it poisoned. Returns an older block, or
 * NULL. */
static header *quarantine(header *head)
{
    static header *_Atomic held[QUARANTINED_BLOCKS];
    static _Atomic size_t count;
    return atomic_exchange(&held[count++ % QUARANTINED_BLOCKS], head);
}

TOUCHES_HEADERS void *private_malloc(size_t size)
{
    if (USES_MALLOC) {
        return malloc(size);
    }
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
    size_t bytes = sizeof(header) + size + REDZONE_BYTES;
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
    POISON(head, bytes);
    UNPOISON(head + 1, size > 0 ? size : 1); /* so that a poisoned first byte means "freed" */
    if (IS_CHECKED && bytes <= LARGEST_BYTES) {
        memset(head + 1, 0xbe, size); /* as the sanitizer's malloc() does */
    }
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

TOUCHES_HEADERS void *private_realloc(void *block, size_t size)
{
    if (USES_MALLOC) {
        return realloc(block, size);
    }
    if (block == NULL) {
        return private_malloc(size);
    }
    size_t capacity = ((header *)block - 1)->bytes - sizeof(header);
    if (IS_CHECKED) { /* it always moves, which exposes a pointer that was kept */
        capacity = (size_t)((char *)FIRST_POISONED(block, capacity) - (char *)block);
    } else if (size <= capacity) {
        return block;
    }
    void *moved = private_malloc(size);
    if (moved != NULL) {
        memcpy(moved, block, size < capacity ? size : capacity);
        private_free(block);
    }
    return moved;
}

char *private_strdup(const char *string)
{
    size_t size = strlen(string) + 1;
    char *copy = private_malloc(size);
    return copy != NULL ? memcpy(copy, string, size) : NULL;
}

TOUCHES_HEADERS static void release(header *head)
{
    size_t bytes = head->bytes;
    if (bytes > LARGEST_BYTES) {
        UNPOISON(head, bytes); /* or the next mapping here would inherit it */
        pages_unmap(head, bytes);
        return;
    }
    POISON(head, bytes);
    head = IS_CHECKED ? quarantine(head) : head;
    if (head != NULL) {
        bytes = head->bytes;
        push(list_for(&bytes), head, head);
    }
}

void private_free(void *block)
{
    if (USES_MALLOC) {
        free(block);
    } else if (block != NULL) {
        if (IS_CHECKED) {
            *(volatile char *)block = 0; /* a second free is reported here */
        }
        release((header *)block - 1);
    }
}
