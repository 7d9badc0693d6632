/* Uploads: the request, retries and the queues. */
#include "exporting.h"

#include "export/retry_queue.h"

#include <sys/un.h>

static void test_the_request_over_a_unix_socket(void)
{
    agent a = {.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "agent.socket"};
    CHECK(a.listener >= 0);
    CHECK_EQ(bind(a.listener, (struct sockaddr *)&address, sizeof address), 0);
    CHECK_EQ(listen(a.listener, 1), 0);
    agent unused = agent_bind();
    exporter *exp = start((exporter_config){.datadog.route.url = unused.url,
                                            .datadog.route.unix_socket = address.sun_path,
                                            .datadog.tags = "service:a\"b\\c\n,env:\xc3\xa9",
                                            .version = "1.2"});
    /* Over 1 MiB, from where libcurl would ask for "100 Continue". */
    exporter_submit(exp, window_of(120000));
    int connection = agent_accept(&a);
    buffer request = read_request(connection);
    reply(connection, 202);
    CHECK(request.size > 1 << 20 && find(&request, "Expect:") == NULL);
    const char *expected[] = {
        "POST /profiling/v1/input HTTP/1.1\r\n",
        "\r\nDD-EVP-ORIGIN: ddprof-native\r\nDD-EVP-ORIGIN-VERSION: 1.2\r\n",
        "name=\"event\"; filename=\"event.json\"\r\nContent-Type: application/json\r\n\r\n{",
        "\"start\":\"2026-01-02T03:04:05.000000006Z\",\"end\":\"2026-01-02T03:05:05.000000006Z\"",
        "\"tags_profiler\":\"service:a\\\"b\\\\c\\u000a,env:\xc3\xa9\"",
        "\"ticks\":42,",
        "\"rate\":78.125}",
    };
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
        CHECK(find(&request, expected[i]) != NULL);
    }
    CHECK_EQ(take_cpu_total(take_profile(&request)), 120000);
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    CHECK(stop_expecting(exp, 1, 0, 0).last_error[0] == '\0');
    close(a.listener);
    close(unused.listener);
    unlink(address.sun_path);
}

static void test_transient_failures_are_retried_and_others_are_not(void)
{
    const struct {
        int status;
        bool retried;
    } cases[] = {{503, true},  {500, true},  {429, true},  {408, true},
                 {400, false}, {404, false}, {413, false}, {302, false}};
    agent a = agent_listen();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        exporter *exp = start((exporter_config){.datadog.route.url = a.url});
        exporter_submit(exp, window_of(7));
        CHECK_EQ(serve(&a, cases[i].status), 7);
        if (cases[i].retried) {
            CHECK_EQ(serve(&a, 200), 7);
        }
        wait_for_outcomes(exp, 1);
        delivery_stats stats = stop_expecting(exp, cases[i].retried, !cases[i].retried, 0);
        CHECK(strstr(stats.last_error, "HTTP status") != NULL && !has_input(a.listener, 0));
    }
    close(a.listener);
}

static void test_a_reset_is_retried_until_the_attempts_run_out(void)
{
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_submit(exp, window_of(1));
    for (int i = 0; i < RETRY_QUEUE_MAX_ATTEMPTS; i++) {
        int connection = agent_accept(&a);
        CHECK(has_input(connection, MAX_WAIT_NS));
        close(connection); /* with unread input, which resets */
    }
    wait_for_outcomes(exp, 1);
    stop_expecting(exp, 0, 1, 0);
    CHECK(!has_input(a.listener, 0));
    close(a.listener);
}

static void test_a_silent_agent_times_out(void)
{
    agent a = agent_listen();
    exporter *exp =
        start((exporter_config){.datadog.route.url = a.url, .timeout_ns = 10 * NS_PER_MS});
    exporter_submit(exp, window_of(1));
    wait_for_outcomes(exp, 1);
    CHECK(strstr(stop_expecting(exp, 0, 1, 0).last_error, "Timeout") != NULL);
    close(a.listener);
}

static void test_an_endless_reply_is_cut_off(void)
{
    static const char filler[4096];
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_submit(exp, window_of(1));
    int connection = agent_accept(&a);
    buffer request = read_request(connection);
    CHECK(dprintf(connection, "HTTP/1.1 200 OK\r\n\r\n") > 0);
    for (int i = 0; send(connection, filler, sizeof filler, MSG_NOSIGNAL) > 0; i++) {
        CHECK(i < 100000);
    }
    wait_for_outcomes(exp, 1);
    stop_expecting(exp, 1, 0, 0);
    buffer_free(&request);
    close(connection);
    close(a.listener);
}

static void test_a_dead_agent_gives_one_message(void)
{
    agent a = agent_bind();
    messages m;
    messages_capture(&m);
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_submit(exp, window_of(1));
    exporter_submit(exp, window_of(2));
    wait_for_outcomes(exp, 2);
    stop_expecting(exp, 0, 2, 0);
    CHECK_EQ(messages_end(&m), 1);
    CHECK(strstr(m.output, a.url) != NULL && strstr(m.output, "refused") != NULL);
    close(a.listener);
}

static void test_a_drain_skips_the_backoff_for_one_attempt(void)
{
    agent a = agent_bind();
    exporter *exp =
        start((exporter_config){.datadog.route.url = a.url, .first_retry_ns = AN_HOUR_NS});
    exporter_submit(exp, window_of(3));
    exporter_wait(exp, exporter_drain(exp), INT64_MAX);
    delivery_stats stats;
    exporter_stats_read(exp, &stats);
    CHECK(stats.failed == 0 && strstr(stats.last_error, "refused") != NULL);

    CHECK_EQ(listen(a.listener, 1), 0);
    exporter_drain(exp);
    CHECK_EQ(serve(&a, 200), 3);
    exporter_wait(exp, exporter_drain(exp), INT64_MAX);
    stop_expecting(exp, 1, 0, 0);
    close(a.listener);
}

static void test_a_stalled_agent_loses_its_oldest_and_holds_up_no_file(void)
{
    enum {
        EXTRA = 3,
        WINDOWS = RETRY_QUEUE_MAX_PROFILES + EXTRA
    };
    agent a = agent_listen();
    exporter *exp =
        start((exporter_config){.datadog.route.url = a.url, .output_prefix = "stalled"});
    for (int n = 1; n <= WINDOWS; n++) {
        exporter_submit(exp, window_of(n));
        int drops = n > RETRY_QUEUE_MAX_PROFILES ? n - RETRY_QUEUE_MAX_PROFILES : 0;
        CHECK_EQ(wait_for_outcomes(exp, n + drops).ok, n);
    }
    CHECK_EQ(serve(&a, 200), 1); /* the one in flight stays */
    for (int n = 2 + EXTRA; n < WINDOWS; n++) {
        CHECK_EQ(serve(&a, 200), n);
    }
    int connection = agent_accept(&a);
    buffer request = read_request(connection);
    Pprof__Profile *last = take_profile(&request);
    CHECK(has_comment(last, "dropped_windows=2"));
    CHECK_EQ(take_cpu_total(last), WINDOWS);

    exporter_drain(exp);
    delivery_stats stats =
        stop_expecting(exp, WINDOWS + RETRY_QUEUE_MAX_PROFILES - 1, 0, EXTRA + 1);
    CHECK(strstr(stats.last_error, "stopping") != NULL);
    close(connection);
    close(a.listener);
}

static void test_windows_that_wait_for_encoding_are_bounded(void)
{
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.datadog.route.url = a.url});
    exporter_pause(exp);
    for (int n = 1; n <= 10; n++) {
        exporter_submit(exp, window_of(n));
    }
    CHECK_EQ(exporter_resume(exp), 0);
    for (int n = 3; n <= 10; n++) {
        CHECK_EQ(serve(&a, 200), n);
    }
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    stop_expecting(exp, 8, 0, 2);
    close(a.listener);
}

int main(void)
{
    RUN(test_the_request_over_a_unix_socket);
    RUN(test_transient_failures_are_retried_and_others_are_not);
    RUN(test_a_reset_is_retried_until_the_attempts_run_out);
    RUN(test_a_silent_agent_times_out);
    RUN(test_an_endless_reply_is_cut_off);
    RUN(test_a_dead_agent_gives_one_message);
    RUN(test_a_drain_skips_the_backoff_for_one_attempt);
    RUN(test_a_stalled_agent_loses_its_oldest_and_holds_up_no_file);
    RUN(test_windows_that_wait_for_encoding_are_bounded);
    return 0;
}
