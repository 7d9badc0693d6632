#include "sampler/thread_activity.h"

#include "base/hash.h"
#include "os/clock.h"
#include "os/sched.h"

bool thread_is_on_a_core(int32_t tid, int64_t cpu_before_ns)
{
    int64_t first;
    int64_t second;
    return clock_thread_cpu_ns(tid, &first) && first != cpu_before_ns &&
           clock_thread_cpu_ns(tid, &second) && second != first;
}

/* Whether it is back where it last rested, having used too little CPU to be working there. A GIL
 * waiter only wakes briefly every 5 ms, but a sleeper may have done some work between two sleeps.
 */
static bool is_back_at_rest(const thread_activity *activity, uint64_t place, cpu_reading cpu)
{
    return place == activity->rest_place &&
           cpu.gained_ns < cpu.elapsed_ns / (activity->rest_state == STATE_BLOCKED ? 2 : 16);
}

/* For when the kernel will not tell us. A GIL waiter uses a little CPU without moving. */
static sample_state guess_state(thread_activity *activity, uint64_t place, cpu_reading cpu)
{
    activity->is_guess = true;
    bool is_waiting =
        activity->has_state && place == activity->place && cpu.gained_ns < cpu.elapsed_ns / 16;
    return is_waiting ? STATE_GIL_WAIT : STATE_UNKNOWN;
}

/* A waiter wakes every 5 ms and is looked at again, and with musl each answer takes many reads. */
static bool sleeps_for_gil(thread_activity *activity, const thread_capture *capture, uint64_t place,
                           uintptr_t futex)
{
    uint64_t wait = hash_mix(place, futex);
    if (wait != activity->gil_wait && !thread_sleeps_for_gil(&capture->thread, futex)) {
        return false;
    }
    activity->gil_wait = wait;
    return true;
}

static sample_state find_state(thread_activity *activity, const thread_capture *capture,
                               uint64_t place, cpu_reading cpu)
{
    gil_demand demand = thread_wants_gil(&capture->thread, &capture->gil);
    if (thread_runs_python(&capture->thread, &capture->gil)) {
        return STATE_RUNNING;
    }
    if (demand == WANTS_GIL_YES) {
        return STATE_GIL_WAIT;
    }
    /* Asking the kernel about thousands of threads would slow the start. If this one is waiting
     * for the GIL or for a core, its clock will soon move, and we will ask then. */
    if (!activity->has_state && cpu.gained_ns == 0) {
        return STATE_BLOCKED;
    }
    if (thread_is_on_a_core(capture->thread.tid, cpu.clock_ns)) {
        return STATE_NATIVE;
    }
    bool may_wait_for_gil = demand == WANTS_GIL_MAYBE && capture->gil.locked;
    bool is_at_rest = is_back_at_rest(activity, place, cpu);
    if (is_at_rest && activity->rest_state == STATE_BLOCKED && !may_wait_for_gil) {
        return STATE_BLOCKED;
    }
    uintptr_t futex = 0;
    switch (sched_state_of(capture->thread.tid, &futex)) {
    case SCHED_RUNNABLE:
        /* It has just been woken and is still inside its wait, or was preempted, maybe by us. */
        activity->awaits_core = !is_at_rest;
        return is_at_rest ? activity->rest_state : STATE_NATIVE;
    case SCHED_ASLEEP_ON_FUTEX:
        return sleeps_for_gil(activity, capture, place, futex) ? STATE_GIL_WAIT : STATE_BLOCKED;
    case SCHED_ASLEEP_EXPOSED:
        activity->was_exposed = true;
        return STATE_BLOCKED;
    case SCHED_ASLEEP:
        return STATE_BLOCKED;
    default:
        return may_wait_for_gil ? guess_state(activity, place, cpu) : STATE_BLOCKED;
    }
}

void thread_activity_update(thread_activity *activity, const thread_capture *capture,
                            cpu_reading cpu)
{
    const py_stack *stack = capture->stack;
    const stack_frame *leaf = stack != NULL && stack->depth > 0 ? &stack->frames[0] : NULL;
    uint64_t place = leaf != NULL ? hash_mix(leaf->at.code->address, (uint64_t)leaf->at.unit) : 1;
    if (cpu.gained_ns > 0 || !activity->has_state || place != activity->place) {
        activity->is_guess = activity->awaits_core = false;
        activity->state = find_state(activity, capture, place, cpu);
    }
    activity->has_state = true;
    activity->place = place;
    if (cpu.gained_ns > 0 &&
        (activity->state == STATE_BLOCKED || activity->state == STATE_GIL_WAIT)) {
        activity->rest_place = place;
        activity->rest_state = activity->state;
    }
}

bool thread_activity_expire_guess(thread_activity *activity, int64_t still_ns, const gil_state *gil)
{
    if (!activity->is_guess || still_ns < 2 * gil->switch_interval_ns) {
        return false;
    }
    activity->is_guess = false;
    activity->state = STATE_BLOCKED;
    return true;
}

bool thread_activity_is_on_cpu(const thread_activity *activity, const gil_state *gil,
                               cpu_reading cpu)
{
    /* If we did not take its core, the GIL's holder probably did: a thread that wakes another is
     * often preempted by it. */
    if (activity->awaits_core && gil->enabled && gil->locked) {
        return cpu.gained_ns > cpu.elapsed_ns / 3;
    }
    return activity->state == STATE_RUNNING || activity->state == STATE_NATIVE;
}
