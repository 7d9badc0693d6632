/* The exporter in a process that forks, closes descriptors and changes its environment. */
#include "exporting.h"

#include "export/http/curl_guard.h"
#include "os/self.h"
#include "os/thread.h"

#include <netdb.h>

static _Atomic int getenv_calls_off_main;
static _Atomic bool resolver_entered;

/* These three replace the C library's functions, for libcurl as well. */
__attribute__((visibility("default"))) char *getenv(const char *name)
{
    if (thread_native_id() != getpid()) {
        getenv_calls_off_main++;
    }
    size_t size = strlen(name);
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        if (strncmp(*entry, name, size) == 0 && (*entry)[size] == '=') {
            return *entry + size + 1;
        }
    }
    return NULL;
}

__attribute__((visibility("default"))) int getaddrinfo(const char *name, const char *service,
                                                       const struct addrinfo *req,
                                                       struct addrinfo **pai)
{
    (void)service, (void)req;
    static _Atomic int flaky_lookups;
    bool is_flaky = strcmp(name, "flaky.invalid") == 0;
    int turn = is_flaky ? flaky_lookups++ : -1;
    if (turn == 0) {
        static struct sockaddr_in loopback = {.sin_family = AF_INET};
        static struct addrinfo found = {.ai_family = AF_INET, .ai_addr = (void *)&loopback};
        loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        *pai = &found;
        return 0;
    }
    if (turn == 1) {
        return EAI_AGAIN;
    }
    if (!is_flaky && strcmp(name, "agent.invalid") != 0) {
        return EAI_NONAME;
    }
    resolver_entered = !is_flaky;
    poll(NULL, 0, -1);
    return EAI_AGAIN;
}

__attribute__((visibility("default"))) void freeaddrinfo(struct addrinfo *ai)
{
    (void)ai;
}

static void test_an_upload_reads_no_variable_and_leaves_no_descriptor(void)
{
    agent a = agent_listen();
    int before = open_descriptors();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url, .output_prefix = "quiet"});
    exporter_submit(exp, window_of(1));
    serve(&a, 200);
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    CHECK_EQ(open_descriptors(), before);
    stop_expecting(exp, 2, 0, 0);
    CHECK_EQ(getenv_calls_off_main, 0);
    close(a.listener);
}

/* A thread that ran again would have moved its CPU clock. */
static void test_an_idle_exporter_does_not_wake(void)
{
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_submit(exp, window_of(1));
    serve(&a, 200);
    int64_t deadline_ns = test_deadline_ns();
    int64_t before_ns;
    do {
        CHECK(clock_monotonic_ns() < deadline_ns);
        before_ns = profiler_threads_cpu_ns();
        poll(NULL, 0, 200);
    } while (profiler_threads_cpu_ns() != before_ns);
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    stop_expecting(exp, 1, 0, 0);
    close(a.listener);
}

static void test_constant_pausing_starves_neither_encoding_nor_the_upload(void)
{
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_pause(exp);
    exporter_submit(exp, window_of(20000));
    for (int pauses = 0; !has_input(a.listener, 0); pauses++) {
        CHECK(pauses < 100000);
        CHECK_EQ(exporter_resume(exp), 0);
        exporter_pause(exp);
    }
    CHECK_EQ(exporter_resume(exp), 0);
    CHECK_EQ(serve(&a, 200), 20000);
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    exporter_pause(exp);
    CHECK(stop_expecting(exp, 1, 0, 0).last_error[0] == '\0');
    close(a.listener);
}

static void test_a_child_keeps_no_descriptor_and_the_parent_finishes(void)
{
    for (int paused = 0; paused <= 1; paused++) {
        agent a = agent_listen();
        bool was_open[MAX_FD];
        for (int fd = 0; fd < MAX_FD; fd++) {
            was_open[fd] = fcntl(fd, F_GETFD) >= 0;
        }
        int before = open_descriptors();
        exporter *exp = start((exporter_config){.datadog.route.url = a.url});
        exporter_submit(exp, window_of(5));
        CHECK(has_input(a.listener, MAX_WAIT_NS));
        int connection = agent_accept(&a);
        buffer request = read_request(connection);
        for (int fd = 0; fd < MAX_FD; fd++) {
            CHECK(was_open[fd] || fcntl(fd, F_GETFD) != 0); /* closed, or close-on-exec */
        }
        if (paused) {
            exporter_pause(exp);
        }
        pid_t child = fork();
        if (child == 0) {
            close(connection);
            exporter_abandon(exp);
            _exit(open_descriptors() != before);
        }
        check_child_succeeds(child);
        reply(connection, 200);
        if (paused) {
            CHECK_EQ(exporter_resume(exp), 0);
        }
        exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
        stop_expecting(exp, 1, 0, 0);
        buffer_free(&request);
        close(a.listener);
    }
}

static void test_descriptors_taken_over_by_the_application_are_left_alone(void)
{
    agent a = agent_listen();
    int theirs[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, theirs), 0);
    CHECK_EQ(write(theirs[1], "x", 1), 1);
    bool ours[MAX_FD];
    for (int fd = 0; fd < MAX_FD; fd++) {
        ours[fd] = fcntl(fd, F_GETFD) < 0;
    }
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_submit(exp, window_of(9));
    CHECK(has_input(a.listener, MAX_WAIT_NS));
    exporter_pause(exp);
    int taken = 0;
    for (int fd = 0; fd < MAX_FD; fd++) {
        ours[fd] = ours[fd] && fcntl(fd, F_GETFD) >= 0;
        taken += ours[fd] && dup2(theirs[0], fd) == fd;
    }
    CHECK(taken > 0);
    close(agent_accept(&a));
    CHECK_EQ(exporter_resume(exp), 0);

    CHECK_EQ(serve(&a, 200), 9);
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    CHECK(strstr(stop_expecting(exp, 1, 0, 0).last_error, "application closed") != NULL);
    CHECK(has_input(theirs[0], 0) && !has_input(theirs[1], 0)); /* not read, not written */
    for (int fd = 0; fd < MAX_FD; fd++) {
        CHECK(!ours[fd] || close(fd) == 0);
    }
    close(theirs[0]);
    close(theirs[1]);
    close(a.listener);
}

static void test_a_stuck_resolver_holds_up_neither_pause_nor_stop(void)
{
    exporter *exp = start((exporter_config){
        .datadog.route = {.url = "http://agent.invalid", .host = "agent.invalid"}});
    exporter_submit(exp, window_of(1));
    int64_t deadline_ns = test_deadline_ns();
    while (!resolver_entered) {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    exporter_pause(exp);
    CHECK_EQ(exporter_resume(exp), 0);
    delivery_stats stats;
    exporter_stop(exp, deadline_ns);
    exporter_stats_read(exp, &stats);
    exporter_free(exp);
    CHECK(stats.dropped == 1 && clock_monotonic_ns() < deadline_ns);
}

/* The resolver answers, then fails, and then hangs, as it does in a child that finds it locked. */
static void test_the_cached_address_is_used_while_the_resolver_is_down(void)
{
    agent a = agent_listen();
    char url[64];
    snprintf(url, sizeof url, "http://flaky.invalid:%d", a.port);
    for (int n = 1; n <= 3; n++) {
        exporter *exp = start((exporter_config){
            .datadog.route = {.url = url, .host = "flaky.invalid", .port = a.port}});
        exporter_submit(exp, window_of(n));
        CHECK_EQ(serve(&a, 200), n);
        wait_for_outcomes(exp, 1);
        CHECK(stop_expecting(exp, 1, 0, 0).last_error[0] == '\0');
    }
    close(a.listener);
}

int main(void)
{
    /* As recorder/process.c does. */
    pthread_atfork(profiler_threads_before_fork, profiler_threads_in_parent,
                   profiler_threads_in_child);
    pthread_atfork(curl_guard_before_fork, curl_guard_in_parent, curl_guard_in_child);
    RUN(test_an_upload_reads_no_variable_and_leaves_no_descriptor);
    RUN(test_an_idle_exporter_does_not_wake);
    RUN(test_constant_pausing_starves_neither_encoding_nor_the_upload);
    RUN(test_a_child_keeps_no_descriptor_and_the_parent_finishes);
    RUN(test_descriptors_taken_over_by_the_application_are_left_alone);
    /* These run last, because they leave threads hanging. */
    RUN(test_the_cached_address_is_used_while_the_resolver_is_down);
    RUN(test_a_stuck_resolver_holds_up_neither_pause_nor_stop);
    return 0;
}
