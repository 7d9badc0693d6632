#include "sampler/lock_waiters.h"

#include "os/clock.h"

/* A visit reads only some of many tasks, and may miss a lock's waiters. So a lock that has had one
 * is itself asked, for this long. */
#define ASKED_FOR_NS NS_PER_S

static bool has_task_waiter(const sampler_tables *tables, const contended_lock *lock)
{
    for (size_t i = 0; i < TASK_WAITERS_KEPT; i++) {
        const sampled_task *t = party_task(tables, (party){.task = lock->task_waiters[i]});
        if (t != NULL && !t->has_moved && t->awaited_lock == lock_tag(lock->wait.object)) {
            return true;
        }
    }
    snapshot *snap = tables->threads->shared.reader->snap;
    snapshot_reset(snap, false);
    return task_lock_has_waiters(&tables->waits->reader, snap, lock->wait.object);
}

/* Returns whether it stays in the table. */
static bool weigh(const sampler_tables *tables, contended_lock *lock, bool is_exact)
{
    const tick_state *tick = tables->tick;
    const wait_table *waits = tables->waits;
    lock->weight_ns = lock->thread_waiters > 0 ? tick->now.ns - tick->previous.ns : 0;
    if (lock->thread_waiters > 0 || lock->tasks_seen == 0) {
        return lock->thread_waiters > 0;
    }
    if (!is_exact && !are_tasks_current(tables)) {
        return true;
    }
    if (has_task_waiter(tables, lock)) {
        lock->weight_ns = tick->now.ns - waits->tasks_visited_at_ns;
        lock->awaited_at_ns = tick->now.ns;
        return true;
    }
    lock->awaited_at_ns = lock->awaited_at_ns != 0 ? lock->awaited_at_ns : tick->now.ns;
    return !is_exact && tick->now.ns - lock->awaited_at_ns < ASKED_FOR_NS &&
           waits->locks.count <= MAX_CONTENDED_LOCKS / 2;
}

size_t lock_waiters_tick(const sampler_tables *tables, bool is_exact,
                         contended_lock *due[MAX_CONTENDED_LOCKS])
{
    wait_table *waits = tables->waits;
    if (waits->tasks_visited_at_ns == 0) {
        waits->tasks_visited_at_ns = tables->tick->previous.ns;
    }
    size_t count = 0;
    uint64_t addresses[MAX_CONTENDED_LOCKS];
    for (size_t i = wait_table_keys(&waits->locks, addresses, MAX_CONTENDED_LOCKS); i > 0; i--) {
        contended_lock *lock = addr_map_get(&waits->locks, addresses[i - 1]);
        if (!weigh(tables, lock, is_exact)) {
            wait_table_remove(waits, lock);
        } else if (lock->weight_ns > 0 || is_exact) {
            lock->weight_ns += lock->weight_ns == 0; /* a dump asks twice at one tick */
            due[count++] = lock;
        }
    }
    if (are_tasks_current(tables)) {
        waits->tasks_visited_at_ns = tables->tick->now.ns;
    }
    return count;
}
