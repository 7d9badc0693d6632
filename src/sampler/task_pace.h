/* task_pace.h: decides when tasks are visited, and how many reads a visit may make.
 *
 * Work is in the units of safe_reader. It is saved up and done in bursts, as a cold cache costs
 * more than the reads.
 *
 * Ownership: the task table owns it. It holds no memory.
 * Threads:   one sampler.
 * Fork:      the child abandons it.
 */
#pragma once

#include "sampler/task_visit.h"

enum {
    MOST_IDLE_PAGES = 36, /* for each tick */
    MAX_SLOW_TASKS = 128,
};

typedef struct {
    const struct task_budget *budget;
    int64_t active_debt; /* work that ticks must pay off before any more is done */
    int64_t idle_debt;
    int64_t list_debt;
    moment active_seen_at;
    double active_cost; /* of a visit, lately */
    double slow_cost;
    size_t idle_turn;
    task_page *idle_pages[MOST_IDLE_PAGES]; /* of the last plan */
} task_pace;

/* `is_thorough` as in sampler_config. */
task_pace task_pace_start(const tick_state *tick, bool is_thorough);

/* Call at each tick, before the plans. */
void task_pace_pay(task_pace *pace);
void task_pace_close_window(task_pace *pace);

/* False if the active tasks are not visited at this tick. Otherwise, call _note_active() next. */
bool task_pace_plan_active(const task_pace *pace, const task_pages *active, bool closing,
                           visit_plan *plan);
void task_pace_note_active(task_pace *pace, const tick_state *tick, const task_pages *active,
                           const visit_plan *plan, visit_work work);

/* The slow set is visited whatever it costs. Over its budget, it has fewer requests. */
visit_plan task_pace_plan_slow(const tick_state *tick, const task_pages *slow, bool closing);
void task_pace_note_slow(task_pace *pace, int64_t work);
double task_pace_slow_load(const task_pace *pace); /* its cost of late, over its budget */

/* Takes the next idle pages that are due, which may be none, and frees empty ones. */
visit_plan task_pace_plan_idle(task_pace *pace, const tick_state *tick, task_pages *idle,
                               bool closing);
void task_pace_note_idle(task_pace *pace, const visit_plan *plan, visit_work work);
