/* What application threads publish about requests, and what a window keeps of it. */
#include "check.h"

#include "context/ended_requests.h"
#include "context/job_origin.h"
#include "context/queued_jobs.h"
#include "context/running_jobs.h"
#include "profile/keys.h"
#include "profile/window_read.h"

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
    uint64_t cursor = 0;
    uint64_t lost = 0;
    for (uint64_t i = 0; i < ROUNDS / 4; i++) {
        ended_request request = {.root_span_id = (uintptr_t)user + 1, .endpoint_size = 40};
        memset(request.endpoint, (int)request.root_span_id, request.endpoint_size);
        ended_requests_add(&request);
        while (ended_requests_read(&cursor, &request, &lost)) {
            CHECK_EQ(request.endpoint[39], request.root_span_id);
        }
    }
    return NULL;
}

static void test_each_request_is_read_or_counted_as_lost(void)
{
    run_users(write_and_read_requests);
    ended_request request = {.root_span_id = 1};
    for (int i = 0; i < ROUNDS; i++) {
        ended_requests_add(&request);
    }
    uint64_t cursor = 0;
    uint64_t lost = 0;
    uint64_t seen = 0;
    while (ended_requests_read(&cursor, &request, &lost)) {
        seen++;
    }
    CHECK(seen > 0 && lost > 0);
    CHECK_EQ(seen + lost, 2 * ROUNDS);
}

static void test_a_root_takes_its_last_name_and_requests_are_counted(void)
{
    window *win = window_new(true);
    label root = {.key = TEXT(LABEL_ROOT_SPAN), .number = 7};
    labels_id labels = window_labels(win, LABELS_NONE, &root, 1);
    stored_label stored[MAX_STORED_LABELS];
    window_name_endpoint(win, 7, TEXT("unsampled"), true);
    CHECK_EQ(window_labels_at(win, labels, stored), 1);
    window_name_endpoint(win, 7, TEXT("early"), false);
    window_name_endpoint(win, 7, TEXT("late"), true);
    CHECK_EQ(window_labels_at(win, labels, stored), 2);
    CHECK(text_equal(window_string_at(win, STRINGS_OF_LABELS, stored[1].string), TEXT("late")));
    window_count_requests(win, TEXT("late"), 1);
    window_count_requests(win, TEXT("late"), 1);
    uint64_t requests;
    CHECK(text_equal(window_endpoint_at(win, 0, &requests), TEXT("late")));
    CHECK(requests == 2 && window_endpoint_count(win) == 1);
    window_free(win);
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
    RUN(test_a_root_takes_its_last_name_and_requests_are_counted);
    return 0;
}
