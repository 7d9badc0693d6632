/* cpu_timer.h: a timer that has one thread call a function, from a signal handler, as it uses CPU.
 *
 * The kernel looks at CPU timers only at its own ticks, 100 to 1,000 times a second. A timer on the
 * exact CPU clock would fire at the first tick after it expired, which favours long bursts of work.
 * So these run on the clock that counts the ticks which found the thread running.
 *
 * A timer fires once, and its handler sets it again. So whatever comes between the two (another
 * handler, a blocked signal, a new seccomp filter) meets one signal at most, and the timer lapses.
 *
 * Ownership: the starter owns a timer until _free(), even if it has been stopped.
 * Threads:   one of ours starts and frees it. Any thread may stop it.
 * Fork:      the child has no timers, and calls cpu_timers_forget().
 * Limits:    1,024 timers, or a sixteenth of RLIMIT_SIGPENDING, which all of a user's processes
 *            share. A handler that is slow fires less often, and takes at most 4% of its thread.
 */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* It is ignored by default, so one that outlives our handler does nothing. */
#define CPU_TIMER_SIGNAL SIGURG

typedef struct cpu_timer cpu_timer;

typedef struct {
    int32_t tid;
    uintptr_t state; /* these two are only passed on */
    uint64_t id;
} timed_thread;

/* Shared by the timers of one sampler. */
typedef struct cpu_timer_group {
    /* Runs in the handler, on a spare stack. This call stands for `weight_ns` of the thread's CPU.
     * If it returns false, the timer lapses. */
    bool (*on_signal)(struct cpu_timer_group *self, const timed_thread *thread, int64_t weight_ns);
    int filters;                 /* the number of seccomp filters under which that is safe */
    _Atomic int64_t interval_ns; /* the mean, and at least kernel_tick_ns() */
    _Atomic int64_t handlers_ns; /* the time that they have taken */
} cpu_timer_group;

typedef enum {
    TIMER_STARTED,
    TIMER_SIGNAL_BLOCKED,
    TIMER_COULD_INTERRUPT, /* the call that the thread is waiting in */
    TIMER_UNAVAILABLE,
} timer_start_result;

int64_t kernel_tick_ns(void);

timer_start_result cpu_timer_start(cpu_timer_group *group, timed_thread thread, cpu_timer **out);
void cpu_timer_free(cpu_timer *timer); /* accepts NULL */
bool cpu_timer_is_stopped(const cpu_timer *timer);

/* The CPU that its next signal would stand for, if that signal is long overdue; or else 0. The
 * timer has then lapsed, or the thread is in a long system call. */
int64_t cpu_timer_overdue_ns(const cpu_timer *timer);

/* Call once the group's timers are freed. False if one is still in its handler at the deadline. */
bool cpu_timers_wait_for_handlers(const cpu_timer_group *group, int64_t deadline_ns);

/* Call on a thread that may have blocked the signal. Leaves none of ours pending for it. */
void cpu_timers_note_own_mask(void);

/* The rest are for cpu_signal.c. No timer starts until they are allowed; false stops them all. */
void cpu_timers_allow(bool allowed);
void cpu_timers_handle(int number, siginfo_t *info, void *context);
void cpu_timers_forget(void);
