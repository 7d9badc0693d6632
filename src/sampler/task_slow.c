#include "sampler/task_slow.h"

#include "sampler/task_change.h"

enum {
    MAX_TASKS_OF_REQUEST = 32,
    GENERATIONS_PER_TICK = 4, /* any later ones join at the next */
};

static bool has_room(const slow_tasks *slow, const task_sets *sets, const slow_request *request)
{
    return request != NULL && request->task_count < MAX_TASKS_OF_REQUEST &&
           sets->of[SET_SLOW].task_count + slow->joining.task_count < MAX_SLOW_TASKS;
}

/* As far as the log of waits tells, and no earlier than what has been charged. */
static moment start_of_wait(const sampled_task *t, const slow_request *request,
                            const tick_state *tick)
{
    return task_change_start_of_request(t, tick, request->start_ns,
                                        (uint32_t)tick->now.tick - t->noted_at);
}

static void join(slow_tasks *slow, task_sets *sets, task_visitor *visitor, tick_state *tick,
                 request_task task)
{
    slow_request *request = slow_requests_find(&slow->requests, task.request);
    task_place at = task_sets_find(sets, task.ref);
    if (at.task == NULL || at.set == SET_SLOW || !has_room(slow, sets, request)) {
        return;
    }
    sampled_task *t = at.task;
    bool was_active = at.set == SET_ACTIVE;
    /* No estimate stands for an idle task's time since its last visit, so its old state does. */
    task_change_interrupt(visitor, tick, t, at.page,
                          was_active ? (moment){0} : start_of_wait(t, request, tick));
    sampled_task joined = {.ref = t->ref,
                           .request = task.request,
                           .noted_at = t->noted_at,
                           .charged_until =
                               was_active ? start_of_wait(t, request, tick) : t->charged_until,
                           .moved_at = tick->previous,
                           .is_newborn = true,
                           .has_moved = true,
                           .is_running = t->is_running,
                           .was_active = was_active};
    /* As never seen, so that it gets its fingerprint even while the loops sleep. */
    if (task_pages_add(&slow->joining, &joined, (moment){0})) {
        task_pages_remove(&sets->of[at.set], at.page, t);
        request->task_count++;
    }
}

/* A wait that is still going on has its id from its start. Visits to the active set also stand for
 * that time, so it is taken back from their estimates. When a task became ready is not known. */
static void settle_start(task_visitor *visitor, const tick_state *tick, sampled_task *t)
{
    if (t->state.is_ready || (t->was_active && t->state.span == 0)) {
        t->charged_until = later_of(t->charged_until, tick->previous);
    } else if (t->was_active) {
        task_advances_add(&visitor->advances, &t->state,
                          time_between(t->charged_until, tick->previous));
    }
}

static void admit_joined(slow_tasks *slow, task_sets *sets, task_visitor *visitor, tick_state *tick)
{
    for (size_t i = 0; i < page_count(&slow->joining); i++) {
        task_page *page = pages_of(&slow->joining)[i];
        while (page->count > 0) {
            sampled_task *t = &page->tasks[page->count - 1];
            settle_start(visitor, tick, t);
            tick->overflowed += !task_pages_add(&sets->of[SET_SLOW], t, tick->now);
            task_pages_remove(&slow->joining, page, t);
        }
    }
    task_pages_trim(&slow->joining);
}

static void join_awaited(slow_tasks *slow, task_sets *sets, task_visitor *visitor, tick_state *tick)
{
    for (size_t i = 0; i < BUFFER_COUNT(visitor->awaited, request_task); i++) {
        join(slow, sets, visitor, tick, BUFFER_ITEMS(visitor->awaited, request_task)[i]);
    }
    visitor->awaited.size = 0;
}

static int64_t visit_all(task_visitor *visitor, tick_state *tick, const task_pages *set,
                         bool closing)
{
    visit_plan plan = task_pace_plan_slow(tick, set, closing);
    visit_work work = task_visit(visitor, tick, &plan);
    return work.probes + work.reads;
}

void slow_tasks_visit(slow_tasks *slow, task_sets *sets, task_visitor *visitor, task_pace *pace,
                      tick_state *tick, bool closing)
{
    slow_requests_update(&slow->requests, visitor->reader.reader->snap,
                         tick->now.ns + tick->frozen_ns, task_pace_slow_load(pace));
    int64_t work = visit_all(visitor, tick, &sets->of[SET_SLOW], closing);
    for (size_t i = 0; i < slow->requests.count; i++) {
        slow_request *request = &slow->requests.chosen[i];
        if (request->is_new && has_room(slow, sets, request)) {
            request->is_new = false;
            join(slow, sets, visitor, tick,
                 (request_task){request->begun.task, (uint32_t)request->begun.id});
        }
    }
    for (int i = 0; i < GENERATIONS_PER_TICK; i++) {
        join_awaited(slow, sets, visitor, tick);
        if (slow->joining.task_count == 0) {
            break;
        }
        work += visit_all(visitor, tick, &slow->joining, closing);
        admit_joined(slow, sets, visitor, tick);
    }
    task_pace_note_slow(pace, work);
}

bool slow_tasks_adopt(slow_tasks *slow, task_sets *sets, sampled_task *t, moment now)
{
    slow_request *request = t->has_moved ? NULL : slow_requests_find(&slow->requests, t->request);
    if (!has_room(slow, sets, request) || !task_sets_demote(sets, t, SET_SLOW, now)) {
        return false;
    }
    request->task_count++;
    return true;
}

void slow_tasks_release(slow_tasks *slow, task_sets *sets, moment now, moment active_seen_at)
{
    task_pages *set = &sets->of[SET_SLOW];
    for (size_t i = 0; i < slow->requests.count; i++) {
        slow->requests.chosen[i].task_count = 0;
    }
    for (size_t i = 0; i < page_count(set); i++) {
        task_page *page = pages_of(set)[i];
        for (size_t k = page->count; k > 0; k--) {
            sampled_task *t = &page->tasks[k - 1];
            slow_request *request = slow_requests_find(&slow->requests, t->request);
            t->has_woken = false;
            if (t->state.found == FOUND_GONE ||
                (request == NULL && task_sets_promote(sets, t, now, active_seen_at))) {
                task_pages_remove(set, page, t);
            } else if (request != NULL) {
                request->task_count++;
            }
        }
    }
    task_pages_trim(set);
}

void slow_tasks_free(slow_tasks *slow)
{
    slow_requests_free(&slow->requests);
    task_pages_free(&slow->joining);
}
