#include "sampler/holder_search.h"

enum {
    INSPECTIONS = 48,
    COLD_THREADS_PER_TICK = 256,
    PAGES_PER_TICK = 32, /* of idle tasks */
    MAX_HOLDS = 1024,
    LATEST_WAITS = 256,
    SAMPLES_PER_RECOUNT = 8,
};

typedef struct {
    lock_holders *holders;
    const sampler_tables *tables;
    contended_lock *const *locks;
    size_t lock_count;
    size_t unfound; /* locks that have no holder yet, or may have more */
    size_t inspections_left;
    bool is_exhaustive;
    task_ref tried[INSPECTIONS]; /* for their latest waits */
    size_t tried_count;
} search;

static bool holds_anything(const lock_holders *holders, party who)
{
    for (size_t i = 0; i < hold_count(holders); i++) {
        if (party_equal(holds_of(holders)[i].holder, who)) {
            return true;
        }
    }
    return false;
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
    s->unfound -= ++lock->holder_count == lock->holders_sought;
}

/* Keeps the holds of those that have not moved, unless they lack a sample that is needed now. */
static void keep_current_holds(search *s)
{
    lock_hold *holds = holds_of(s->holders);
    size_t count = hold_count(s->holders);
    for (size_t i = 0; i < count; i++) {
        if (!holds[i].is_rendered && wait_table_due_lock(s->tables->waits, holds[i].lock) != NULL) {
            set_inspected(s->tables, holds[i].holder, false);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_inspected(s->tables, holds[i].holder)) {
            contended_lock *lock = wait_table_due_lock(s->tables->waits, holds[i].lock);
            if (lock != NULL) {
                count_holder(s, lock);
            }
            holds[kept++] = holds[i];
        }
    }
    s->holders->holds.size = kept * sizeof *holds;
}

/* What inspections have found at a stack: a holder, or else how many that held nothing. */
enum {
    STACK_HOLDS = UINT8_MAX,
    STACK_HOLDS_NOTHING = 3,
};

static uint8_t *finding_at(buffer *findings, stack_id stack)
{
    if (stack >= findings->size) {
        size_t more = stack + 1 - findings->size;
        if (!buffer_reserve(findings, more)) {
            return NULL;
        }
        memset(findings->bytes + findings->size, 0, more);
        findings->size += more;
    }
    return findings->bytes + stack;
}

static void add_hold(search *s, lock_hold *hold, const party_reading *reading)
{
    contended_lock *lock = wait_table_due_lock(s->tables->waits, hold->lock);
    if (lock != NULL && !hold->is_rendered) {
        sample seen = party_render(s->tables, reading);
        hold->stack = seen.stack;
        hold->labels = seen.labels;
        hold->is_rendered = true;
        uint8_t *found = finding_at(&s->holders->stack_findings, seen.stack);
        if (found != NULL) {
            *found = STACK_HOLDS;
        }
    }
    /* Half of the room is kept for the locks that matter now. */
    size_t most = lock != NULL ? MAX_HOLDS : MAX_HOLDS / 2;
    if (hold_count(s->holders) >= most || !buffer_append(&s->holders->holds, hold, sizeof *hold)) {
        s->tables->waits->overflows++;
    } else if (lock != NULL) {
        count_holder(s, lock);
    }
}

/* Returns how many locks it holds, or -1 if it could not be read. */
static int inspect(search *s, party who)
{
    party_reading reading;
    s->inspections_left--;
    if (!party_read(s->tables, who, &reading)) {
        return -1;
    }
    set_inspected(s->tables, who, true);
    held_locks held = party_held_locks(s->tables, &reading);
    lock_hold hold = {.holder = who};
    for (size_t i = 0; i < held.count; i++) {
        hold.lock = held.locks[i];
        add_hold(s, &hold, &reading);
    }
    return (int)held.count;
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

/* Which tasks a search inspects, in the order in which they are tried. */
typedef enum {
    AT_HOLDING_STACKS, /* where another was found to hold a lock */
    PAST_A_WAIT,       /* it has waited for one */
    AT_NEW_STACKS,
    ANYWHERE,
} task_choice;

static bool was_tried(const search *s, task_ref task)
{
    for (size_t i = 0; i < s->tried_count; i++) {
        if (s->tried[i] == task) {
            return true;
        }
    }
    return false;
}

/* The state of one that has moved is out of date: the visit had more than it could read. */
static bool is_chosen(const search *s, const sampled_task *t, task_choice choice)
{
    if (t->has_moved) {
        return !t->is_running && !(s->is_exhaustive && t->holds_no_locks) &&
               choice == (t->has_waited ? PAST_A_WAIT : ANYWHERE) && !was_tried(s, t->ref);
    }
    if (t->holds_no_locks || t->is_inspected) {
        return false;
    }
    const buffer *findings = &s->holders->stack_findings;
    uint8_t found = t->state.stack < findings->size ? findings->bytes[t->state.stack] : 0;
    return choice == (found == STACK_HOLDS                    ? AT_HOLDING_STACKS
                      : found >= STACK_HOLDS_NOTHING          ? ANYWHERE
                      : t->has_waited && t->awaited_lock == 0 ? PAST_A_WAIT
                                                              : AT_NEW_STACKS);
}

static void inspect_task(search *s, const sampled_task *t)
{
    int held = inspect(s, (party){.task = t->ref});
    uint8_t *found = held == 0 && !t->has_moved && t->state.found == FOUND_AWAITING
                         ? finding_at(&s->holders->stack_findings, t->state.stack)
                         : NULL;
    if (found != NULL) {
        *found += *found < STACK_HOLDS_NOTHING;
    }
}

/* A semaphore can always have more holders, so it is no reason to try the unlikely. */
static bool has_lock_with_no_holder(const search *s)
{
    bool found = s->is_exhaustive;
    for (size_t i = 0; i < s->lock_count && !found; i++) {
        found = s->locks[i]->holder_count == 0;
    }
    return found;
}

static void search_tasks(search *s, task_set set, task_choice choice)
{
    const task_pages *pages = &s->tables->tasks->sets.of[set];
    size_t count = page_count(pages);
    size_t *turn = &s->holders->page_turns[set];
    /* Passing over a task costs only a test of its bits. */
    size_t most = set != SET_IDLE ? 8 * PAGES_PER_TICK : PAGES_PER_TICK;
    for (size_t i = 0; i < count && (i < most || s->is_exhaustive) && goes_on(s); i++) {
        const task_page *page = pages_of(pages)[(*turn + i) % count];
        for (size_t k = 0; k < page->count && goes_on(s); k++) {
            if (is_chosen(s, &page->tasks[k], choice)) {
                inspect_task(s, &page->tasks[k]);
            }
        }
    }
    *turn += choice == AT_NEW_STACKS ? (count < most ? 1 : most) : 0;
}

/* A visit to many tasks takes longer than a short section lasts, and leaves some unread. But one
 * that has just got a lock, and is suspended, has just begun another wait. */
static void search_latest_waits(search *s)
{
    task_ref latest[LATEST_WAITS];
    size_t unread;
    size_t count = births_latest_waits(&s->tables->tasks->births, latest, LATEST_WAITS, &unread);
    for (size_t i = 0; i < count && goes_on(s) && s->tried_count < INSPECTIONS; i++) {
        party who = {.task = latest[i]};
        const sampled_task *t = party_task(s->tables, who);
        bool has_moved = i < unread || (t != NULL && t->has_moved);
        if (has_moved && !was_tried(s, who.task) && !holds_anything(s->holders, who)) {
            s->tried[s->tried_count++] = who.task;
            inspect(s, who);
        }
    }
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
            add_hold(s, &(lock_hold){.lock = lock->wait.object, .holder = party_of_thread(t)},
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
    for (task_choice choice = 0; choice <= ANYWHERE; choice++) {
        for (task_set set = 0; set < TASK_SETS; set++) {
            if (choice != ANYWHERE || has_lock_with_no_holder(s)) {
                search_tasks(s, set, choice);
            }
        }
        if (choice == AT_HOLDING_STACKS && !s->is_exhaustive) {
            search_latest_waits(s);
        }
    }
    ask_rlocks(s, true);
}

/* A semaphore does not say how many places it has. Now and then all its holders are counted, and in
 * between the search ends at the most that it has had. That can be too many, as they are read one
 * after another, so it is sometimes lowered and counted several times anew. */
static void begin_search_for(contended_lock *lock, bool is_exhaustive)
{
    size_t turn = lock->samples++ % (SAMPLES_PER_RECOUNT * SAMPLES_PER_RECOUNT);
    lock->places = lock->holder_count > lock->places ? lock->holder_count : lock->places;
    lock->places -= turn == 0 && lock->places > 0;
    bool recounts = turn < SAMPLES_PER_RECOUNT / 2 || turn % SAMPLES_PER_RECOUNT == 0 ||
                    lock->places == 0 || is_exhaustive;
    lock->holders_sought = lock->wait.kind == WAIT_FOR_LOCK ? 1
                           : recounts                       ? SIZE_MAX
                                                            : lock->places;
    lock->holder_count = 0;
}

void holders_search(lock_holders *holders, const sampler_tables *tables, contended_lock *const *due,
                    size_t count, bool is_exhaustive)
{
    for (size_t i = 0; i < count; i++) {
        begin_search_for(due[i], is_exhaustive);
    }
    search s = {.holders = holders,
                .tables = tables,
                .locks = due,
                .lock_count = count,
                .unfound = count,
                .is_exhaustive = is_exhaustive};
    keep_current_holds(&s);
    find_holders(&s);
}
