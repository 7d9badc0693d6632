/* What application threads publish about requests. */
#include "check.h"
#include "random.h"

#include "context/ended_requests.h"
#include "context/job_origin.h"
#include "context/queued_jobs.h"
#include "context/running_jobs.h"

#include <pthread.h>

enum {
    USERS = 4,
    ROUNDS = 20000
};

static const frame_position frames[MAX_ORIGIN_FRAMES] = {{.code = 8}};

static void run_users(void *(*user)(void *))
{
    pthread_t threads[USERS];
    for (uintptr_t i = 0; i < USERS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, user, (void *)i), 0);
    }
    for (size_t i = 0; i < USERS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void test_equal_origins_are_one_and_others_lose_their_frames_at_the_cap(void)
{
    static origin *held[ROUNDS];
    for (uintptr_t i = 0; i < ROUNDS; i++) {
        held[i] = origin_new(1 + (i / 2), TEXT("task"), frames, MAX_ORIGIN_FRAMES, NULL);
    }
    CHECK(held[0] == held[1] && held[1] != held[2]);
    CHECK_EQ(held[0]->depth, MAX_ORIGIN_FRAMES);
    CHECK_EQ(held[ROUNDS - 1]->omitted, MAX_ORIGIN_FRAMES);
    CHECK(text_equal(origin_name(held[ROUNDS - 1]), TEXT("task")));
    CHECK(job_overflows > 0);
    for (size_t i = 0; i < ROUNDS; i++) {
        origin_release(held[i]);
    }
}

static void *make_origins(void *unused)
{
    for (uintptr_t i = 0; i < ROUNDS; i++) {
        origin *from = origin_new(i % 100, TEXT("task"), frames, 3, NULL);
        CHECK(from->task == i % 100 && from->depth == 3 && from->frames[0].code == 8);
        origin_release(from);
    }
    return unused;
}

static queue_ticket tickets[ROUNDS];

static void *submit_or_start(void *user)
{
    for (uintptr_t i = 0; i < ROUNDS; i++) {
        if (user == NULL) {
            queued_jobs_add(&tickets[i], 16 * (i + 1));
        } else {
            queued_jobs_remove(&tickets[i]);
        }
    }
    return NULL;
}

static void test_a_job_that_has_started_is_not_queued_whoever_came_first(void)
{
    queue_ticket ticket = 0;
    uint64_t version = queued_jobs_version();
    queued_jobs_add(&ticket, 8);
    CHECK(queued_jobs_has(8));
    queued_jobs_remove(&ticket);
    CHECK(!queued_jobs_has(8) && queued_jobs_version() != version);
    run_users(submit_or_start);
    for (uintptr_t i = 0; i < ROUNDS; i++) {
        CHECK(!queued_jobs_has(16 * (i + 1)));
    }
}

/* Each user reads as well, and must meet only whole requests. */
static void *write_and_read_requests(void *user)
{
    requests_cursor cursor = {0};
    uint64_t lost = 0;
    uint64_t mark = (uintptr_t)user + 1;
    for (uint64_t i = 0; i < ROUNDS / 4; i++) {
        ended_request ended = {.request.id = mark, .root_span_id = mark, .endpoint_size = 40};
        memset(ended.endpoint, (int)mark, ended.endpoint_size);
        if (i % 2 == 0) {
            ended_requests_add_traced(&ended);
        } else {
            ended_requests_add(ended.request, endpoint_number((text){ended.endpoint, 40}));
        }
        while (ended_requests_read(&cursor, ended_requests_end(), &ended, &lost)) {
            CHECK(ended.endpoint_size == 40 && (uint64_t)ended.endpoint[39] == ended.request.id);
        }
    }
    return NULL;
}

static void test_each_request_is_read_or_counted_as_lost(void)
{
    run_users(write_and_read_requests);
    ended_request request = {.root_span_id = 1};
    for (int i = 0; i < ROUNDS; i++) {
        ended_requests_add_traced(&request);
        ended_requests_add(request.request, ENDPOINT_NONE);
    }
    requests_cursor cursor = {0};
    uint64_t lost = 0;
    uint64_t seen = 0;
    while (ended_requests_read(&cursor, ended_requests_end(), &request, &lost)) {
        seen++;
    }
    CHECK(seen > 0 && lost > 0);
    CHECK_EQ(seen + lost, 3 * ROUNDS);
}

static void test_an_endpoint_learns_what_nine_in_ten_of_its_requests_stay_under(void)
{
    uint32_t endpoint = endpoint_number(TEXT("GET /"));
    uint64_t random = 1;
    int slower = 0;
    endpoint_note_duration(endpoint, 500000000); /* the first request imports what it needs */
    for (int i = 0; i < 5200; i++) {
        int64_t duration_ns = 1000000 + (int64_t)random_below(&random, 9000000);
        slower += i >= 200 && duration_ns > endpoint_slow_after_ns(endpoint);
        endpoint_note_duration(endpoint, duration_ns);
    }
    CHECK(slower > 400 && slower < 700);
}

static void *number_endpoints(void *user)
{
    static _Atomic uint32_t numbers[MAX_ENDPOINTS];
    for (uintptr_t i = 0; i < MAX_ENDPOINTS / 8; i++) {
        uintptr_t route = (i + ((uintptr_t)user / 2)) % (MAX_ENDPOINTS / 8);
        char name[32];
        snprintf(name, sizeof name, "GET /%d", (int)route);
        uint32_t number = endpoint_number(text_of(name));
        uint32_t before = atomic_exchange(&numbers[route], number);
        CHECK(text_equal(endpoint_name(number), text_of(name)) &&
              (before == 0 || before == number));
    }
    return NULL;
}

static void test_a_name_has_one_number_and_those_beyond_the_cap_share_one(void)
{
    run_users(number_endpoints);
    char name[ENDPOINT_BYTES + 8];
    memset(name, 'x', sizeof name);
    name[ENDPOINT_BYTES - 1] = '\xC3'; /* an e with an accent, across the limit */
    name[ENDPOINT_BYTES] = '\xA9';
    CHECK_EQ(endpoint_name(endpoint_number((text){name, sizeof name})).size, ENDPOINT_BYTES - 1);
    for (int i = 0; i < MAX_ENDPOINTS; i++) {
        snprintf(name, sizeof name, "PUT /%d", i);
        endpoint_number(text_of(name));
    }
    CHECK(text_equal(endpoint_name(endpoint_number(TEXT("one more"))), TEXT("<other>")));
    CHECK(text_equal(endpoint_name(endpoint_number(TEXT("GET /1"))), TEXT("GET /1")));
    CHECK_EQ(endpoint_name(UINT32_MAX).size, 0);
}

static void test_threads_share_origins(void)
{
    run_users(make_origins);
}

int main(void)
{
    RUN(test_equal_origins_are_one_and_others_lose_their_frames_at_the_cap);
    RUN(test_threads_share_origins);
    RUN(test_a_job_that_has_started_is_not_queued_whoever_came_first);
    RUN(test_each_request_is_read_or_counted_as_lost);
    RUN(test_an_endpoint_learns_what_nine_in_ten_of_its_requests_stay_under);
    RUN(test_a_name_has_one_number_and_those_beyond_the_cap_share_one);
    return 0;
}
