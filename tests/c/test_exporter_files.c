#include "exporting.h"

#include "os/self.h"

#include <glob.h>
#include <netdb.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

static _Atomic bool is_disk_hung;
static _Atomic int links_begun;
static _Atomic bool is_resolver_hung;
static _Atomic int lookups_hanging;
static _Atomic int joins_cut_short;
static _Atomic bool is_exporter_joining;

/* These three replace the C library's functions. A join's deadline is in calendar time, so the join
 * times out at once if that clock is set forward just after it was read. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (clock_id == CLOCK_REALTIME && thread_native_id() != getpid()) {
        while (joins_cut_short > 0) {
            is_exporter_joining = true;
            poll(NULL, 0, 1);
        }
    } else if (clock_id == CLOCK_REALTIME && joins_cut_short > 0) {
        joins_cut_short--;
        tp->tv_sec -= 3600;
    }
    return result;
}

int link(const char *from, const char *to)
{
    links_begun++;
    while (is_disk_hung) {
        poll(NULL, 0, 1);
    }
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    (void)name, (void)service, (void)req, (void)pai;
    lookups_hanging += is_resolver_hung;
    while (is_resolver_hung) {
        poll(NULL, 0, 1);
    }
    lookups_hanging = 0;
    return EAI_NONAME;
}

static const char *path_of(const char *prefix, int sequence)
{
    static char path[64];
    snprintf(path, sizeof path, "%s.%d.%d.pprof", prefix, (int)getpid(), sequence);
    return path;
}

static int64_t total_in(const char *prefix, int sequence)
{
    uint8_t bytes[4096];
    int fd = open(path_of(prefix, sequence), O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    ssize_t size = read(fd, bytes, sizeof bytes);
    CHECK(size > 0);
    close(fd);
    return take_cpu_total(decode(bytes, (size_t)size));
}

static size_t files_like(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found); /* NOLINT(concurrency-mt-unsafe): no other thread globs */
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void write_one(const char *prefix, int samples)
{
    exporter *exp = start((exporter_config){.output_prefix = prefix});
    exporter_submit(exp, window_of(samples));
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    stop_expecting(exp, 1, 0, 0);
}

static void test_numbers_continue_skip_what_exists_and_restart_in_a_child(void)
{
    write_one("out", 10);
    write_one("out", 20);
    CHECK_EQ(link(path_of("out", 1), "earlier"), 0);
    CHECK_EQ(rename("earlier", path_of("out", 3)), 0);
    write_one("out", 40);
    CHECK(total_in("out", 1) == 10 && total_in("out", 2) == 20);
    CHECK(total_in("out", 3) == 10 && total_in("out", 4) == 40);
    CHECK_EQ(files_like("out*"), 4);

    pid_t child = fork();
    if (child == 0) {
        write_one("out", 50);
        _exit(total_in("out", 1) != 50);
    }
    check_child_succeeds(child);
}

static void test_files_stay_put_when_the_application_moves(void)
{
    exporter *exp = start((exporter_config){.output_prefix = "moved"});
    CHECK(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    exporter_submit(exp, window_of(1));
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    stop_expecting(exp, 1, 0, 0);
    CHECK_EQ(chdir(".."), 0);
    CHECK_EQ(files_like("moved.*.pprof"), 1);
}

static void check_fails_cleanly(const char *prefix, const char *cause)
{
    messages m;
    messages_capture(&m);
    exporter *exp = start((exporter_config){.output_prefix = prefix});
    exporter_submit(exp, window_of(1000));
    exporter_submit(exp, window_of(1000));
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    stop_expecting(exp, 0, 2, 0);
    CHECK_EQ(messages_end(&m), 1);
    CHECK(strstr(m.output, prefix) != NULL && strstr(m.output, cause) != NULL);
}

static void test_a_missing_folder_gives_one_message(void)
{
    check_fails_cleanly("missing/out", "No such file");
}

/* A size limit fails a write half way, as a full disk does. */
static void test_a_write_cut_short_leaves_no_file(void)
{
    struct rlimit before;
    CHECK_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, before.rlim_max}), 0);
    check_fails_cleanly("full", "too large");
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
    CHECK_EQ(files_like("full*"), 0);
}

static void test_a_hung_disk_holds_up_neither_uploads_nor_a_pause_nor_the_stop(void)
{
    is_disk_hung = true;
    links_begun = 0;
    agent a = agent_listen();
    exporter *exp =
        start((exporter_config){.output_prefix = "hung",
                                .timeout_ns = NS_PER_MS,
                                .datadog.route = {.url = a.url, .timeout_ns = AN_HOUR_NS}});
    for (int n = 1; n <= 3; n++) {
        exporter_submit(exp, window_of(n));
        CHECK_EQ(serve(&a, 200), n);
        exporter_pause(exp);
        CHECK_EQ(exporter_resume(exp), 0);
    }
    int64_t deadline_ns = test_deadline_ns();
    while (links_begun == 0 || !strstr(wait_for_outcomes(exp, 3).last_error, "does not answer")) {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    stop_expecting(exp, 3, 0, 3);
    CHECK_EQ(links_begun, 1);

    is_disk_hung = false; /* the write ends by itself, with nothing of the exporter left */
    while (files_like("hung*.tmp") > 0) {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    CHECK_EQ(files_like("hung*.pprof"), 1);
    close(a.listener);
}

static void test_a_stop_frees_nothing_that_a_slowly_pausing_thread_still_uses(void)
{
    agent a = agent_bind();
    exporter *exp = start((exporter_config){
        .first_retry_ns = AN_HOUR_NS,
        .datadog.route = {.url = "http://agent.invalid", .host = "agent.invalid", .port = 80},
        .otlp.route.url = a.url});
    is_resolver_hung = true;
    exporter_submit(exp, window_of(1));
    int64_t deadline_ns = test_deadline_ns();
    while (lookups_hanging == 0 || wait_for_outcomes(exp, 0).last_error[0] == '\0') {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    joins_cut_short = 2; /* the pause's, and the stop's first */
    exporter_pause(exp);
    while (!is_exporter_joining) { /* it waits for the lookup, and will use the other queue next */
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    stop_expecting(exp, 0, 0, 2);
    is_resolver_hung = false;
    while (lookups_hanging > 0) {
        CHECK(clock_monotonic_ns() < deadline_ns);
        poll(NULL, 0, 1);
    }
    close(a.listener);
}

static void submit_checkpoint(exporter *exp, int samples)
{
    exporter_submit_checkpoint(exp, window_of(samples));
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
}

static void test_a_checkpoint_is_one_uncounted_file_until_its_window_is_written(void)
{
    agent a = agent_listen();
    exporter *exp = start((exporter_config){.output_prefix = "open", .datadog.route.url = a.url});
    submit_checkpoint(exp, 1);
    submit_checkpoint(exp, 2);
    CHECK(files_like("open*") == 1 && files_like("open.*.partial") == 1);
    exporter_submit(exp, window_of(3));
    CHECK_EQ(serve(&a, 200), 3); /* the first that the Agent sees */
    exporter_wait(exp, exporter_drain(exp), test_deadline_ns());
    CHECK(files_like("open*") == 1 && files_like("open.*.pprof") == 1);
    submit_checkpoint(exp, 4);
    stop_expecting(exp, 2, 0, 0);
    CHECK_EQ(files_like("open.*.partial"), 1);
    close(a.listener);

    exp = start((exporter_config){.output_prefix = "unwanted"});
    submit_checkpoint(exp, 1);
    exporter_discard_checkpoint(exp);
    stop_expecting(exp, 0, 0, 0);
    CHECK_EQ(files_like("unwanted*"), 0);
}

static void test_a_checkpoint_takes_a_new_name_when_the_old_one_is_another_users(void)
{
    if (geteuid() != 0) {
        return;
    }
    char folder[] = "/tmp/ddprof-XXXXXX";
    char prefix[64];
    char pattern[64];
    CHECK(mkdtemp(folder) != NULL && chmod(folder, 01777) == 0);
    snprintf(prefix, sizeof prefix, "%s/out", folder);
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    exporter *exp = start((exporter_config){.output_prefix = prefix});
    submit_checkpoint(exp, 1);
    exporter_pause(exp);
    CHECK(seteuid(65534) == 0 && exporter_resume(exp) == 0);
    submit_checkpoint(exp, 2);
    submit_checkpoint(exp, 3);
    CHECK(stop_expecting(exp, 0, 0, 0).last_error[0] == '\0');
    CHECK_EQ(seteuid(0), 0);

    glob_t found = {0};
    glob(pattern, 0, NULL, &found); /* NOLINT(concurrency-mt-unsafe): no other thread globs */
    CHECK(found.gl_pathc == 2 && unlink(found.gl_pathv[0]) == 0 && unlink(found.gl_pathv[1]) == 0);
    globfree(&found);
    CHECK_EQ(rmdir(folder), 0);
}

int main(void)
{
    RUN(test_numbers_continue_skip_what_exists_and_restart_in_a_child);
    RUN(test_files_stay_put_when_the_application_moves);
    RUN(test_a_missing_folder_gives_one_message);
    RUN(test_a_write_cut_short_leaves_no_file);
    RUN(test_a_hung_disk_holds_up_neither_uploads_nor_a_pause_nor_the_stop);
    RUN(test_a_stop_frees_nothing_that_a_slowly_pausing_thread_still_uses);
    RUN(test_a_checkpoint_is_one_uncounted_file_until_its_window_is_written);
    RUN(test_a_checkpoint_takes_a_new_name_when_the_old_one_is_another_users);
    return 0;
}
