/* neighbour.c: another library's allocator hooks, which test_memory_neighbours.py loads. */
#include <Python.h>

#include <stdbool.h>

enum {
    DOMAINS = 3,
    MAX_PROBERS = 8,
    QUOTA_BYTES = 1 << 30,
};

/* What becomes of a probe, whatever its size. */
typedef enum {
    PASSED_ON,
    REFUSED,
    SERVED_FROM_CACHE,
} reply;

static PyMemAllocatorEx wrapped[DOMAINS];
static reply reply_to_probes;
static char cache[1 << 20];
static struct {
    uintptr_t start;
    uintptr_t end;
} probers[MAX_PROBERS];
static size_t prober_count;

/* While this hook is the outermost, a call from the profiler's code can only be a probe. */
static bool is_probe(int domain, void *(*self)(void *, size_t), uintptr_t caller)
{
    for (size_t i = 0; i < prober_count; i++) {
        if (caller >= probers[i].start && caller < probers[i].end) {
            PyMemAllocatorEx outermost;
            PyMem_GetAllocator(domain, &outermost);
            return outermost.malloc == self;
        }
    }
    return false;
}

#define DEFINE_HOOKS(d)                                                                            \
    static void *malloc##d(void *Py_UNUSED(context), size_t size)                                  \
    {                                                                                              \
        if (reply_to_probes != PASSED_ON &&                                                        \
            is_probe(d, malloc##d, (uintptr_t)__builtin_return_address(0))) {                      \
            return reply_to_probes == SERVED_FROM_CACHE ? cache : NULL;                            \
        }                                                                                          \
        return size > QUOTA_BYTES ? NULL : wrapped[d].malloc(wrapped[d].ctx, size);                \
    }                                                                                              \
    static void *calloc##d(void *Py_UNUSED(context), size_t count, size_t size)                    \
    {                                                                                              \
        return wrapped[d].calloc(wrapped[d].ctx, count, size);                                     \
    }                                                                                              \
    static void *realloc##d(void *Py_UNUSED(context), void *block, size_t size)                    \
    {                                                                                              \
        return wrapped[d].realloc(wrapped[d].ctx, block, size);                                    \
    }                                                                                              \
    static void free##d(void *Py_UNUSED(context), void *block)                                     \
    {                                                                                              \
        if (block != cache) {                                                                      \
            wrapped[d].free(wrapped[d].ctx, block);                                                \
        }                                                                                          \
    }

DEFINE_HOOKS(0)
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)

#define HOOKS(d) {NULL, malloc##d, calloc##d, realloc##d, free##d}

/* NOLINTBEGIN(misc-use-internal-linkage): ctypes calls these. */
void add_prober(uintptr_t start, uintptr_t end)
{
    if (prober_count < MAX_PROBERS) {
        probers[prober_count].start = start;
        probers[prober_count++].end = end;
    }
}

void start(reply to_probes, bool has_context)
{
    PyMemAllocatorEx hooks[DOMAINS] = {HOOKS(0), HOOKS(1), HOOKS(2)};
    reply_to_probes = to_probes;
    for (int d = 0; d < DOMAINS; d++) {
        PyMem_GetAllocator(d, &wrapped[d]);
        hooks[d].ctx = has_context ? &wrapped[d] : NULL;
        PyMem_SetAllocator(d, &hooks[d]);
    }
}

void stop(void)
{
    for (int d = 0; d < DOMAINS; d++) {
        PyMem_SetAllocator(d, &wrapped[d]);
    }
}
/* NOLINTEND(misc-use-internal-linkage) */
