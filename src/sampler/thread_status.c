#include "sampler/thread_status.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/os_sched.h"

/* More than a thread uses to wake up and go back to sleep, as a GIL waiter does every 5 ms. */
static bool did_work(const workbench *bench, int64_t gained_ns)
{
    return gained_ns > (bench->now.ns - bench->previous.ns) / 16;
}

static bool is_on_a_core(int32_t tid, int64_t cpu_before_ns)
{
    int64_t first;
    int64_t second;
    return clock_thread_cpu_ns(tid, &first) && first != cpu_before_ns &&
           clock_thread_cpu_ns(tid, &second) && second != first;
}

/* Runnable, but on no core: either interrupted in its work, maybe by us, or just woken and still
 * inside the call in which it slept. */
static sample_state judge_runnable(const thread_status *status, uint64_t place, bool worked)
{
    bool just_woken =
        place == status->rest_place && (status->rest_state == STATE_BLOCKED || !worked);
    return just_woken ? status->rest_state : STATE_NATIVE;
}

static sample_state judge(thread_status *status, const workbench *bench, const observation *seen,
                          uint64_t place, int64_t cpu_ns, int64_t gained_ns)
{
    gil_wish wish = thread_wants_gil(&seen->thread, &seen->gil);
    if (thread_runs_python(&seen->thread, &seen->gil)) {
        return STATE_RUNNING;
    }
    if (wish == WANTS_GIL_YES) {
        return STATE_GIL_WAIT;
    }
    if (is_on_a_core(seen->thread.tid, cpu_ns)) {
        return STATE_NATIVE;
    }
    bool may_wait_for_gil = wish == WANTS_GIL_MAYBE && seen->gil.locked;
    bool worked = did_work(bench, gained_ns);
    if (!may_wait_for_gil && !worked) {
        return STATE_BLOCKED;
    }
    uintptr_t futex = 0;
    switch (sched_state_of(seen->thread.tid, &futex)) {
    case SCHED_RUNNABLE:
        return judge_runnable(status, place, worked);
    case SCHED_ASLEEP_ON_FUTEX:
        return gil_owns_futex(futex) ? STATE_GIL_WAIT : STATE_BLOCKED;
    case SCHED_ASLEEP:
        return STATE_BLOCKED;
    default:
        status->is_inferred = may_wait_for_gil;
        if (!may_wait_for_gil) {
            return STATE_BLOCKED;
        }
        bool stirred_in_place = status->was_judged && place == status->place && !worked;
        return stirred_in_place ? STATE_GIL_WAIT : STATE_UNKNOWN;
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
    if (status->state == STATE_BLOCKED || status->state == STATE_GIL_WAIT) {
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
