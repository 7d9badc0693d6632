/* A hook uses the context pointer of the allocator that it wraps. So a thread that allocates while
 * the two are being swapped gets a valid mixture, and a function that needs no hook can stay.
 *
 * Nothing can show that another library will never again call a hook of ours that it has seen. So
 * each domain has several layers, each with its own hooks, and two rules make it harmless to have
 * more than one in a chain:
 * - A layer wraps the same functions for good. Installing one therefore cannot close a loop.
 * - A layer on top of anything but CPython's own allocator marks the thread at every call. Only the
 *   outermost therefore counts a block. */
#include "interp/allocators.h"

#include "memory/alloc_hooks.h"

#include "base/log.h"
#include "memory/byte_countdown.h"
#include "memory/listeners.h"
#include "os/memory_order.h"

#include <errno.h>
#include <pthread.h>

enum {
    LARGEST_POOLED = 512,             /* pymalloc hands larger blocks to the raw domain */
    TRACE_BYTES = 2 * sizeof(void *), /* tracemalloc's record of one block */
    LAYERS = 8,
};

#define INERT_INTERVAL (UINT64_C(1) << 50)

typedef PyMemAllocatorDomain domain;

/* Names one layer of one domain. */
typedef int layer_id;
#define LAYER(number, d) (((number) * ALLOCATOR_DOMAINS) + (int)(d))
#define NO_LAYER (-1)
#define END_OF_LAYERS LAYER(LAYERS, 0)

/* Each is set once, while threads without the GIL may be allocating. `ctx` is not used. */
static PyMemAllocatorEx inner[END_OF_LAYERS];

/* CPython reads a hook's address with a plain load. Where ours may overtake that, it can find NULL
 * just after the hook was installed. Loading again costs less than a barrier at every block. */
#define LOAD_INNER(layer, function) __atomic_load_n(&inner[layer].function, __ATOMIC_RELAXED)
#if LOADS_KEEP_THEIR_ORDER
#define INNER LOAD_INNER
#else
#define INNER(layer, function)                                                                     \
    (LOAD_INNER(layer, function) ?: (order_loads(), LOAD_INNER(layer, function)))
#endif

/* A block that passes through two domains, or two layers, belongs to the outer one. */
static _Thread_local bool is_inside;

/* The first of each domain's hooks that a probe has reached. */
typedef struct {
    layer_id layer;
    size_t size;
} probe_hit;

static _Thread_local probe_hit *probe_hits; /* NULL unless this thread is probing */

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

static domain domain_of(layer_id layer)
{
    return (domain)(layer % ALLOCATOR_DOMAINS);
}

static void note_probe(layer_id layer, size_t size)
{
    if (probe_hits != NULL && probe_hits[domain_of(layer)].layer == NO_LAYER) {
        probe_hits[domain_of(layer)] = (probe_hit){layer, size};
    }
}

/* tracemalloc's record of each block is not sampled: it would add a third to a small block. Its
 * hook has a context of its own, unlike that of another copy of this package. */
static bool is_bookkeeping(domain d, const alloc_call *r)
{
    PyMemAllocatorEx outermost;
    return d == PYMEM_DOMAIN_RAW && r->size == TRACE_BYTES && allocator_peek(d, &outermost) &&
           outermost.ctx != r->context;
}

static void *allocate(layer_id layer, alloc_call r, size_t least_size, uint64_t sampled_at)
{
    /* Found first, as the address may be another thread's as soon as the block has moved. */
    block_handle handles[LIVE_BUCKET];
    size_t count = live_block_find(r.old, handles);
    bool was_inside = is_inside;
    is_inside = true;
    size_t size = r.size > least_size ? r.size : least_size;
    void *block = r.is_resize   ? INNER(layer, realloc)(r.context, r.old, size)
                  : r.is_zeroed ? INNER(layer, calloc)(r.context, 1, size)
                                : INNER(layer, malloc)(r.context, size);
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
    if (block != NULL && sampled_at != 0 && !was_inside && !is_bookkeeping(domain_of(layer), &r)) {
        int error = errno;
        listeners_notify(block, r.size, sampled_at, resizes, resize_count);
        errno = error;
    }
    is_inside = was_inside;
    return block;
}

static __attribute__((noinline)) void *allocate_counted(void *context, size_t size, void *old,
                                                        layer_id layer, bool is_zeroed,
                                                        bool is_resize)
{
    note_probe(layer, size);
    uint64_t sampled_at = countdown_count(size);
    if (is_resize && domain_of(layer) == PYMEM_DOMAIN_RAW && size <= LARGEST_POOLED &&
        old != NULL && old == pool.resized) {
        sampled_at = 0; /* pooled_realloc() has counted it */
    }
    return allocate(layer, (alloc_call){context, size, is_zeroed, is_resize, old}, 0, sampled_at);
}

static __attribute__((noinline)) void free_tracked(void *context, void *block, layer_id layer)
{
    block_handle handles[LIVE_BUCKET];
    for (size_t i = live_block_find(block, handles); i > 0; i--) {
        live_block_remove(handles[i - 1]);
    }
    INNER(layer, free)(context, block);
}

/* A sampled block is made too large for a pool, so that its free() passes through the raw domain
 * and pymalloc's free() needs no hook. A block that is large anyway is counted there too. */
static __attribute__((noinline)) void *allocate_pooled(void *context, size_t size, void *old,
                                                       layer_id layer, bool is_zeroed,
                                                       bool is_resize)
{
    note_probe(layer, size);
    pool.left = countdown_draw(pool.interval);
    if (size <= LARGEST_POOLED && !is_inside) {
        alloc_call r = {context, size, is_zeroed, is_resize, old};
        return allocate(layer, r, LARGEST_POOLED + 1, pool.interval);
    }
    return is_resize   ? INNER(layer, realloc)(context, old, size)
           : is_zeroed ? INNER(layer, calloc)(context, 1, size)
                       : INNER(layer, malloc)(context, size);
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

/* The layer is not among a hook's arguments, so each has its own. CPython has already refused a
 * count and a size whose product overflows. */
#define DEFINE_HOOKS(name, layer, skips, skips_resize, slow_path)                                  \
    static void *name##_malloc(void *context, size_t size)                                         \
    {                                                                                              \
        return skips(size) ? INNER(layer, malloc)(context, size)                                   \
                           : slow_path(context, size, NULL, layer, false, false);                  \
    }                                                                                              \
    static void *name##_calloc(void *context, size_t count, size_t size)                           \
    {                                                                                              \
        return skips(count * size) ? INNER(layer, calloc)(context, count, size)                    \
                                   : slow_path(context, count * size, NULL, layer, true, false);   \
    }                                                                                              \
    static void *name##_realloc(void *context, void *old, size_t size)                             \
    {                                                                                              \
        return skips_resize(old, size) ? INNER(layer, realloc)(context, old, size)                 \
                                       : slow_path(context, size, old, layer, false, true);        \
    }

#define DEFINE_FREE(name, layer)                                                                   \
    static void name##_free(void *context, void *block)                                            \
    {                                                                                              \
        if (live_block_may_exist(block)) {                                                         \
            free_tracked(context, block, layer);                                                   \
        } else {                                                                                   \
            INNER(layer, free)(context, block);                                                    \
        }                                                                                          \
    }

#define DEFINE_DOMAIN(name, layer)                                                                 \
    DEFINE_HOOKS(plain_##name, layer, countdown_skips, countdown_skips_resize, allocate_counted)   \
    DEFINE_HOOKS(unknown_##name, layer, NEVER, NEVER, allocate_counted)                            \
    DEFINE_FREE(name, layer)

#define DEFINE_POOLED(name, layer)                                                                 \
    DEFINE_HOOKS(pooled_##name, layer, pool_skips, pool_skips_resize, allocate_pooled)

#define DEFINE_LAYERS(n)                                                                           \
    DEFINE_DOMAIN(raw##n, LAYER(n, PYMEM_DOMAIN_RAW))                                              \
    DEFINE_DOMAIN(mem##n, LAYER(n, PYMEM_DOMAIN_MEM))                                              \
    DEFINE_DOMAIN(obj##n, LAYER(n, PYMEM_DOMAIN_OBJ))                                              \
    DEFINE_POOLED(mem##n, LAYER(n, PYMEM_DOMAIN_MEM))                                              \
    DEFINE_POOLED(obj##n, LAYER(n, PYMEM_DOMAIN_OBJ))

#define FOR_EACH_NUMBER(each) each(0) each(1) each(2) each(3) each(4) each(5) each(6) each(7)

FOR_EACH_NUMBER(DEFINE_LAYERS)

typedef enum {
    KIND_PLAIN,   /* CPython's own, and it never calls another domain: malloc, or mimalloc */
    KIND_UNKNOWN, /* debug hooks, or another library's. The hooks for it are right for any kind */
    KIND_POOLED,  /* pymalloc */
    KINDS,
} allocator_kind;

#define HOOKS(name, free) {NULL, name##_malloc, name##_calloc, name##_realloc, free}
#define COUNTED(name) HOOKS(plain_##name, name##_free), HOOKS(unknown_##name, name##_free)
#define ROWS(n)                                                                                    \
    {COUNTED(raw##n)}, {COUNTED(mem##n), HOOKS(pooled_mem##n, NULL)},                              \
        {COUNTED(obj##n), HOOKS(pooled_obj##n, NULL)},

static const PyMemAllocatorEx hooks[][KINDS] = {FOR_EACH_NUMBER(ROWS)};
_Static_assert(sizeof hooks / sizeof *hooks == END_OF_LAYERS, "a row for each layer");

static pthread_mutex_t update_lock = PTHREAD_MUTEX_INITIALIZER; /* for free-threaded builds */

/* Our outermost layer, if it wraps another library's hook, which may remove it when it stops. */
static _Atomic layer_id above_others[ALLOCATOR_DOMAINS] = {NO_LAYER, NO_LAYER, NO_LAYER};

/* NO_LAYER unless it is one of our hooks. */
static layer_id layer_of(domain d, PyMemAllocatorEx allocator)
{
    for (layer_id layer = LAYER(0, d); layer < END_OF_LAYERS; layer += ALLOCATOR_DOMAINS) {
        for (int kind = 0; kind < KINDS; kind++) {
            if (hooks[layer][kind].malloc == allocator.malloc) {
                return layer;
            }
        }
    }
    return NO_LAYER;
}

/* The layer that wraps these functions, which may be a new one. NO_LAYER if none is left. */
static layer_id layer_for(domain d, PyMemAllocatorEx wrapped)
{
    for (layer_id layer = LAYER(0, d); layer < END_OF_LAYERS; layer += ALLOCATOR_DOMAINS) {
        PyMemAllocatorEx *known = &inner[layer];
        if (known->malloc == NULL) {
            __atomic_store_n(&known->calloc, wrapped.calloc, __ATOMIC_RELAXED);
            __atomic_store_n(&known->realloc, wrapped.realloc, __ATOMIC_RELAXED);
            __atomic_store_n(&known->free, wrapped.free, __ATOMIC_RELAXED);
            __atomic_store_n(&known->malloc, wrapped.malloc, __ATOMIC_RELEASE);
            order_stores(); /* before CPython's plain stores, which install the hooks */
        }
        if (known->malloc == wrapped.malloc && known->calloc == wrapped.calloc &&
            known->realloc == wrapped.realloc && known->free == wrapped.free) {
            return layer;
        }
    }
    return NO_LAYER;
}

typedef struct {
    probe_hit hit;
    bool was_refused;
} probe_result;

/* Allocates a block, and tells which of our hooks in the `watched` domain it reached first. A hit
 * is proof. A miss is not: another library may refuse the block, or serve it from a cache. */
static probe_result probe(PyMemAllocatorEx allocator, size_t size, domain watched)
{
    probe_hit hits[ALLOCATOR_DOMAINS] = {{NO_LAYER, 0}, {NO_LAYER, 0}, {NO_LAYER, 0}};
    countdown_release();
    pool.left = 0;
    probe_hits = hits;
    is_inside = true;
    void *block = allocator.malloc(allocator.ctx, size);
    probe_hits = NULL;
    if (block != NULL) {
        allocator.free(allocator.ctx, block);
    }
    is_inside = false;
    return (probe_result){hits[watched], block == NULL};
}

static allocator_kind kind_of(domain d, PyMemAllocatorEx allocator)
{
    if (!allocator_is_builtin(allocator)) {
        return KIND_UNKNOWN;
    }
    if (d == PYMEM_DOMAIN_RAW || !allocators_may_be_pooled()) {
        return KIND_PLAIN;
    }
    probe_result large = probe(allocator, LARGEST_POOLED + 1, PYMEM_DOMAIN_RAW);
    if (large.hit.size == LARGEST_POOLED + 1) {
        probe_result small = probe(allocator, LARGEST_POOLED, PYMEM_DOMAIN_RAW);
        return small.hit.size != LARGEST_POOLED ? KIND_POOLED : KIND_UNKNOWN;
    }
    bool could_not_miss = layer_of(PYMEM_DOMAIN_RAW, allocator_get(PYMEM_DOMAIN_RAW)) != NO_LAYER;
    return could_not_miss && large.hit.layer == NO_LAYER && !large.was_refused ? KIND_PLAIN
                                                                               : KIND_UNKNOWN;
}

/* Looks for the outermost of our layers that `allocator` leads to. */
static probe_result find_layer(domain d, PyMemAllocatorEx allocator)
{
    /* A quota is likeliest to pass on the first, and a cache the second. */
    static const size_t sizes[] = {1, (64 << 10) + 1};
    probe_result found = {.hit.layer = layer_of(d, allocator)};
    bool may_lead_to_us = inner[LAYER(0, d)].malloc != NULL && !allocator_is_builtin(allocator);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        if (may_lead_to_us && found.hit.layer == NO_LAYER) {
            probe_result next = probe(allocator, sizes[i], d);
            found = (probe_result){next.hit, found.was_refused || next.was_refused};
        }
    }
    return found;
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

static void report_no_layer_left(void)
{
    static log_limiter limiter;
    log_message(LOG_WARNING, &limiter,
                "memory profiles are incomplete: too many different allocator hooks have been "
                "installed in this process");
}

static void install(domain d)
{
    PyMemAllocatorEx found;
    PyMemAllocatorEx hook;
    layer_id layer;
    do {
        found = allocator_get(d);
        probe_result ours = find_layer(d, found);
        if (ours.hit.layer != NO_LAYER && ours.hit.layer == above_others[d]) {
            return;
        }
        if (atomic_exchange(&above_others[d], NO_LAYER) != NO_LAYER && !ours.was_refused) {
            report_removed();
        }
        if (ours.hit.layer != NO_LAYER) {
            return;
        }
        layer = layer_for(d, found);
        if (layer == NO_LAYER) {
            report_no_layer_left();
            return;
        }
        hook = hooks[layer][kind_of(d, found)];
        hook.ctx = found.ctx;
        hook.free = hook.free != NULL ? hook.free : found.free;
    } while (!allocator_replace(d, found, hook));
    /* Not the raw domain, whose allocator CPython itself swaps briefly at times. */
    if (d != PYMEM_DOMAIN_RAW && !allocator_is_builtin(found)) {
        above_others[d] = layer;
    }
}

static void uninstall(domain d)
{
    PyMemAllocatorEx found = allocator_get(d);
    layer_id layer = layer_of(d, found);
    above_others[d] = NO_LAYER;
    if (layer != NO_LAYER) {
        PyMemAllocatorEx wrapped = inner[layer];
        wrapped.ctx = found.ctx;
        allocator_replace(d, found, wrapped);
    }
}

static bool has_been_removed(layer_id layer, PyMemAllocatorEx outermost)
{
    domain d = domain_of(layer);
    layer_id on_top = layer_of(d, outermost);
    return on_top != NO_LAYER ? on_top != layer : allocator_is_builtin(outermost);
}

void alloc_hooks_watch(void)
{
    for (int d = 0; d < ALLOCATOR_DOMAINS; d++) {
        layer_id ours = above_others[d];
        PyMemAllocatorEx outermost;
        if (ours != NO_LAYER && allocator_peek(d, &outermost) &&
            has_been_removed(ours, outermost) &&
            atomic_compare_exchange_strong(&above_others[d], &ours, NO_LAYER)) {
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
