/* A hook uses the context pointer of the allocator that it wraps. So a thread that allocates while
 * the two are being swapped gets a valid mixture, and a function that needs no hook can stay. */
#include "interp/allocators.h"

#include "memory/alloc_hooks.h"

#include "base/log.h"
#include "memory/byte_countdown.h"
#include "memory/listeners.h"

#include <errno.h>
#include <pthread.h>

enum {
    LARGEST_POOLED = 512,             /* pymalloc hands larger blocks to the raw domain */
    TRACE_BYTES = 2 * sizeof(void *), /* tracemalloc's record of one block */
};

#define INERT_INTERVAL (UINT64_C(1) << 50)
#define PROBE_SIZE (((size_t)1 << 61) + 1) /* exceeds every countdown, and all memory */

typedef PyMemAllocatorDomain domain;

/* A thread without the GIL may still be inside a hook when the hooks are installed again. */
static PyMemAllocatorEx inner[ALLOCATOR_DOMAINS];
#define INNER(d, function) __atomic_load_n(&inner[d].function, __ATOMIC_RELAXED)

/* A block that passes through two domains belongs to the outer one. */
static _Thread_local bool is_inside;

/* For the probes. */
static _Thread_local size_t first_raw_size;
static _Thread_local bool was_reached;

/* pymalloc is used only with the GIL, so its blocks need no countdown for each thread. */
static struct {
    uint64_t left;
    uint64_t interval;
    /* The last block to be resized. pymalloc may pass it to the raw hook, which needs no GIL. */
    void *_Atomic resized;
} pool;

/* One call of malloc(), calloc() or realloc(). */
typedef struct {
    void *context;
    size_t size;
    bool is_zeroed;
    bool is_resize;
    void *old;
} alloc_call;

static void *raw_malloc(void *context, size_t size);

/* tracemalloc's record of each block is not sampled: it would add a third to a small block. */
static bool is_bookkeeping(domain d, size_t size)
{
    PyMemAllocatorEx outermost;
    return d == PYMEM_DOMAIN_RAW && size == TRACE_BYTES && allocator_peek(d, &outermost) &&
           outermost.malloc != raw_malloc;
}

static void *allocate(domain d, alloc_call r, size_t least_size, uint64_t sampled_at)
{
    /* Found first, as the address may be another thread's as soon as the block has moved. */
    block_handle handles[LIVE_BUCKET];
    size_t count = live_block_find(r.old, handles);
    bool was_inside = is_inside;
    is_inside = true;
    size_t size = r.size > least_size ? r.size : least_size;
    void *block = r.is_resize   ? INNER(d, realloc)(r.context, r.old, size)
                  : r.is_zeroed ? INNER(d, calloc)(r.context, 1, size)
                                : INNER(d, malloc)(r.context, size);
    /* A block keeps its handles through a small resize. `text += piece` would otherwise pay for a
     * sample at nearly every piece. */
    small_resize resizes[LIVE_BUCKET];
    size_t resize_count = 0;
    for (size_t i = 0; i < count && block != NULL; i++) {
        if (block == r.old && r.size > LARGEST_POOLED &&
            live_block_note_resize(handles[i], r.size, &resizes[resize_count])) {
            resize_count++;
        } else {
            live_block_remove(handles[i]);
        }
    }
    if (block != NULL && sampled_at != 0 && !was_inside && !is_bookkeeping(d, r.size)) {
        int error = errno;
        listeners_notify(block, r.size, sampled_at, resizes, resize_count);
        errno = error;
    }
    is_inside = was_inside;
    return block;
}

static __attribute__((noinline)) void *allocate_counted(void *context, size_t size, void *old,
                                                        domain d, bool is_zeroed, bool is_resize)
{
    if (size == PROBE_SIZE) {
        was_reached = true;
        return NULL;
    }
    uint64_t sampled_at = countdown_count(size);
    if (is_resize && size <= LARGEST_POOLED && old != NULL && old == pool.resized) {
        sampled_at = 0; /* pooled_realloc() has counted it */
    }
    first_raw_size = d == PYMEM_DOMAIN_RAW && first_raw_size == 0 ? size : first_raw_size;
    return allocate(d, (alloc_call){context, size, is_zeroed, is_resize, old}, 0, sampled_at);
}

static __attribute__((noinline)) void free_tracked(void *context, void *block, domain d)
{
    block_handle handles[LIVE_BUCKET];
    for (size_t i = live_block_find(block, handles); i > 0; i--) {
        live_block_remove(handles[i - 1]);
    }
    INNER(d, free)(context, block);
}

/* A sampled block is made too large for a pool, so that its free() passes through the raw domain
 * and pymalloc's free() needs no hook. A block that is large anyway is counted there too. */
static __attribute__((noinline)) void *allocate_pooled(void *context, size_t size, void *old,
                                                       domain d, bool is_zeroed, bool is_resize)
{
    if (size == PROBE_SIZE) {
        was_reached = true;
        return NULL;
    }
    pool.left = countdown_draw(pool.interval);
    if (size <= LARGEST_POOLED) {
        alloc_call r = {context, size, is_zeroed, is_resize, old};
        return allocate(d, r, LARGEST_POOLED + 1, pool.interval);
    }
    return is_resize   ? INNER(d, realloc)(context, old, size)
           : is_zeroed ? INNER(d, calloc)(context, 1, size)
                       : INNER(d, malloc)(context, size);
}

static inline bool pool_skips(size_t size)
{
    /* Never store a value that has wrapped: an interpreter with its own GIL could race with us and
     * keep that value. */
    uint64_t left;
    if (__builtin_sub_overflow(pool.left, size, &left)) {
        return false;
    }
    pool.left = left;
    return true;
}

static inline bool pool_skips_resize(void *old, size_t size)
{
    atomic_store_explicit(&pool.resized, old, memory_order_relaxed);
    return pool_skips(size);
}

static inline bool countdown_skips_resize(void *old, size_t size)
{
    return !live_block_may_exist(old) && countdown_skips(size);
}

#define NEVER(...) false

/* The domain is not among a hook's arguments, so each has its own. CPython has already refused a
 * count and a size whose product overflows. */
#define DEFINE_HOOKS(name, d, skips, skips_resize, slow_path)                                      \
    static void *name##_malloc(void *context, size_t size)                                         \
    {                                                                                              \
        return skips(size) ? INNER(d, malloc)(context, size)                                       \
                           : slow_path(context, size, NULL, d, false, false);                      \
    }                                                                                              \
    static void *name##_calloc(void *context, size_t count, size_t size)                           \
    {                                                                                              \
        return skips(count * size) ? INNER(d, calloc)(context, count, size)                        \
                                   : slow_path(context, count * size, NULL, d, true, false);       \
    }                                                                                              \
    static void *name##_realloc(void *context, void *old, size_t size)                             \
    {                                                                                              \
        return skips_resize(old, size) ? INNER(d, realloc)(context, old, size)                     \
                                       : slow_path(context, size, old, d, false, true);            \
    }

#define DEFINE_FREE(name, d)                                                                       \
    static void name##_free(void *context, void *block)                                            \
    {                                                                                              \
        if (live_block_may_exist(block)) {                                                         \
            free_tracked(context, block, d);                                                       \
        } else {                                                                                   \
            INNER(d, free)(context, block);                                                        \
        }                                                                                          \
    }

DEFINE_HOOKS(raw, PYMEM_DOMAIN_RAW, countdown_skips, countdown_skips_resize, allocate_counted)
DEFINE_HOOKS(mem, PYMEM_DOMAIN_MEM, countdown_skips, countdown_skips_resize, allocate_counted)
DEFINE_HOOKS(obj, PYMEM_DOMAIN_OBJ, countdown_skips, countdown_skips_resize, allocate_counted)
DEFINE_HOOKS(pooled_mem, PYMEM_DOMAIN_MEM, pool_skips, pool_skips_resize, allocate_pooled)
DEFINE_HOOKS(pooled_obj, PYMEM_DOMAIN_OBJ, pool_skips, pool_skips_resize, allocate_pooled)
DEFINE_HOOKS(unknown_mem, PYMEM_DOMAIN_MEM, NEVER, NEVER, allocate_counted)
DEFINE_HOOKS(unknown_obj, PYMEM_DOMAIN_OBJ, NEVER, NEVER, allocate_counted)
DEFINE_FREE(raw, PYMEM_DOMAIN_RAW)
DEFINE_FREE(mem, PYMEM_DOMAIN_MEM)
DEFINE_FREE(obj, PYMEM_DOMAIN_OBJ)

typedef enum {
    KIND_PLAIN,   /* it never calls another domain: malloc, or mimalloc */
    KIND_POOLED,  /* pymalloc */
    KIND_UNKNOWN, /* debug hooks, or another library's */
    KINDS,
} allocator_kind;

#define HOOKS(name, free) {NULL, name##_malloc, name##_calloc, name##_realloc, free}

static const PyMemAllocatorEx hooks[KINDS][ALLOCATOR_DOMAINS] = {
    [KIND_PLAIN] = {HOOKS(raw, raw_free), HOOKS(mem, mem_free), HOOKS(obj, obj_free)},
    [KIND_POOLED] = {{0}, HOOKS(pooled_mem, NULL), HOOKS(pooled_obj, NULL)},
    [KIND_UNKNOWN] = {{0}, HOOKS(unknown_mem, mem_free), HOOKS(unknown_obj, obj_free)},
};

static pthread_mutex_t update_lock = PTHREAD_MUTEX_INITIALIZER; /* for free-threaded builds */
static const PyMemAllocatorEx *installed[ALLOCATOR_DOMAINS];
/* Those of our hooks that wrap another library's, which may remove them when it stops. */
static _Atomic(const PyMemAllocatorEx *) above_others[ALLOCATOR_DOMAINS];

/* Allocates a block in such a way that the raw hook, if it is called, notes the size. */
static void probe(PyMemAllocatorEx allocator, size_t size)
{
    countdown_release();
    first_raw_size = 0;
    is_inside = true;
    allocator.free(allocator.ctx, allocator.malloc(allocator.ctx, size));
    is_inside = false;
}

static allocator_kind kind_of(domain d)
{
    if (d == PYMEM_DOMAIN_RAW) {
        return KIND_PLAIN;
    }
    probe(inner[d], LARGEST_POOLED);
    bool keeps_small = first_raw_size != LARGEST_POOLED;
    probe(inner[d], LARGEST_POOLED + 1);
    if (inner[d].ctx != NULL || !keeps_small) {
        return KIND_UNKNOWN;
    }
    return first_raw_size == LARGEST_POOLED + 1 ? KIND_POOLED
           : first_raw_size == 0                ? KIND_PLAIN
                                                : KIND_UNKNOWN;
}

/* A library whose hook we had wrapped has stopped, and has restored the allocator it found. */
static void report_removed(void)
{
    static log_limiter limiter;
    listeners_discard_heaps();
    log_message(LOG_WARNING, &limiter,
                "memory profiles are incomplete: another library has removed our allocator hooks "
                "along with its own, until a profiler next starts or stops");
}

static bool leads_to_our_hook(PyMemAllocatorEx allocator)
{
    was_reached = false;
    allocator.malloc(allocator.ctx, PROBE_SIZE);
    return was_reached;
}

static void install(domain d)
{
    PyMemAllocatorEx found;
    PyMemAllocatorEx hook;
    do {
        found = allocator_get(d);
        if (installed[d] != NULL && leads_to_our_hook(found)) {
            return;
        }
        if (atomic_exchange(&above_others[d], NULL) != NULL) {
            report_removed();
        }
        inner[d].ctx = found.ctx;
        __atomic_store_n(&inner[d].malloc, found.malloc, __ATOMIC_RELAXED);
        __atomic_store_n(&inner[d].calloc, found.calloc, __ATOMIC_RELAXED);
        __atomic_store_n(&inner[d].realloc, found.realloc, __ATOMIC_RELAXED);
        __atomic_store_n(&inner[d].free, found.free, __ATOMIC_RELAXED);
        installed[d] = &hooks[kind_of(d)][d];
        hook = *installed[d];
        hook.ctx = found.ctx;
        hook.free = hook.free != NULL ? hook.free : found.free;
    } while (!allocator_replace(d, found, hook));
    /* Not the raw domain, whose allocator CPython itself swaps briefly at times. */
    above_others[d] = d != PYMEM_DOMAIN_RAW && found.ctx != NULL ? installed[d] : NULL;
}

static void uninstall(domain d)
{
    PyMemAllocatorEx found = allocator_get(d);
    above_others[d] = NULL;
    if (installed[d] != NULL && found.malloc == installed[d]->malloc &&
        allocator_replace(d, found, inner[d])) {
        installed[d] = NULL;
    }
}

/* A library's hook keeps what it wraps in its context. CPython's own allocators have none. */
void alloc_hooks_watch(void)
{
    for (int d = 0; d < ALLOCATOR_DOMAINS; d++) {
        const PyMemAllocatorEx *ours = above_others[d];
        PyMemAllocatorEx outermost;
        if (ours != NULL && allocator_peek(d, &outermost) && outermost.ctx == NULL &&
            atomic_compare_exchange_strong(&above_others[d], &ours, NULL)) {
            report_removed();
        }
    }
}

void alloc_hooks_update(void)
{
    static _Atomic bool was_needed;
    if (!was_needed && listeners_least_interval() == 0) {
        return;
    }
    was_needed = true;
    /* Wait without the GIL: the lock's holder may be waiting for it in PyMem_GetAllocator(). */
    if (pthread_mutex_trylock(&update_lock) != 0) {
        Py_BEGIN_ALLOW_THREADS
        pthread_mutex_lock(&update_lock);
        Py_END_ALLOW_THREADS
    }
    uint64_t interval = listeners_least_interval();
    pool.interval = interval != 0 ? interval : INERT_INTERVAL;
    countdowns_set_interval(pool.interval);
    for (int d = 0; d < ALLOCATOR_DOMAINS; d++) {
        (interval != 0 ? install : uninstall)(d);
    }
    pool.left = countdown_draw(pool.interval);
    pthread_mutex_unlock(&update_lock);
}

void alloc_hooks_forget(void)
{
    update_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    listeners_forget();
}
