/* Preloaded, this makes CPU clocks jump 10 ms at a time, as gVisor's do. */
#include <dlfcn.h>
#include <stddef.h>
#include <time.h>

enum {
    STEP_NS = 10000000
};

static int (*real_clock_gettime)(clockid_t, struct timespec *);

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (real_clock_gettime == NULL) {
        real_clock_gettime =
            (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    }
    int result = real_clock_gettime(clock_id, tp);
    if (result == 0 && (clock_id < 0 || clock_id == CLOCK_THREAD_CPUTIME_ID ||
                        clock_id == CLOCK_PROCESS_CPUTIME_ID)) {
        tp->tv_nsec -= tp->tv_nsec % STEP_NS;
    }
    return result;
}
