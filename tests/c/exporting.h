/* exporting.h: for tests of the exporter. The test's own thread plays the Agent, step by step, so
 * the order of events never depends on timing. */
#pragma once

#include "profiles.h"

#include "export/exporter.h"
#include "os/clock.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WAIT_NS (60 * NS_PER_S) /* only a failing test waits this long */
#define AN_HOUR_NS (3600 * NS_PER_S)

enum {
    MAX_FD = 128
};

typedef struct {
    int listener;
    int port;
    char url[64];
} agent;

static inline int64_t test_deadline_ns(void)
{
    return clock_monotonic_ns() + MAX_WAIT_NS;
}

static inline bool has_input(int fd, int64_t wait_ns)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)(wait_ns / NS_PER_MS)) == 1;
}

/* Holds a loopback port, on which connections are refused until listen(). */
static inline agent agent_bind(void)
{
    agent a = {.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    CHECK(a.listener >= 0);
    CHECK_EQ(bind(a.listener, (struct sockaddr *)&address, size), 0);
    CHECK_EQ(getsockname(a.listener, (struct sockaddr *)&address, &size), 0);
    a.port = ntohs(address.sin_port);
    snprintf(a.url, sizeof a.url, "http://127.0.0.1:%d", a.port);
    return a;
}

static inline agent agent_listen(void)
{
    agent a = agent_bind();
    CHECK_EQ(listen(a.listener, 32), 0);
    return a;
}

static inline int agent_accept(const agent *a)
{
    CHECK(has_input(a->listener, MAX_WAIT_NS));
    int connection = accept4(a->listener, NULL, NULL, SOCK_CLOEXEC);
    CHECK(connection >= 0);
    return connection;
}

static inline const char *find(const buffer *in, const char *wanted)
{
    return in->size == 0 ? NULL : memmem(in->bytes, in->size, wanted, strlen(wanted));
}

static inline buffer read_request(int connection)
{
    buffer request = {0};
    size_t size = SIZE_MAX;
    while (request.size < size) {
        CHECK(buffer_reserve(&request, 1 << 16) && has_input(connection, MAX_WAIT_NS));
        ssize_t got = read(connection, request.bytes + request.size, 1 << 16);
        CHECK(got > 0);
        request.size += (size_t)got;
        const char *body = find(&request, "\r\n\r\n");
        if (body != NULL) {
            size = (size_t)(body + 4 - (const char *)request.bytes) +
                   strtoul(find(&request, "Content-Length: ") + 16, NULL, 10);
        }
    }
    return request;
}

/* Frees the request. */
static inline Pprof__Profile *take_profile(buffer *request)
{
    enum {
        BOUNDARY = 32
    };
    const char *type = "application/octet-stream\r\n\r\n";
    char last[64];
    int size = snprintf(last, sizeof last, "\r\n--%.*s--\r\n", BOUNDARY,
                        find(request, "boundary=") + strlen("boundary="));
    const char *start = find(request, type) + strlen(type);
    const char *end = (const char *)request->bytes + request->size - size;
    CHECK(find(request, last) == end);
    Pprof__Profile *profile = decode(start, (size_t)(end - start));
    buffer_free(request);
    return profile;
}

static inline void reply(int connection, int status)
{
    CHECK(dprintf(connection, "HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n", status) > 0);
    close(connection);
}

/* Answers one upload, and returns its CPU total, which identifies the window. */
static inline int64_t serve(const agent *a, int status)
{
    int connection = agent_accept(a);
    buffer request = read_request(connection);
    reply(connection, status);
    return take_cpu_total(take_profile(&request));
}

/* Unless the test says otherwise, an attempt never times out and a retry follows at once. */
static inline exporter *start(exporter_config config)
{
    config.timeout_ns = config.timeout_ns != 0 ? config.timeout_ns : AN_HOUR_NS;
    config.first_retry_ns = config.first_retry_ns != 0 ? config.first_retry_ns : NS_PER_US;
    config.version = config.version != NULL ? config.version : "0";
    config.datadog.route.shown = config.datadog.route.url;
    config.otlp.route.shown = config.pyroscope.route.shown = "its address";
    exporter *exp = NULL;
    CHECK_EQ(exporter_start(&config, &exp), 0);
    return exp;
}

static inline delivery_stats wait_for_outcomes(exporter *exp, uint64_t count)
{
    int64_t deadline_ns = test_deadline_ns();
    delivery_stats stats;
    for (exporter_stats_read(exp, &stats); stats.ok + stats.failed + stats.dropped < count;
         exporter_stats_read(exp, &stats)) {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    return stats;
}

static inline delivery_stats stop_expecting(exporter *exp, int ok, int failed, int dropped)
{
    delivery_stats stats;
    exporter_stop(exp, test_deadline_ns());
    exporter_stats_read(exp, &stats);
    exporter_free(exp);
    CHECK_EQ(stats.ok, ok);
    CHECK_EQ(stats.failed, failed);
    CHECK_EQ(stats.dropped, dropped);
    return stats;
}

static inline int open_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < MAX_FD; fd++) {
        count += fcntl(fd, F_GETFD) >= 0;
    }
    return count;
}

static inline void check_child_succeeds(pid_t child)
{
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

typedef struct {
    int real_stderr;
    int reader;
    char output[4096];
} messages;

static inline void messages_capture(messages *m)
{
    int ends[2];
    CHECK_EQ(pipe2(ends, O_CLOEXEC | O_NONBLOCK), 0);
    *m = (messages){.real_stderr = dup(STDERR_FILENO), .reader = ends[0]};
    CHECK(m->real_stderr >= 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    close(ends[1]);
}

/* Returns the number of lines. */
static inline int messages_end(messages *m)
{
    CHECK(dup2(m->real_stderr, STDERR_FILENO) >= 0);
    CHECK(read(m->reader, m->output, sizeof m->output - 1) >= 0);
    close(m->real_stderr);
    close(m->reader);
    int lines = 0;
    for (const char *next = m->output; *next != '\0'; next++) {
        lines += *next == '\n';
    }
    return lines;
}
