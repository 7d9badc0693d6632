/* thread_timer.h: decides when a thread has a CPU timer. Without one, ticks sample its CPU.
 *
 * Ownership: one for each sampled thread; all zeros at first.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "events/cpu_events.h"
#include "sampler/tick.h"

typedef struct {
    cpu_timer *timer;
    int64_t first_tick;    /* at which it may have one */
    int64_t not_before_ns; /* likewise */
    int64_t pause_ns;      /* after the last attempt; 0 since a signal */
    bool is_unwelcome;     /* the thread is why it has none */
    int64_t unwelcome_ns;  /* the CPU that it has used since then */

    int64_t used_ns; /* its CPU, ever */
    int64_t used_at_sweep_ns;
    int64_t silent_ns; /* since its last signal */
    /* Its recent CPU, by its clock and by its samples, whichever way those are being taken. */
    int64_t clocked_ns;
    int64_t sampled_ns;
    int64_t offered_ns;     /* what a sighting at this tick would add to that */
    int64_t unconfirmed_ns; /* its CPU since it was last known to be on a core */
} thread_timer;

/* Call for a thread that is younger than the sampler. */
void thread_timer_note_birth(thread_timer *t, const tick_state *tick);

/* Call at a tick before which the thread has used CPU. Returns the weight that a sighting of it on
 * a core has now: 0 while its timer is sampling it. */
int64_t thread_timer_update(thread_timer *t, cpu_events *events, timed_thread thread,
                            const tick_state *tick, int64_t gained_ns, bool is_busy);

/* For a thread that waits in a call that a timer could interrupt. */
void thread_timer_forbid(thread_timer *t);

/* For a thread that seems to be on a core. `clock_ns` is its CPU clock at this tick, and
 * `weight_ns` is from _update(). Returns the weight that the sighting has after a closer look. */
int64_t thread_timer_take_sighting(thread_timer *t, tick_state *tick, int32_t tid, int64_t clock_ns,
                                   int64_t weight_ns);

void thread_timer_note_signal(thread_timer *t, int64_t weight_ns);
bool thread_timer_is_current(const thread_timer *t, int64_t interval_ns); /* has signalled lately */

/* Timers are scarce, so this frees that of a thread that has hardly run since the last call. */
void thread_timer_sweep(thread_timer *t);
void thread_timer_free(thread_timer *t);
