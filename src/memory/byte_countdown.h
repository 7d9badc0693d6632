/* byte_countdown.h: counts the bytes that a thread allocates, down to the next one that is sampled.
 *
 * The distances are exponential, so every byte has the same chance whatever came before it. A
 * countdown may therefore be redrawn, pass to another thread, or count bytes whose samples are
 * ignored, all without bias.
 *
 * Ownership: static.
 * Threads:   any, with or without the GIL; nobody waits.
 * Fork:      the child calls _reseed(), or it would sample the same bytes as its siblings.
 */
#pragma once

#include "os/self.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    COUNTDOWN_BITS = 10
};

typedef struct {
    _Alignas(64) _Atomic uintptr_t owner;
    _Atomic uint64_t left;
    _Atomic uint64_t interval; /* the mean that `left` was drawn with */
} countdown;

/* In a shared library, a thread-local variable would cost a call at every allocation. So a thread
 * uses the countdown that its id hashes to, and a variable only while another thread has that. */
extern __attribute__((visibility("hidden"))) countdown countdowns[1 << COUNTDOWN_BITS];

static inline countdown *countdown_of(uintptr_t thread)
{
    return &countdowns[((uint32_t)thread * UINT32_C(0x9E3779B1)) >> (32 - COUNTDOWN_BITS)];
}

static inline bool countdown_subtract(countdown *c, size_t size)
{
    uint64_t left;
    if (__builtin_sub_overflow(atomic_load_explicit(&c->left, memory_order_relaxed), size, &left)) {
        return false;
    }
    atomic_store_explicit(&c->left, left, memory_order_relaxed);
    return true;
}

/* The fast path: true if the block is counted and not sampled. Otherwise _count() must decide. */
static inline bool countdown_skips(size_t size)
{
    uintptr_t thread = thread_pointer();
    countdown *c = countdown_of(thread);
    return atomic_load_explicit(&c->owner, memory_order_relaxed) == thread &&
           countdown_subtract(c, size);
}

/* Returns the mean interval at which the block was sampled, or 0 if it was not. */
uint64_t countdown_count(size_t size);

void countdown_release(void); /* the caller's next block goes to _count() */
void countdowns_set_interval(uint64_t mean_bytes);
void countdowns_reseed(void);

uint64_t countdown_draw(uint64_t mean_bytes); /* how many bytes pass before the next sample */
double thread_random_fraction(void);          /* for an application thread: above 0, up to 1 */
