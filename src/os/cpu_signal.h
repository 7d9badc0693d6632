/* cpu_signal.h: owns the signal of the CPU timers, for as long as nobody else has a use for it.
 *
 * Ownership: one per process. The handler is set while there is a user and no obstacle.
 * Threads:   any thread may call, but not from a signal handler. A call holds a lock for a few
 *            system calls.
 * Fork:      the child calls _forget(), which is async-signal-safe, and gets the default action.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    OBSTACLE_NONE,
    OBSTACLE_KERNEL,   /* it could deliver the signal in the middle of a system call */
    OBSTACLE_SANDBOX,  /* found by the caller */
    OBSTACLE_HANDLER,  /* the signal has another handler, as under Go's runtime, or is ignored */
    OBSTACLE_PROFILER, /* it samples CPU by signals too */
    OBSTACLE_BLOCKED,  /* found by the caller */
} timer_obstacle;

/* The arguments are as uname() gives them. */
bool kernel_has_safe_timers(const char *machine, const char *release);

/* Unless this returns OBSTACLE_KERNEL, the caller is a user until _release(). */
timer_obstacle cpu_signal_acquire(void);
void cpu_signal_release(void);

/* Nothing tells us when C code sets a handler or removes one, so a user calls this now and then. */
timer_obstacle cpu_signal_recheck(void);

/* These look for handlers in the library that holds `in_interpreter`. They take the loader's lock,
 * and count from the next of the other calls. */
void cpu_signal_note_action(int number, uintptr_t in_interpreter);
void cpu_signal_note_actions(uintptr_t in_interpreter);

/* Around a change to the signal's action. No timer runs in between. */
void cpu_signal_suspend(void);
timer_obstacle cpu_signal_resume(void);

void cpu_signal_forget(void);
