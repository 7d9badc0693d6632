#include "sampler/thread_activity.h"

#include "base/hash.h"
#include "os/clock.h"
#include "os/sched.h"

static bool is_on_a_core(int32_t tid, int64_t cpu_before_ns)
{
    int64_t first;
    int64_t second;
    return clock_thread_cpu_ns(tid, &first) && first != cpu_before_ns &&
           clock_thread_cpu_ns(tid, &second) && second != first;
}

/* Whether it is where it last rested, and has not used the CPU to have been working there. A GIL
 * waiter wakes every 5 ms and goes back to sleep. A sleeper may have worked for a while in between.
 */
static bool is_back_at_rest(const thread_status *status, const workbench *bench, uint64_t place,
                            int64_t gained_ns)
{
    int64_t elapsed_ns = bench->now.ns - bench->previous.ns;
    return place == status->rest_place &&
           gained_ns < elapsed_ns / (status->rest_state == STATE_BLOCKED ? 2 : 16);
}

/* Without the kernel's word, a GIL waiter gives itself away by stirring without moving. */
static sample_state infer(thread_status *status, const workbench *bench, uint64_t place,
                          int64_t gained_ns)
{
    status->is_inferred = true;
    bool stirred = status->was_judged && place == status->place &&
                   gained_ns < (bench->now.ns - bench->previous.ns) / 16;
    return stirred ? STATE_GIL_WAIT : STATE_UNKNOWN;
}

static sample_state judge(thread_status *status, const workbench *bench, const observation *seen,
                          uint64_t place, int64_t cpu_ns, int64_t gained_ns)
{
    gil_demand wish = thread_wants_gil(&seen->thread, &seen->gil);
    if (thread_runs_python(&seen->thread, &seen->gil)) {
        return STATE_RUNNING;
    }
    if (wish == WANTS_GIL_YES) {
        return STATE_GIL_WAIT;
    }
    /* Asking the kernel about each of thousands would make for a slow start. If this one is waiting
     * for the GIL or for a core, its clock will soon move, and we will ask then. */
    if (!status->was_judged && gained_ns == 0) {
        return STATE_BLOCKED;
    }
    if (is_on_a_core(seen->thread.tid, cpu_ns)) {
        return STATE_NATIVE;
    }
    bool may_wait_for_gil = wish == WANTS_GIL_MAYBE && seen->gil.locked;
    bool is_at_rest = is_back_at_rest(status, bench, place, gained_ns);
    if (is_at_rest && status->rest_state == STATE_BLOCKED && !may_wait_for_gil) {
        return STATE_BLOCKED;
    }
    uintptr_t futex = 0;
    switch (sched_state_of(seen->thread.tid, &futex)) {
    case SCHED_RUNNABLE:
        /* On no core: just woken and still inside its wait, or else interrupted, maybe by us. */
        return is_at_rest ? status->rest_state : STATE_NATIVE;
    case SCHED_ASLEEP_ON_FUTEX:
        return gil_owns_futex(futex) ? STATE_GIL_WAIT : STATE_BLOCKED;
    case SCHED_ASLEEP:
        return STATE_BLOCKED;
    default:
        return may_wait_for_gil ? infer(status, bench, place, gained_ns) : STATE_BLOCKED;
    }
}

void thread_status_update(thread_status *status, const workbench *bench, const observation *seen,
                          bool has_stack, int64_t cpu_ns, int64_t gained_ns)
{
    const stack_frame *leaf =
        has_stack && bench->stack->depth > 0 ? &bench->stack->frames[0] : NULL;
    uint64_t place = leaf != NULL ? hash_mix(leaf->at.code->address, (uint64_t)leaf->at.unit) : 1;
    if (gained_ns > 0 || !status->was_judged || place != status->place) {
        status->is_inferred = false;
        status->state = judge(status, bench, seen, place, cpu_ns, gained_ns);
    }
    status->was_judged = true;
    status->place = place;
    if (gained_ns > 0 && (status->state == STATE_BLOCKED || status->state == STATE_GIL_WAIT)) {
        status->rest_place = place;
        status->rest_state = status->state;
    }
}

bool thread_status_ripen(thread_status *status, int64_t still_ns, const gil_state *gil)
{
    if (!status->is_inferred || still_ns < 2 * gil->switch_interval_ns) {
        return false;
    }
    status->is_inferred = false;
    status->state = STATE_BLOCKED;
    return true;
}
