#include "check.h"

#include "context/running_jobs.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum {
    SAME_BUCKET = 512,
    WRITERS = 4
};

static uint64_t enter(uint64_t thread, uintptr_t frame, uintptr_t origin, uint64_t origin_hash)
{
    running_job job = {.frame = frame, .origin = origin, .origin_hash = origin_hash};
    return running_jobs_enter(thread, &job);
}

static job_list jobs_of(uint64_t thread)
{
    job_list list;
    running_jobs_read(thread, &list);
    return list;
}

static size_t count_jobs(uint64_t thread)
{
    return jobs_of(thread).count;
}

static void test_a_link_lasts_from_enter_to_leave(void)
{
    CHECK_EQ(count_jobs(1), 0);
    uint64_t job = enter(1, 10, 20, 30);
    job_list list = jobs_of(1);
    CHECK_EQ(list.count, 1);
    CHECK_EQ(list.jobs[0].job, job);
    CHECK_EQ(list.jobs[0].frame, 10);
    CHECK_EQ(list.jobs[0].origin, 20);
    CHECK_EQ(list.jobs[0].origin_hash, 30);
    CHECK_EQ(count_jobs(2), 0);
    CHECK_EQ(count_jobs(1 + SAME_BUCKET), 0);
    running_jobs_leave(1, job);
    CHECK_EQ(count_jobs(1), 0);
    running_jobs_leave(1, enter(1, 10, 20, 30));
    CHECK_EQ(jobs_of(1).entries, list.entries + 1);
}

static void test_a_job_keeps_each_of_its_variables(void)
{
    running_job job = {.request.hash = 9};
    for (int i = 0; i < CONTEXT_VARIABLES; i++) {
        job.request.objects[i] = 100 + (uintptr_t)i;
    }
    uint64_t number = running_jobs_enter(1, &job);
    request_handle found = jobs_of(1).jobs[0].request;
    CHECK(memcmp(&found, &job.request, sizeof found) == 0);
    running_jobs_leave(1, number);
}

static void test_jobs_of_one_thread_end_in_any_order(void)
{
    uint64_t first = enter(1, 10, 100, 0);
    uint64_t second = enter(1, 20, 200, 0);
    CHECK(second > first);
    running_jobs_leave(1, first);
    job_list list = jobs_of(1);
    CHECK_EQ(list.count, 1);
    CHECK_EQ(list.jobs[0].origin, 200);
    running_jobs_leave(1, second);
}

static void test_a_job_without_room_is_counted_and_harms_no_other(void)
{
    uint64_t jobs[JOBS_PER_THREAD];
    for (size_t i = 0; i < JOBS_PER_THREAD; i++) {
        jobs[i] = enter(3, i, i, i);
    }
    CHECK_EQ(job_overflows, 0);
    uint64_t unlinked = enter(3 + SAME_BUCKET, 1, 1, 1);
    CHECK_EQ(job_overflows, 1);
    CHECK_EQ(count_jobs(3 + SAME_BUCKET), 0);
    running_jobs_leave(3 + SAME_BUCKET, unlinked);
    CHECK_EQ(count_jobs(3), JOBS_PER_THREAD);
    for (size_t i = 0; i < JOBS_PER_THREAD; i++) {
        running_jobs_leave(3, jobs[i]);
    }
    CHECK_EQ(count_jobs(3), 0);
}

static void test_leaving_a_forgotten_job_spares_its_successor(void)
{
    uint64_t before_fork = enter(4, 1, 1, 1);
    running_jobs_forget();
    CHECK_EQ(count_jobs(4), 0);
    CHECK_EQ(job_overflows, 0);
    uint64_t after_fork = enter(4, 2, 2, 2);
    running_jobs_leave(4, before_fork);
    CHECK_EQ(count_jobs(4), 1);
    running_jobs_leave(4, after_fork);
}

static atomic_bool reader_is_done;

/* Each field follows from the frame, so that a mixture of two jobs shows. */
static void *write_jobs(void *argument)
{
    uint64_t thread = (uintptr_t)argument;
    for (uintptr_t n = 0; !reader_is_done; n++) {
        uintptr_t frame = (n << 16) | thread;
        uint64_t job = enter(thread, frame, ~frame, frame * 31);
        CHECK_EQ(count_jobs(thread), 1);
        running_jobs_leave(thread, job);
        CHECK_EQ(count_jobs(thread), 0);
    }
    return NULL;
}

static void test_a_reader_sees_only_whole_links_of_the_right_thread(void)
{
    pthread_t writers[WRITERS];
    for (uintptr_t i = 0; i < WRITERS; i++) {
        CHECK_EQ(pthread_create(&writers[i], NULL, write_jobs, (void *)(5 + (i * SAME_BUCKET))), 0);
    }
    for (uint64_t n = 0, seen = 0; seen < 100000; n++) {
        uint64_t thread = 5 + (n % WRITERS * SAME_BUCKET);
        job_list list = jobs_of(thread);
        for (size_t i = 0; i < list.count; i++, seen++) {
            CHECK_EQ(list.jobs[i].frame & 0xFFFF, thread);
            CHECK_EQ(list.jobs[i].origin, ~list.jobs[i].frame);
            CHECK_EQ(list.jobs[i].origin_hash, list.jobs[i].frame * 31);
        }
        if (n % 4096 == 0) {
            sched_yield(); /* on one core, the writers move only when we let them */
        }
    }
    reader_is_done = true;
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(writers[i], NULL);
    }
    CHECK_EQ(job_overflows, 0);
}

int main(void)
{
    RUN(test_a_link_lasts_from_enter_to_leave);
    RUN(test_a_job_keeps_each_of_its_variables);
    RUN(test_jobs_of_one_thread_end_in_any_order);
    RUN(test_a_job_without_room_is_counted_and_harms_no_other);
    RUN(test_leaving_a_forgotten_job_spares_its_successor);
    RUN(test_a_reader_sees_only_whole_links_of_the_right_thread);
    return 0;
}
