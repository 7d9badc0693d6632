/* byte_countdown.h: counts the bytes that a thread allocates, down to the next one that is sampled.
 *
 * The distances are exponential, so every byte has the same chance whatever came before it. A gauge
 * may therefore be wound afresh, change hands, or count bytes whose samples are ignored, all
 * without bias.
 *
 * Ownership: static.
 * Threads:   any, with or without the GIL; nobody waits.
 * Fork:      the child calls gauges_reseed(), or it would sample the same bytes as its siblings.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GAUGE_BITS = 10
};

typedef struct {
    _Alignas(64) _Atomic uintptr_t owner;
    _Atomic uint64_t left;
    _Atomic uint64_t interval; /* the mean that `left` was drawn with */
} gauge;

/* A thread-local variable would cost a shared library a call at every allocation. So a thread takes
 * the gauge that its identity hashes to, and uses a variable only while another has that one. */
extern __attribute__((visibility("hidden"))) gauge gauges[1 << GAUGE_BITS];

static inline uintptr_t gauge_thread(void)
{
#ifdef __x86_64__
    uintptr_t pointer; /* older compilers lack the builtin here */
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return (uintptr_t)__builtin_thread_pointer();
#endif
}

static inline gauge *gauge_of(uintptr_t thread)
{
    return &gauges[((uint32_t)thread * UINT32_C(0x9E3779B1)) >> (32 - GAUGE_BITS)];
}

static inline bool gauge_take(gauge *g, size_t size)
{
    uint64_t left;
    if (__builtin_sub_overflow(atomic_load_explicit(&g->left, memory_order_relaxed), size, &left)) {
        return false;
    }
    atomic_store_explicit(&g->left, left, memory_order_relaxed);
    return true;
}

/* The quick way. If it is false, nothing has been counted, and _count() decides. */
static inline bool gauge_lets_pass(size_t size)
{
    uintptr_t thread = gauge_thread();
    gauge *g = gauge_of(thread);
    return atomic_load_explicit(&g->owner, memory_order_relaxed) == thread && gauge_take(g, size);
}

/* 0, or if the block is sampled, the mean interval at which that happened. */
uint64_t gauge_count(size_t size);

void gauge_give_up(void); /* the caller's next block goes to _count() */
void gauges_set_interval(uint64_t mean_bytes);
void gauges_reseed(void);

uint64_t gauge_draw(uint64_t mean_bytes); /* how many bytes pass before the next sample */
double gauge_random(void);                /* above 0, up to 1 */
