/* floor.c: what no profiler can beat: a thread that wakes at a fixed rate and does nothing, and an
 * allocator hook that only passes each call on.
 *
 * Threads: one thread calls in, and starts at most one floor at a time.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#define NS_PER_S 1000000000L

/* For ctypes. */
/* NOLINTBEGIN(misc-use-internal-linkage) */
int floor_start(int rate); /* 0, or an error number */
int floor_ticks(void);
void floor_stop(void);
void *floor_malloc(void *context, size_t size);
void *(*floor_wrapped_malloc)(void *context, size_t size);
/* NOLINTEND(misc-use-internal-linkage) */

static pthread_t thread;
static atomic_bool running;
static atomic_long ticks;
static long period_ns;

static void *wake(void *unused)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    while (running) {
        deadline.tv_nsec += period_ns;
        deadline.tv_sec += deadline.tv_nsec / NS_PER_S;
        deadline.tv_nsec %= NS_PER_S;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
        ticks++;
    }
    return unused;
}

int floor_start(int rate)
{
    period_ns = NS_PER_S / rate;
    running = true;
    return pthread_create(&thread, NULL, wake, NULL);
}

int floor_ticks(void)
{
    return (int)ticks;
}

void floor_stop(void)
{
    running = false;
    pthread_join(thread, NULL);
}

void *floor_malloc(void *context, size_t size)
{
    return floor_wrapped_malloc(context, size);
}
