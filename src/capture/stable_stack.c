#include "capture/stable_stack.h"

#include "os/clock.h"

enum {
    CONFIRMATIONS = 2,
    TORN_BEFORE_SLEEPING = 8,
    ATTEMPTS_FOR_A_SUBSTITUTE = 8,
    STRICT_ATTEMPTS = 28,
    MAX_ATTEMPTS = 40,
    SPARE_RANGES = 10,
};

bool retry_is_nearly_exhausted(const retry_state *retry)
{
    return retry->attempts > STRICT_ATTEMPTS;
}

void retry_save_plan(const stack_reader *reader, const retry_state *retry)
{
    bool plan_fell_short = retry->attempts > 1 || snapshot_late_reads(reader->snap) > 0;
    snapshot_save_plan(reader->snap, retry->plan, plan_fell_short ? SPARE_RANGES : 0);
}

bool retry_has_failed(const stack_reader *reader, const retry_state *retry)
{
    return retry->lacks_interpreter || snapshot_failures(reader->snap) != retry->failures_before;
}

static bool may_retry(const stack_reader *reader, const retry_state *retry)
{
    return retry->attempts < MAX_ATTEMPTS && !retry->is_gone && !retry_has_failed(reader, retry);
}

/* Has the next attempt copy at once whatever the last one had to fetch separately. */
static void extend_plan(const stack_reader *reader, const retry_state *retry)
{
    if (retry->attempts > 0 && snapshot_late_reads(reader->snap) > 0) {
        snapshot_save_plan(reader->snap, retry->plan, SPARE_RANGES);
    }
}

/* NULL if no part of the stack could be read. */
static const py_stack *read_once(stack_reader *reader, retry_state *retry, read_attempt *attempt)
{
    snapshot *snap = reader->snap;
    py_stack *stack = reader->stack_storage;
    if (retry->torn_in_a_row == TORN_BEFORE_SLEEPING) {
        /* We may have taken the thread's core while it was between two frames. Sleep briefly, as
         * yielding would give away a whole time slice. */
        clock_sleep_ns(20 * NS_PER_US);
        retry->torn_in_a_row = 0;
    }
    retry->attempts++;
    running_jobs_read(retry->id, &attempt->jobs_before);
    snapshot_replay(snap, retry->plan);
    if (!gil_read(snap, &attempt->gil)) {
        retry->lacks_interpreter = true;
        return NULL;
    }
    if (!thread_state_read(snap, retry->address, &attempt->thread) ||
        attempt->thread.id != retry->id) {
        retry->is_gone = true;
        return NULL;
    }
    bool is_read = stack_read(snap, reader->codes, &attempt->thread, stack);
    bool is_whole = is_read && !stack->has_torn_leaf;
    retry->torn_in_a_row = is_whole ? 0 : retry->torn_in_a_row + 1;
    running_jobs_read(retry->id, &attempt->jobs_after);

    /* A freed state can still read as valid, and its thread lives on if C code only made the state
     * for one call. A live state can seem unlisted too, but only while a neighbour comes or goes.
     */
    if ((!is_whole || stack->depth == 0) && !thread_is_listed(snap, &attempt->thread)) {
        retry->is_gone = ++retry->times_unlisted == MAX_ATTEMPTS;
        return NULL;
    }
    return is_read ? stack : NULL;
}

/* The first stack that was read, while retries are compared with it. */
typedef struct {
    const thread_state *thread;
    const stack_frame *frames;
    size_t depth;
    size_t trusted;  /* how many frames, from the root, need no confirmation */
    size_t accepted; /* those, and the ones that every retry has shown too */
    int confirmations;
    bool reaches_root;
    bool has_torn_leaf;
    bool has_moved; /* if not, it was not cut by a race, and much of it may be missing */
} first_read;

static void swap_snapshots(stack_reader *reader)
{
    snapshot *spare = reader->spare_snap;
    reader->spare_snap = reader->snap;
    reader->snap = spare;
}

static bool save_first(stack_reader *reader, const py_stack *stack, const thread_state *thread,
                       first_read *first)
{
    reader->saved_frames.size = 0;
    if (!buffer_append(&reader->saved_frames, stack->frames,
                       stack->depth * sizeof *stack->frames)) {
        return false;
    }
    *first = (first_read){
        .thread = thread,
        .frames = (const stack_frame *)reader->saved_frames.bytes,
        .depth = stack->depth,
        .trusted = stack->depth - stack->unconfirmed,
        .accepted = stack->depth,
        .reaches_root = stack->reaches_root,
        .has_torn_leaf = stack->has_torn_leaf,
    };
    swap_snapshots(reader);
    return true;
}

static const py_stack *restore_first(stack_reader *reader, const first_read *first)
{
    py_stack *stack = reader->stack_storage;
    swap_snapshots(reader);
    stack->depth = first->accepted;
    stack->reaches_root = first->reaches_root;
    memcpy(stack->frames, first->frames + first->depth - first->accepted,
           first->accepted * sizeof *stack->frames);
    return stack;
}

/* How many frames, from the root, the two have in common. *unmoved of them are also at the same
 * instruction. */
static size_t shared_depth(const first_read *first, const py_stack *later, size_t *unmoved)
{
    for (*unmoved = 0; *unmoved < first->depth && *unmoved < later->depth; ++*unmoved) {
        const stack_frame *one = &first->frames[first->depth - 1 - *unmoved];
        const stack_frame *other = &later->frames[later->depth - 1 - *unmoved];
        if (one->address != other->address || one->at.code != other->at.code) {
            break;
        }
        if (one->at.unit != other->at.unit) {
            return *unmoved + 1;
        }
    }
    return *unmoved;
}

/* Unlike the stack, this is read at one instant, and so without bias. */
static bool is_in_generator(const thread_state *thread)
{
    return thread->top_frame < thread->chunk || thread->top_frame >= thread->chunk_limit;
}

/* A generator loses the link to its caller when it yields, so a fast one is nearly always cut off.
 * So is a call that is not in the call history yet. A whole stack with the same callers is then a
 * better estimate than the cut one. */
static bool wants_substitute(const first_read *first)
{
    return first->has_torn_leaf ||
           (is_in_generator(first->thread) && first->accepted < first->depth);
}

/* Confirms what it can of the first stack. Returns whether the later one should replace it. */
static bool compare(first_read *first, const thread_state *thread, const py_stack *later)
{
    size_t unmoved;
    size_t shared = shared_depth(first, later, &unmoved);
    if (first->confirmations++ < CONFIRMATIONS && shared < first->accepted) {
        first->accepted = shared > first->trusted ? shared : first->trusted;
    }
    first->has_moved |= !later->has_torn_leaf;
    /* A leaf that is not at a call had moved on by the copy, so its position may differ. */
    bool has_same_callers =
        unmoved >= first->accepted ||
        (shared == first->accepted &&
         code_instruction_kind(first->frames[first->depth - shared].at) != INSTRUCTION_CALLS);
    return wants_substitute(first) && has_same_callers && !later->has_torn_leaf &&
           !later->is_skewed && later->unconfirmed == 0 &&
           (is_in_generator(thread) || !is_in_generator(first->thread));
}

static bool is_decided(const first_read *first)
{
    return (first->accepted == first->trusted || first->confirmations >= CONFIRMATIONS) &&
           (first->has_moved || !first->has_torn_leaf);
}

static const py_stack *confirm_by_retries(stack_reader *reader, retry_state *retry,
                                          read_attempt *attempt, const py_stack *stack)
{
    first_read first;
    extend_plan(reader, retry);
    if (!save_first(reader, stack, &attempt->thread, &first)) {
        return NULL;
    }
    int substitute_until = retry->attempts + ATTEMPTS_FOR_A_SUBSTITUTE;
    while (
        may_retry(reader, retry) &&
        (!is_decided(&first) || (wants_substitute(&first) && retry->attempts < substitute_until))) {
        read_attempt later;
        stack = read_once(reader, retry, &later);
        if (stack != NULL && compare(&first, &later.thread, stack)) {
            *attempt = later;
            return stack;
        }
        first.has_moved |= !retry->is_gone && !retry->lacks_interpreter &&
                           later.thread.top_frame != attempt->thread.top_frame;
        extend_plan(reader, retry);
    }
    stack = restore_first(reader, &first);
    return is_decided(&first) && first.accepted > 0 ? stack : NULL;
}

const py_stack *stable_stack_read(stack_reader *reader, retry_state *retry, read_attempt *attempt)
{
    while (may_retry(reader, retry)) {
        extend_plan(reader, retry);
        const py_stack *stack = read_once(reader, retry, attempt);
        if (stack == NULL || (stack->is_skewed && !retry_is_nearly_exhausted(retry))) {
            continue;
        }
        if (stack->has_torn_leaf || stack->unconfirmed > 0) {
            stack = confirm_by_retries(reader, retry, attempt, stack);
        }
        if (stack != NULL) {
            return stack;
        }
    }
    return NULL;
}
