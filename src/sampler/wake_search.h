/* wake_search.h: picks the cold threads that are worth polling at a tick.
 *
 * Only its CPU clock proves that a thread has slept on, but that takes a system call for each. So
 * there are three cheaper tests first:
 *
 * 1. A thread must take the GIL to change its stack. If the GIL has changed hands at most once,
 *    only its last holder can have.
 * 2. One system call reads the tripwires of many threads, and most moves trip those.
 * 3. Where a move has been seen to leave the wire as it was, all threads that rest at the same
 *    instruction are polled.
 *
 * A few more are polled in any case, and while no cold thread is waking, most ticks read only some
 * of the wires. Both are picked at random, so that what they find can be weighted: see
 * thread_rest.h. In a sandbox with coarse CPU clocks, where polls cost far more, fewer are picked.
 *
 * Ownership: the thread table has one.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    it remembers the latest WATCHED_PLACES places.
 */
#pragma once

#include "sampler/thread_poll.h"

enum {
    SEARCH_BATCH = SAFE_READ_MAX_WORDS,
    WATCHED_PLACES = 16,
};

typedef struct {
    uint64_t place; /* as in thread_activity.h */
    int64_t until_ns;
} watched_place;

typedef struct {
    uint64_t random;
    int64_t alert_until_ns; /* threads are waking, so every wire is read */
    uint64_t switches;      /* of the GIL, at the last search */
    bool may_have_missed;   /* a move, since every wire was last read */
    int64_t complete_at;    /* the tick at which they were */
    bool polls_everyone;    /* as so few are cold */
    watched_place places[WATCHED_PLACES];
} wake_search;

/* One tick's way through the cold list. It goes from the end, as a thread that leaves the list
 * gives its slot to the last. */
typedef struct {
    bool reads_wires;
    size_t stride;       /* it visits one slot in this many */
    size_t clock_stride; /* a multiple of that; one in this many is polled in any case */
    size_t first_slot;   /* of those */
    size_t left;         /* slots yet to visit */
    uint64_t places[WATCHED_PLACES];
    size_t place_count;
} search_pass;

/* What to compare a thread with after a poll. */
typedef struct {
    bool was_blocked;
    bool had_rested;
    uint64_t place;
    stack_id stack;
    labels_id labels;
} thread_before;

void wake_search_start(wake_search *search, const tick_state *tick);

/* Call once the GIL's last holder, and the one of the tick before, have been polled. */
search_pass wake_search_begin(wake_search *search, const tick_state *tick,
                              const threads_shared *shared, size_t cold_count);

/* Call while `pass->left` is not 0. Returns how many of the next batch are to be polled, and sets
 * their odds in `rest`. Poll them before the next call, or a short request may be over. */
size_t wake_search_next(search_pass *pass, safe_reader *memory, sampled_thread *const *cold,
                        sampled_thread *picked[SEARCH_BATCH]);

/* Call these around every poll, hot threads' too. */
thread_before wake_search_before_poll(const wake_search *search, sampled_thread *t,
                                      bool had_rested);
void wake_search_learn(wake_search *search, const tick_state *tick, const thread_before *before,
                       const sampled_thread *t, poll_result result);
