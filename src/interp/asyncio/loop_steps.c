#include "interp/cpython.h"

#include "interp/asyncio/loop_steps.h"

#include "base/hash.h"
#include "interp/contexts.h"
#include "interp/objects.h"
#include "os/clock.h"

enum {
    LOOP_WORDS_SEARCHED = 16,
    QUEUE_WORDS_SEARCHED = 48,
    LIBUV_LOOP_BYTES = 768,
    OLDEST_CLOCK_MS = 24 * 3600 * 1000,
};

/* The handle and `end_time` identify a step: a handle runs once per iteration of the loop, and each
 * iteration computes a new end time. */
static loop_step read_asyncio_step(snapshot *snap, const py_stack *stack, size_t above_base)
{
    loop_step step = {.in_step = stack_find_role(stack, ROLE_RUNS_HANDLE) < above_base};
    size_t index = stack_find_role(stack, ROLE_RUNS_ITERATION);
    if (step.in_step && index < above_base) {
        uintptr_t end_time = object_field(snap, stack_known_variable(snap, stack, index, 1),
                                          &PyFloat_Type, offsetof(PyFloatObject, ob_fval));
        uintptr_t handle = stack_known_variable(snap, stack, index, 0);
        step.identity = end_time != 0 ? hash_mix(end_time, handle) : 0;
    }
    return step;
}

/* libuv caches the time, in milliseconds, once per iteration. Its loop struct starts with a pointer
 * back to uvloop's loop object, and the cached time is the word in it that is closest to now. */
static uintptr_t find_iteration_clock(snapshot *snap, uintptr_t loop)
{
    uint64_t now_ms = (uint64_t)(clock_monotonic_ns() / NS_PER_MS) + 1;
    uint64_t least_age_ms = OLDEST_CLOCK_MS;
    uintptr_t clock = 0;
    for (size_t i = LOOP_WORDS_SEARCHED; i > 0; i--) {
        uintptr_t field = snapshot_word(snap, loop, i * WORD_BYTES);
        const uint64_t *words = snapshot_word(snap, field, 0) == loop
                                    ? snapshot_get(snap, field, LIBUV_LOOP_BYTES, 0)
                                    : NULL;
        for (size_t k = 0; words != NULL && k < LIBUV_LOOP_BYTES / WORD_BYTES; k++) {
            if (now_ms - words[k] < least_age_ms && words[k] > now_ms / 2) {
                least_age_ms = now_ms - words[k];
                clock = field + (k * WORD_BYTES);
            }
        }
    }
    return clock;
}

/* uvloop pops each callback from the left of its first deque. The position of that end tells apart
 * calls of the same function in the same context and iteration. */
static uintptr_t find_ready_queue(snapshot *snap, uintptr_t loop)
{
    for (size_t i = 1; i <= QUEUE_WORDS_SEARCHED; i++) {
        uintptr_t field = snapshot_word(snap, loop, i * WORD_BYTES);
        if (type_is_named(snap, object_type(snap, field), "collections.deque")) {
            return field;
        }
    }
    return 0;
}

/* A callback written in C adds no frame to the idle loop's stack, but it does enter a context. The
 * loop itself may run inside contexts, so we take the fewest ever seen below a step as idle. */
static loop_step read_compiled_step(snapshot *snap, const thread_state *thread,
                                    const py_stack *stack, uintptr_t loop, size_t above_base,
                                    compiled_loop_state *state)
{
    if (state->loop != loop) {
        *state = (compiled_loop_state){loop, MAX_CONTEXT_DEPTH, find_iteration_clock(snap, loop),
                                       find_ready_queue(snap, loop), 0};
    }
    uintptr_t entered[MAX_CONTEXT_DEPTH];
    size_t depth = contexts_entered(snap, thread->context, entered);
    size_t under_step = above_base > 0 && depth > 0 ? depth - 1 : depth;
    /* A torn count that is too low would make the idle loop appear stalled from then on. */
    if (under_step < state->idle_contexts && thread_is_in_same_context(snap, thread)) {
        state->idle_contexts = under_step;
    }
    loop_step step = {.in_step = above_base > 0 || depth > state->idle_contexts};
    uint64_t iteration = step.in_step ? snapshot_word(snap, state->iteration_clock, 0) : 0;
    /* The chain is cut short if a nested context is left while we read, but the step goes on. */
    if (depth > state->idle_contexts) {
        state->step_context = entered[depth - 1 - state->idle_contexts];
    }
    if (iteration != 0) {
        uint64_t index = snapshot_word(snap, state->ready_queue, DEQUE_LEFT_INDEX);
        uint64_t queue_front =
            hash_mix(snapshot_word(snap, state->ready_queue, DEQUE_LEFT_BLOCK), index);
        step.identity = hash_mix(hash_mix(iteration, queue_front), state->step_context) ^
                        (above_base > 0 ? stack->frames[above_base - 1].address : 0);
    }
    return step;
}

loop_step loop_step_read(snapshot *snap, const thread_state *thread, const py_stack *stack,
                         uintptr_t loop, size_t base, compiled_loop_state *state)
{
    size_t above_base = stack->depth - base;
    bool is_asyncio =
        base > 0 && code_has_role(stack->frames[above_base].at.code->address, ROLE_RUNS_LOOP);
    loop_step step = is_asyncio ? read_asyncio_step(snap, stack, above_base)
                                : read_compiled_step(snap, thread, stack, loop, above_base, state);
    step.context_switches = thread->context_switches;
    return step;
}
