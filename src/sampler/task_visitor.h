/* task_visitor.h: what the steps of a visit share. task_visit.h has the contract. */
#pragma once

#include "os/clock.h"
#include "sampler/task_advances.h"
#include "sampler/task_batch.h"
#include "sampler/task_pages.h"

enum {
    MAX_NAMED_TASKS = 32768,
    STAND_INS = 64,
};

/* Each list is sampled by itself, so that a crowd in one cannot hide the few in another. */
typedef enum {
    LIST_YOUNG,
    LIST_MOVED,
    LIST_MOVED_UNREAD,
    LIST_UNREAD,
    LIST_STALE,
    LISTS
} read_list;

/* A task that was read, in place of some that were not. */
typedef struct {
    task_state state;
    int64_t weight; /* the ticks that it has been given itself; at least 1 */
} stand_in;

/* The time of tasks that moved or ended before they were read, and some of their kind. */
typedef struct {
    elapsed length;
    stand_in stand_ins[STAND_INS];
    size_t stand_ins_seen;
} lost_time;

typedef struct {
    task_reader reader;
    int64_t changed_at; /* the last tick at which any task may have changed */
    int64_t busy_at;    /* the last at which a request's task may have become ready */
    size_t named;       /* in this window */
    uint64_t random;

    buffer lists[LISTS]; /* of candidates for a read */
    buffer stand_ins;    /* of this visit */

    buffer awaited; /* of request_task, from visits to the slow set */

    task_advances advances;
    lost_time lost[2]; /* by `has_had_turns`, as tasks that move are unlike those that never do */
} task_visitor;

typedef struct {
    task_page **pages;
    size_t page_count;
    /* Idle tasks are visited rarely, so a change is taken to have come half way between two visits.
     * For active ones a visit stands for all the time since the last. */
    bool is_idle;
    bool is_slow;
    bool is_closing;                           /* no time may be left for later */
    size_t moved_reads, first_reads, rechecks; /* at most, from each list */
    size_t handles;                            /* at most, of each loop's ready queue */
    int64_t ticks_between_frames;              /* as probing those costs a read for each greenlet */
} visit_plan;

typedef struct {
    task_visitor *visitor;
    tick_state *tick;
    const visit_plan *plan;
} visit;

/* Its time at this tick is in its thread's sample, or in an estimate. */
static inline bool is_charged(const visit *v, const sampled_task *t)
{
    return t->is_running || t->charged_until.tick >= v->tick->now.tick;
}

/* Whether this visit also probes the frames of the page's greenlets. */
static inline bool are_frames_due(const visit *v, const task_page *page)
{
    bool has_turn = v->tick->now.tick - page->frames_seen_at.tick >= v->plan->ticks_between_frames;
    return page->count > 0 &&
           (page->lacks_checksums || (page->has_greenlets && has_turn &&
                                      page->frames_seen_at.tick < v->visitor->changed_at));
}

/* Whether a wait that began at that tick may be a short one that is still going on. */
static inline bool is_young(const tick_state *tick, uint32_t noted_at)
{
    uint32_t ticks = (uint32_t)tick->now.tick - noted_at;
    return ticks <= 2 || ticks * tick->period_ns < 60 * NS_PER_MS;
}
