/* task_visit.h: brings the tasks of some pages up to the present, with a bounded number of reads.
 *
 * A visit first probes each task, which only tells whether it has moved. It then reads those that
 * have, then those that were never read, and last some of the rest, whose parents may have changed.
 * Where there are too many of the first two kinds it reads a random few, and their stacks stand for
 * the time of the others. A task's own time never depends on whether it survives to a later visit,
 * which would favour long waits.
 *
 * Ownership: the caller owns the visitor, which is all zeros but for `reader`.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 * Limits:    MAX_NAMED_TASKS tasks that are not moving keep their names in one window.
 */
#pragma once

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

typedef struct {
    task_reader reader;
    int64_t changed_at; /* the last tick at which any task may have changed */
    size_t named;       /* in this window */
    uint64_t random;

    buffer lists[LISTS]; /* of candidates for a read */
    buffer states;       /* of task_state: those that stand for others */

    /* The time of tasks that moved or ended before they were read, and some of their kind. */
    elapsed lost;
    task_state stand_ins[STAND_INS];
    size_t stand_ins_seen;
} task_visitor;

typedef struct {
    task_page **pages;
    size_t page_count;
    /* Idle tasks are visited rarely, so a change is taken to have come half way between two visits.
     * For active ones a visit stands for all the time since the last. */
    bool is_idle;
    bool is_closing;                           /* no time may be left for later */
    size_t moved_reads, first_reads, rechecks; /* at most, from each list */
} visit_plan;

/* Tasks that have ended are left as FOUND_GONE, and those that have moved have `moved_at` set.
 * Returns the work of the reads, as in safe_reader, without that of the probes. */
int64_t task_visit(task_visitor *visitor, tick_state *tick, const visit_plan *plan);

/* For a task in which another has been born. */
void task_visit_end(task_visitor *visitor, tick_state *tick, sampled_task *t, const task_page *page,
                    bool is_idle);

/* Charges the lost time, and forgets the window's ids. */
void task_visitor_close_window(task_visitor *visitor, tick_state *tick);
void task_visitor_free(task_visitor *visitor);
