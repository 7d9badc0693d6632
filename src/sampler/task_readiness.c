#include "sampler/task_readiness.h"

#include "interp/trio/trio_tasks.h"

enum {
    TRIGGER_FUTURE,
    TRIGGER_TASK, /* a callback of its own is only its next step, and need not complete it */
    TRIGGER_DEADLINE,
    TRIGGER_TRIO, /* the task itself, which changes as it is woken, even within another's step */
};

enum {
    TRIGGER_KIND_BITS = 3
};

/* A timer that seems later than this belongs to a loop with a clock of its own, as in tests. */
#define MOST_OVERDUE_NS (600 * NS_PER_S)

static task_trigger trigger_of(uint64_t value, unsigned kind)
{
    return (value & ~(uint64_t)TRIGGER_KIND_BITS) | kind;
}

static uint64_t trigger_value(task_trigger trigger)
{
    return trigger & ~(uint64_t)TRIGGER_KIND_BITS;
}

/* One that sleeps between steps has nothing to run, but for a timer that it has rounded up. */
static bool is_busy(const sampled_thread *t)
{
    return t->activity.state != STATE_BLOCKED || t->stall.step.in_step;
}

void readiness_begin_tick(readiness_reader *r, const task_loops *loops, const tick_state *tick)
{
    r->loops = loops;
    r->now_ns = tick->now.ns + tick->frozen_ns;
    r->searched = 0;
    r->may_change = false;
    for (size_t i = 0; context_is_announced(REQUEST_VARIABLE) && i < thread_count(&loops->threads);
         i++) {
        r->may_change |= is_busy(threads_in(&loops->threads)[i]);
    }
}

static size_t read_queues(readiness_reader *r, const asyncio_layout *asyncio,
                          uintptr_t handles[MOST_HANDLES])
{
    size_t count = 0;
    snapshot_replay(r->snap, &r->queues_plan);
    for (size_t i = 0; i < thread_count(&r->loops->threads); i++) {
        const sampled_thread *t = threads_in(&r->loops->threads)[i];
        const compiled_loop_state *compiled = &t->hints.steps;
        if (is_busy(t)) {
            uintptr_t queue = loop_ready_queue(r->snap, asyncio, t->loop.address);
            queue = queue == 0 && compiled->loop == t->loop.address ? compiled->ready_queue : queue;
            size_t room = MOST_HANDLES - count;
            count += deque_last_items(r->snap, queue, handles + count,
                                      room < r->most_handles ? room : r->most_handles);
        }
    }
    snapshot_save_plan(r->snap, &r->queues_plan, 0);
    return count;
}

static void search_queues(readiness_reader *r, stack_reader *reader)
{
    r->searched = r->most_handles;
    addr_map_clear(&r->handles_by_subject);
    r->snap = r->snap != NULL ? r->snap : snapshot_new(&reader->memory);
    if (r->snap == NULL) {
        return;
    }
    uintptr_t handles[MOST_HANDLES];
    size_t count = read_queues(r, reader->asyncio, handles);
    size_t deferrals;
    snapshot_reset(r->snap, true);
    do {
        snapshot_fetch(r->snap);
        deferrals = snapshot_deferrals(r->snap);
        for (size_t i = 0; i < count; i++) {
            handle_subjects found = handle_read(r->snap, reader->asyncio, &r->compiled, handles[i]);
            if (found.self != 0) {
                addr_map_put(&r->handles_by_subject, found.self, (void *)handles[i]);
            }
            if (found.first_argument != 0) {
                addr_map_put(&r->handles_by_subject, found.first_argument, (void *)handles[i]);
            }
        }
    } while (snapshot_deferrals(r->snap) != deferrals);
}

/* A thread that has finished a job, for one, leaves it to the loop to complete the future. */
static uintptr_t handle_for(readiness_reader *r, stack_reader *reader, uintptr_t future)
{
    if (r->may_change && r->searched < r->most_handles) {
        search_queues(r, reader);
    }
    return r->may_change ? (uintptr_t)addr_map_get(&r->handles_by_subject, future) : 0;
}

/* The handle may have run since the search, and a new future may have the address of the old. */
static bool is_about_to_complete(readiness_reader *r, stack_reader *reader, uintptr_t future)
{
    handle_subjects found =
        handle_read(reader->snap, reader->asyncio, &r->compiled, handle_for(r, reader, future));
    return found.self == future || found.first_argument == future;
}

static bool is_overdue(const readiness_reader *r, int64_t deadline_ns)
{
    return deadline_ns <= r->now_ns && r->now_ns - deadline_ns < MOST_OVERDUE_NS;
}

static readiness ready_or(bool is_ready, task_trigger trigger)
{
    return (readiness){is_ready, is_ready ? 0 : trigger};
}

readiness readiness_read(readiness_reader *r, stack_reader *reader, const task_node *task)
{
    const awaited_set *awaited = &task->awaited;
    const task_loop *loop = task_loops_get(r->loops, task->head.loop);
    if (ref_kind(task->ref) == KIND_GREENLET || loop == NULL) {
        return (readiness){0};
    }
    if (ref_kind(task->ref) == KIND_TRIO) {
        return ready_or(trio_task_is_scheduled(&task->head),
                        trigger_of(task->head.address, TRIGGER_TRIO));
    }
    if (awaited->is_over || awaited->kind == AWAITS_TASK) {
        return ready_or(awaited->is_over,
                        awaited->count > 0 ? trigger_of(awaited->tasks[0], TRIGGER_TASK) : 0);
    }
    size_t deferrals = snapshot_deferrals(reader->snap);
    int64_t deadline_ns =
        sleep_deadline_ns(reader->snap, reader->asyncio, &r->compiled, task->chain.innermost);
    if (deadline_ns != 0 || snapshot_deferrals(reader->snap) != deferrals) {
        return ready_or(is_busy(loop->thread) && is_overdue(r, deadline_ns),
                        trigger_of((uint64_t)deadline_ns, TRIGGER_DEADLINE));
    }
    bool is_ready = awaited->future_count > 0 && awaited->future_count <= MAX_AWAITED_FUTURES;
    size_t at = 0;
    while (is_ready && at < awaited->future_count) {
        is_ready = is_about_to_complete(r, reader, awaited->futures[at]);
        at += is_ready;
    }
    return ready_or(is_ready, is_ready ? 0 : trigger_of(awaited->futures[at], TRIGGER_FUTURE));
}

void trigger_want(snapshot *snap, task_trigger trigger)
{
    if ((trigger & TRIGGER_KIND_BITS) != TRIGGER_DEADLINE) {
        snapshot_want(snap, trigger_value(trigger), OBJECT_AHEAD_BYTES);
    }
}

bool trigger_may_have_fired(readiness_reader *r, stack_reader *reader, task_trigger trigger)
{
    unsigned kind = trigger & TRIGGER_KIND_BITS;
    uint64_t value = trigger_value(trigger);
    if (kind == TRIGGER_DEADLINE) {
        return r->may_change && is_overdue(r, (int64_t)value);
    }
    task_head head;
    if (kind == TRIGGER_TRIO) {
        return !trio_task_read(reader->snap, value, &head) || trio_task_is_scheduled(&head);
    }
    return !future_read(reader->snap, reader->asyncio, value, &head) || !head.is_pending ||
           (kind == TRIGGER_FUTURE && handle_for(r, reader, value) != 0);
}

void readiness_free(readiness_reader *r)
{
    addr_map_free(&r->handles_by_subject);
    snapshot_free(r->snap);
    read_plan_free(&r->queues_plan);
}
