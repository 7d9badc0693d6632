/* What application threads publish about requests. */
#include "check.h"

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
    return 0;
}
