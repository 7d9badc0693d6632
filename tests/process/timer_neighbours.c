/* What C code in an application does with signals and stacks, out of sight of our hooks. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_NOTED = 256,
    HANDLERS_OWN_BYTES = 1024, /* what our handler may take of the stack that it interrupts */
    USUAL_SIGNAL_FRAME_BYTES = 6 << 10,
};

/* NOLINTBEGIN(misc-use-internal-linkage): ctypes uses them */

/* The threads on which note_thread() has run. */
int32_t noted_threads[MOST_NOTED];
_Atomic int noted_count;

static void note_thread(int number)
{
    (void)number;
    noted_threads[noted_count++ % MOST_NOTED] = (int32_t)syscall(SYS_gettid);
}

int take_signal(int number)
{
    return sigaction(number, &(struct sigaction){.sa_handler = note_thread}, NULL);
}

int block_every_signal(void)
{
    sigset_t all;
    sigfillset(&all);
    return pthread_sigmask(SIG_BLOCK, &all, NULL);
}

/* As an event loop does that takes signals only while it waits. Returns whether one came. */
bool is_ppoll_interrupted(long timeout_ns)
{
    sigset_t none;
    sigemptyset(&none);
    return ppoll(NULL, 0, &(struct timespec){.tv_nsec = timeout_ns}, &none) < 0 && errno == EINTR;
}

static void spin(long rounds)
{
    for (volatile long left = rounds; left > 0; left--) {
    }
}

static __attribute__((noinline)) int descend(uintptr_t floor) /* NOLINT(misc-no-recursion) */
{
    volatile char frame[64] = {0};
    if ((uintptr_t)frame > floor) {
        return descend(floor) + frame[0];
    }
    spin(3000000);
    return frame[0];
}

/* Leaves room for the kernel's signal frame, without which no handler can run, and little more. */
void spin_at_end_of_stack(void)
{
    pthread_attr_t attributes;
    void *lowest;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    size_t frame_bytes = getauxval(AT_MINSIGSTKSZ);
    frame_bytes = frame_bytes > 0 ? frame_bytes : USUAL_SIGNAL_FRAME_BYTES;
    descend((uintptr_t)lowest + frame_bytes + HANDLERS_OWN_BYTES);
}

static volatile sig_atomic_t was_on_alternate_stack;

static void spin_in_handler(int number)
{
    (void)number;
    stack_t now;
    spin(50000000);
    was_on_alternate_stack = sigaltstack(NULL, &now) == 0 && (now.ss_flags & SS_ONSTACK);
}

/* Spends several kernel ticks in a handler. Returns whether that was on the alternate stack. */
bool spin_on_alternate_stack(void)
{
    struct sigaction action = {.sa_handler = spin_in_handler, .sa_flags = SA_ONSTACK};
    return sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0 && was_on_alternate_stack;
}

static sigjmp_buf before_work;

static void jump_back(int number)
{
    siglongjmp(before_work, number);
}

void abandon_work_at_sigalrm(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = jump_back}, NULL);
}

/* As a library does that puts a time limit on a computation. */
void work_until_sigalrm(long microseconds)
{
    if (sigsetjmp(before_work, 1) == 0) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL);
        for (;;) {
            spin(1000);
        }
    }
}

/* How often dup() did not give the number that had just been closed. */
int count_taken_descriptors(int rounds)
{
    int expected = dup(0);
    int taken = 0;
    close(expected);
    for (int i = 0; i < rounds; i++) {
        int fd = dup(0);
        taken += fd != expected;
        close(fd);
    }
    return taken;
}

/* Returns 0 if the wait timed out, or else an errno value. */
int wait_in_io_uring(long timeout_ns)
{
    enum {
        SETUP = 425,
        ENTER = 426,
        GET_EVENTS_WITH_TIMEOUT = 1 | 8,
    };
    static int ring = -1;
    ring = ring >= 0 ? ring : (int)syscall(SETUP, 1, (uint64_t[16]){0});
    struct timespec timeout = {.tv_nsec = timeout_ns};
    uint64_t arguments[] = {0, 0, (uintptr_t)&timeout};
    syscall(ENTER, ring, 0, 1, GET_EVENTS_WITH_TIMEOUT, arguments, sizeof arguments);
    return errno == ETIME ? 0 : errno;
}

/* NOLINTEND(misc-use-internal-linkage) */
