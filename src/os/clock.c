#include "os/clock.h"

static bool read_clock(clockid_t id, int64_t *out)
{
    struct timespec now;
    if (clock_gettime(id, &now) != 0) {
        return false;
    }
    *out = (now.tv_sec * NS_PER_S) + now.tv_nsec;
    return true;
}

static int64_t read_or_zero(clockid_t id)
{
    int64_t now = 0;
    read_clock(id, &now);
    return now;
}

int64_t clock_monotonic_ns(void)
{
    return read_or_zero(CLOCK_MONOTONIC);
}

int64_t clock_unix_ns(void)
{
    return read_or_zero(CLOCK_REALTIME);
}

int64_t clock_own_cpu_ns(void)
{
    return read_or_zero(CLOCK_THREAD_CPUTIME_ID);
}

int64_t clock_process_cpu_ns(void)
{
    return read_or_zero(CLOCK_PROCESS_CPUTIME_ID);
}

bool clock_thread_cpu_ns(int32_t tid, int64_t *out)
{
    /* The kernel's own encoding of a thread's scheduler clock. pthread_getcpuclockid() would
     * dereference a pthread_t that may already be freed. */
    return tid > 0 && read_clock((clockid_t)((~(uint32_t)tid << 3) | 6), out);
}

bool clock_cpu_is_fine(void)
{
    enum {
        READS = 16
    };
    int moves = 0;
    int64_t before = clock_own_cpu_ns();
    for (int i = 0; i < READS; i++) {
        int64_t now = clock_own_cpu_ns();
        moves += now != before;
        before = now;
    }
    return moves > READS / 2;
}

void clock_sleep_ns(int64_t duration_ns)
{
    struct timespec duration = timespec_of(duration_ns);
    nanosleep(&duration, NULL);
}
