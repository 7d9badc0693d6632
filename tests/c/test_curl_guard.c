/* A thread goes in and out of the guard continuously, while the process forks and exits. */
#include "check.h"

#include "export/http/curl_guard.h"
#include "os/thread.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic bool is_inside;
static _Atomic unsigned entries;
static profiler_thread worker;

static void enter_and_leave(void *unused)
{
    (void)unused;
    while (curl_guard_enter()) {
        is_inside = true;
        entries++;
        poll(NULL, 0, 1);
        is_inside = false;
        curl_guard_leave();
    }
}

static void wait_for_an_entry(void)
{
    for (unsigned before = entries; entries == before;) {
        poll(NULL, 0, 1);
    }
}

static void test_no_fork_happens_with_a_thread_inside(void)
{
    for (int i = 0; i < 20; i++) {
        wait_for_an_entry();
        pid_t child = fork();
        if (child == 0) {
            /* Not _exit(), in which a sanitizer would miss the parent's thread. */
            syscall(SYS_exit_group, is_inside || !curl_guard_enter());
        }
        int status = -1;
        CHECK_EQ(waitpid(child, &status, 0), child);
        CHECK_EQ(status, 0);
    }
}

/* Runs at the point of the exit where OpenSSL's handler would. */
static void test_the_libraries_exit_handlers_find_no_thread_inside(void)
{
    if (is_inside || curl_guard_enter() || !profiler_thread_join(&worker, INT64_MAX / 2)) {
        _exit(1);
    }
}

int main(void)
{
    CHECK_EQ(atexit(test_the_libraries_exit_handlers_find_no_thread_inside), 0);
    CHECK_EQ(atexit(curl_guard_at_exit), 0);
    CHECK_EQ(pthread_atfork(curl_guard_before_fork, curl_guard_in_parent, curl_guard_in_child), 0);
    CHECK_EQ(profiler_thread_start(&worker, "worker", enter_and_leave, NULL), 0);
    RUN(test_no_fork_happens_with_a_thread_inside);
    wait_for_an_entry();
    return 0;
}
