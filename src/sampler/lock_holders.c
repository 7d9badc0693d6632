#include "sampler/lock_holders.h"

#include "os/sched.h"
#include "profile/window_read.h"

enum {
    INSPECTIONS = 48,
    COLD_THREADS_PER_TICK = 256,
    PAGES_PER_TICK = 32, /* of each set of tasks */
    MAX_HOLDS = 1024,
    WAITERS_ASKED = 8,
};

#define HOLDER_REMEMBERED_NS NS_PER_S

typedef struct {
    lock_holders *holders;
    const sampler_tables *tables;
    contended_lock *locks[MAX_CONTENDED_LOCKS];
    size_t lock_count;
    size_t unfound; /* locks that have no holder yet, or may have more */
    size_t inspections_left;
    bool is_exhaustive;
} search;

static lock_hold *holds_of(const lock_holders *holders)
{
    return BUFFER_ITEMS(holders->holds, lock_hold);
}

static size_t hold_count(const lock_holders *holders)
{
    return BUFFER_COUNT(holders->holds, lock_hold);
}

static bool has_waiter(const sampler_tables *tables, const contended_lock *lock)
{
    bool found = lock->thread_waiters > 0;
    for (size_t i = 0; i < TASK_WAITERS_KEPT && !found; i++) {
        const sampled_task *t = party_task(tables, (party){.task = lock->task_waiters[i]});
        found = t != NULL && !t->has_moved && t->awaited_lock == lock_tag(lock->wait.object);
    }
    return found;
}

static void list_contended(search *s)
{
    wait_table *waits = s->tables->waits;
    uint64_t addresses[MAX_CONTENDED_LOCKS];
    for (size_t i = wait_table_keys(&waits->locks, addresses, MAX_CONTENDED_LOCKS); i > 0; i--) {
        contended_lock *lock = addr_map_get(&waits->locks, addresses[i - 1]);
        if (has_waiter(s->tables, lock)) {
            lock->holder_count = 0;
            s->locks[s->lock_count++] = lock;
        } else {
            wait_table_remove(waits, lock);
        }
    }
    s->unfound = s->lock_count;
}

static bool is_inspected(const sampler_tables *tables, party who)
{
    const sampled_thread *thread = party_thread(tables, who);
    const sampled_task *task = party_task(tables, who);
    return thread != NULL ? thread->waiting.is_inspected
                          : task != NULL && task->is_inspected && !task->has_moved;
}

static void set_inspected(const sampler_tables *tables, party who, bool value)
{
    sampled_thread *thread = party_thread(tables, who);
    sampled_task *task = party_task(tables, who);
    if (thread != NULL) {
        thread->waiting.is_inspected = value;
    } else if (task != NULL) {
        task->is_inspected = value;
    }
}

static void count_holder(search *s, contended_lock *lock)
{
    lock->held_at_ns = s->tables->tick->now.ns;
    s->unfound -= lock->holder_count++ == 0 && lock->wait.kind == WAIT_FOR_LOCK;
}

/* Keeps the holds of those that have not moved, unless they lack a sample that is needed now. */
static void keep_current_holds(search *s)
{
    lock_hold *holds = holds_of(s->holders);
    size_t count = hold_count(s->holders);
    for (size_t i = 0; i < count; i++) {
        if (!holds[i].is_rendered &&
            addr_map_get(&s->tables->waits->locks, holds[i].lock) != NULL) {
            set_inspected(s->tables, holds[i].holder, false);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_inspected(s->tables, holds[i].holder)) {
            contended_lock *lock = addr_map_get(&s->tables->waits->locks, holds[i].lock);
            if (lock != NULL) {
                count_holder(s, lock);
            }
            holds[kept++] = holds[i];
        }
    }
    s->holders->holds.size = kept * sizeof *holds;
}

static void add_hold(search *s, lock_hold *hold, const party_reading *reading)
{
    contended_lock *lock = addr_map_get(&s->tables->waits->locks, hold->lock);
    if (lock != NULL && !hold->is_rendered) {
        sample seen = party_render(s->tables, reading);
        hold->stack = seen.stack;
        hold->labels = seen.labels;
        hold->is_rendered = true;
    }
    /* Half of the room is kept for the locks that matter now. */
    size_t most = lock != NULL ? MAX_HOLDS : MAX_HOLDS / 2;
    if (hold_count(s->holders) >= most || !buffer_append(&s->holders->holds, hold, sizeof *hold)) {
        s->tables->waits->overflows++;
    } else if (lock != NULL) {
        count_holder(s, lock);
    }
}

static void inspect(search *s, party who)
{
    party_reading reading;
    s->inspections_left--;
    if (!party_read(s->tables, who, &reading)) {
        return;
    }
    set_inspected(s->tables, who, true);
    held_locks held = party_held_locks(s->tables, &reading);
    lock_hold hold = {.holder = who, .found_at = s->tables->tick->now.tick};
    for (size_t i = 0; i < held.count; i++) {
        hold.lock = held.locks[i];
        add_hold(s, &hold, &reading);
    }
}

static bool goes_on(const search *s)
{
    return s->unfound > 0 && s->inspections_left > 0;
}

/* Looks at up to `most` of the list, from where the last search of it left off. */
static void search_threads(search *s, const buffer *list, size_t *turn, size_t most,
                           bool only_likely)
{
    size_t count = thread_count(list);
    for (size_t i = 0; i < count && (i < most || s->is_exhaustive) && goes_on(s); i++) {
        const sampled_thread *t = threads_in(list)[(*turn)++ % count];
        const thread_wait *own = &t->waiting;
        if (t->has_begun && own->may_hold_locks && !own->is_inspected &&
            (!only_likely || (own->has_waited && !is_contention(&own->wait)))) {
            inspect(s, party_of_thread(t));
        }
    }
}

static void search_tasks(search *s, task_set set, bool only_likely)
{
    const task_pages *pages = &s->tables->tasks->sets.of[set];
    size_t count = page_count(pages);
    size_t *turn = &s->holders->page_turns[set];
    /* The likely ones cost only a test of two bits to find. */
    size_t most = only_likely ? 8 * PAGES_PER_TICK : PAGES_PER_TICK;
    for (size_t i = 0; i < count && (i < most || s->is_exhaustive) && goes_on(s); i++) {
        const task_page *page = pages_of(pages)[(*turn + i) % count];
        for (size_t k = 0; k < page->count && goes_on(s); k++) {
            const sampled_task *t = &page->tasks[k];
            /* One that has moved and has no new state yet is left to its next visit. */
            if (!t->holds_no_locks && !t->is_inspected && !t->has_moved &&
                (!only_likely || (t->has_waited && t->awaited_lock == 0))) {
                inspect(s, (party){.task = t->ref});
            }
        }
    }
    *turn += !only_likely && count > 0 ? (count < most ? 1 : most) : 0;
}

static sampled_thread *thread_with_ident(const thread_table *threads, uint64_t ident)
{
    for (size_t i = 0; ident != 0 && i < threads->by_address.count; i++) {
        if (nth_thread(threads, i)->has_begun && nth_thread(threads, i)->labels.ident == ident) {
            return nth_thread(threads, i);
        }
    }
    return NULL;
}

/* An RLock knows its thread, however it was acquired. If that thread runs a loop, the holder may be
 * one of its suspended tasks, so the thread is taken only when they have been searched. */
static void ask_rlocks(search *s, bool are_tasks_searched)
{
    snapshot *snap = s->tables->threads->shared.reader->snap;
    for (size_t i = 0; i < s->lock_count; i++) {
        contended_lock *lock = s->locks[i];
        if (!lock->wait.is_for_rlock || lock->holder_count > 0) {
            continue;
        }
        snapshot_reset(snap, false);
        sampled_thread *t =
            thread_with_ident(s->tables->threads, rlock_owner(snap, lock->wait.object));
        if (t != NULL && !t->waiting.is_inspected) {
            s->inspections_left++;
            inspect(s, party_of_thread(t));
        }
        party_reading reading;
        if (t != NULL && lock->holder_count == 0 && (t->loop.address == 0 || are_tasks_searched) &&
            party_read(s->tables, party_of_thread(t), &reading) &&
            reading.wait.object != lock->wait.object) {
            add_hold(s,
                     &(lock_hold){.lock = lock->wait.object,
                                  .holder = party_of_thread(t),
                                  .found_at = s->tables->tick->now.tick},
                     &reading);
        }
    }
}

static void find_holders(search *s)
{
    const thread_table *threads = s->tables->threads;
    size_t inspections = s->is_exhaustive ? SIZE_MAX / 2 : INSPECTIONS;
    s->inspections_left = inspections;
    ask_rlocks(s, false);
    search_threads(s, &threads->hot, &s->holders->hot_turn, SIZE_MAX, true);
    search_threads(s, &threads->hot, &s->holders->hot_turn, SIZE_MAX, false);
    search_threads(s, &threads->cold, &s->holders->cold_turn, COLD_THREADS_PER_TICK, false);
    s->inspections_left = inspections;
    search_tasks(s, SET_SLOW, true);
    search_tasks(s, SET_ACTIVE, true);
    for (task_set set = 0; set < TASK_SETS; set++) {
        search_tasks(s, set, false);
    }
    ask_rlocks(s, true);
}

const lock_hold *lock_holder_of(const lock_holders *holders, uintptr_t lock)
{
    for (size_t i = hold_count(holders); i > 0; i--) {
        if (holds_of(holders)[i - 1].lock == lock) {
            return &holds_of(holders)[i - 1];
        }
    }
    return NULL;
}

/* Two can seem to hold one lock, if the first has moved since its last sample. */
bool lock_hold_counts(const lock_holders *holders, const lock_hold *hold,
                      const contended_lock *lock)
{
    return lock->holder_count == 1 || lock->wait.kind == WAIT_FOR_SEMAPHORE ||
           lock_holder_of(holders, hold->lock) == hold;
}

static void add_sample(const tick_state *tick, stack_id stack, labels_id labels)
{
    window_add(tick->win, GROUP_LOCKS,
               &(sample){.stack = stack,
                         .labels = labels,
                         .values[VALUE_LOCK_HOLD] = tick->now.ns - tick->previous.ns});
}

static stack_id with_leaf(window *win, stack_id stack, text marker)
{
    frame_id frames[MAX_FRAMES_LIMIT + 2] = {window_frame(win, &(frame_info){.name = marker})};
    size_t depth;
    const frame_id *rest = window_stack_at(win, stack, &depth);
    memcpy(frames + 1, rest, depth * sizeof *rest);
    return window_stack(win, frames, depth + 1);
}

/* A thread that has won a lock is still in its acquire() until it has a core and the GIL. One that
 * has had no core yet has not been polled, so the kernel is asked; but not at every tick for a lock
 * whose holder is never known. */
static const sampled_thread *find_winner(const sampler_tables *tables, const contended_lock *lock)
{
    const buffer *hot = &tables->threads->hot;
    bool is_usually_known = tables->tick->now.ns - lock->held_at_ns < HOLDER_REMEMBERED_NS;
    for (int asks_kernel = 0; asks_kernel <= is_usually_known; asks_kernel++) {
        for (size_t i = 0, asked = 0; i < thread_count(hot) && asked < WAITERS_ASKED; i++) {
            const sampled_thread *t = threads_in(hot)[i];
            if (t->waiting.lock != lock || !t->may_repeat) {
                continue;
            }
            asked += (size_t)asks_kernel;
            if (asks_kernel ? sched_state_of(t->labels.tid, &(uintptr_t){0}) == SCHED_RUNNABLE
                            : t->activity.state != STATE_BLOCKED) {
                return t;
            }
        }
    }
    return NULL;
}

static void charge_without_holder(const sampler_tables *tables, const contended_lock *lock)
{
    const tick_state *tick = tables->tick;
    const sampled_thread *winner = lock->thread_waiters > 0 ? find_winner(tables, lock) : NULL;
    if (winner != NULL) {
        add_sample(tick, with_leaf(tick->win, winner->open.current.stack, MARKER_LOCK_HANDOVER),
                   winner->open.current.labels);
        return;
    }
    snapshot *snap = tables->threads->shared.reader->snap;
    snapshot_reset(snap, false);
    bool is_free = lock->wait.is_for_rlock
                       ? rlock_owner(snap, lock->wait.object) == 0
                       : lock->thread_waiters == 0 && task_lock_is_free(snap, lock->wait.object);
    add_sample(tick,
               marker_stack(tick->win, is_free ? MARKER_LOCK_HANDOVER : MARKER_UNKNOWN_HOLDER),
               labels_with_lock(tick->win, LABELS_NONE, lock_name(lock)));
}

static void charge_holders(const search *s)
{
    const tick_state *tick = s->tables->tick;
    for (size_t i = 0; i < hold_count(s->holders); i++) {
        const lock_hold *hold = &holds_of(s->holders)[i];
        const contended_lock *lock = addr_map_get(&s->tables->waits->locks, hold->lock);
        if (lock != NULL && lock_hold_counts(s->holders, hold, lock)) {
            add_sample(tick, hold->stack,
                       labels_with_lock(tick->win, hold->labels, lock_name(lock)));
        }
    }
    for (size_t i = 0; i < s->lock_count; i++) {
        if (s->locks[i]->holder_count == 0) {
            charge_without_holder(s->tables, s->locks[i]);
        }
    }
}

void lock_holders_tick(lock_holders *holders, const sampler_tables *tables, bool is_exhaustive)
{
    if (tables->waits->locks.count == 0) {
        return;
    }
    search s = {.holders = holders, .tables = tables, .is_exhaustive = is_exhaustive};
    list_contended(&s);
    if (s.lock_count > 0) {
        keep_current_holds(&s);
        find_holders(&s);
        charge_holders(&s);
    }
}

void lock_holders_forget_window(lock_holders *holders)
{
    for (size_t i = 0; i < hold_count(holders); i++) {
        holds_of(holders)[i].is_rendered = false;
    }
}

void lock_holders_free(lock_holders *holders)
{
    buffer_free(&holders->holds);
}
