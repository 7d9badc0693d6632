#include "capture/stable_stack.h"

#include "os/clock.h"

#include <string.h>

enum {
    CONFIRMATIONS = 2,
    TORN_BEFORE_STEPPING_ASIDE = 8,
    LOOKS_FOR_A_STAND_IN = 8,
    STRICT_LOOKS = 28,
    MAX_LOOKS = 40,
    SPARE_RANGES = 10,
};

bool watch_is_long(const watch *watching)
{
    return watching->looks > STRICT_LOOKS;
}

void watch_end(workbench *bench, const watch *watching)
{
    bool was_surprised = watching->looks > 1 || snapshot_late_reads(bench->snap) > 0;
    snapshot_save_plan(bench->snap, watching->plan, was_surprised ? SPARE_RANGES : 0);
}

static bool has_looks_left(const watch *watching)
{
    return watching->looks < MAX_LOOKS && !watching->is_gone;
}

/* The next look copies at once what this one had to ask for late. */
static void learn_plan(workbench *bench, const watch *watching)
{
    if (watching->looks > 0 && snapshot_late_reads(bench->snap) > 0) {
        snapshot_save_plan(bench->snap, watching->plan, SPARE_RANGES);
    }
}

/* False if it shows nothing of the stack. */
static bool take_look(workbench *bench, watch *watching, look *taken)
{
    snapshot *snap = bench->snap;
    if (watching->torn_in_a_row == TORN_BEFORE_STEPPING_ASIDE) {
        clock_sleep_ns(20 *
                       NS_PER_US); /* we may have taken its core while it was between two frames */
        watching->torn_in_a_row = 0;
    }
    watching->looks++;
    running_jobs_read(watching->id, &taken->links_before);
    snapshot_replay(snap, watching->plan);
    if (!thread_list_read(snap, &taken->list) || !gil_read(snap, &taken->gil) ||
        !thread_state_read(snap, watching->address, &taken->thread) ||
        taken->thread.id != watching->id) {
        watching->is_gone = true;
        return false;
    }
    bool is_read = stack_read(snap, bench->codes, &taken->thread, bench->stack);
    bool is_whole = is_read && !bench->stack->is_cut;
    watching->torn_in_a_row = is_whole ? 0 : watching->torn_in_a_row + 1;
    running_jobs_read(watching->id, &taken->links_after);

    /* A freed state can look whole, and its thread lives on if C code only borrowed it for a call.
     * A listed one can look unlisted too, but only while a neighbour comes or goes. */
    if ((!is_whole || bench->stack->depth == 0) && !thread_is_listed(snap, &taken->thread)) {
        watching->is_gone = ++watching->unlisted == MAX_LOOKS;
        return false;
    }
    return is_read;
}

/* The first look, while later ones are held against it. */
typedef struct {
    const look *taken;
    const stack_frame *frames;
    size_t depth;
    size_t sound;    /* frames, from the root, that need no confirming */
    size_t believed; /* those, and the ones that every later look has had too */
    int confirmations;
    bool reaches_root;
    bool is_cut;
    bool has_moved; /* if not, what cut it was no race, and may have hidden much */
} first_look;

static void swap_snapshots(workbench *bench)
{
    snapshot *spare = bench->spare_snap;
    bench->spare_snap = bench->snap;
    bench->snap = spare;
}

static bool set_aside(workbench *bench, const look *taken, first_look *first)
{
    const py_stack *stack = bench->stack;
    bench->spare_frames.size = 0;
    if (!buffer_append(&bench->spare_frames, stack->frames, stack->depth * sizeof *stack->frames)) {
        return false;
    }
    *first = (first_look){
        .taken = taken,
        .frames = (const stack_frame *)bench->spare_frames.bytes,
        .depth = stack->depth,
        .sound = stack->depth - stack->unconfirmed,
        .believed = stack->depth,
        .reaches_root = stack->reaches_root,
        .is_cut = stack->is_cut,
    };
    swap_snapshots(bench);
    return true;
}

static void take_up(workbench *bench, const first_look *first)
{
    py_stack *stack = bench->stack;
    swap_snapshots(bench);
    stack->depth = first->believed;
    stack->reaches_root = first->reaches_root;
    memcpy(stack->frames, first->frames + first->depth - first->believed,
           first->believed * sizeof *stack->frames);
}

/* How many frames, from the root, the two have in common. *calls of them stand where they stood. */
static size_t shared_depth(const first_look *first, const py_stack *later, size_t *calls)
{
    for (*calls = 0; *calls < first->depth && *calls < later->depth; ++*calls) {
        const stack_frame *one = &first->frames[first->depth - 1 - *calls];
        const stack_frame *other = &later->frames[later->depth - 1 - *calls];
        if (one->address != other->address || one->at.code != other->at.code) {
            break;
        }
        if (one->at.unit != other->at.unit) {
            return *calls + 1;
        }
    }
    return *calls;
}

/* Unlike the stack, this is read at one instant, and so without bias. */
static bool is_in_generator(const thread_state *thread)
{
    return thread->top_frame < thread->chunk || thread->top_frame >= thread->chunk_limit;
}

/* A generator that yields forgets its caller, so quick ones are nearly always cut off, as is a call
 * that has yet to be learnt. A whole stack on the same callers is then nearer the truth. */
static bool wants_a_stand_in(const first_look *first)
{
    return first->is_cut ||
           (is_in_generator(&first->taken->thread) && first->believed < first->depth);
}

/* Returns whether the later look can stand in for the first. */
static bool compare(first_look *first, const look *later, const py_stack *stack)
{
    size_t calls;
    size_t shared = shared_depth(first, stack, &calls);
    if (first->confirmations++ < CONFIRMATIONS && shared < first->believed) {
        first->believed = shared > first->sound ? shared : first->sound;
    }
    first->has_moved |= !stack->is_cut;
    /* A leaf that is not calling had moved on by the time it was copied. */
    bool has_same_callers = calls >= first->believed ||
                            (shared == first->believed &&
                             code_step(first->frames[first->depth - shared].at) != STEP_CALLS);
    return wants_a_stand_in(first) && has_same_callers && !stack->is_cut && !stack->is_skewed &&
           stack->unconfirmed == 0 &&
           (is_in_generator(&later->thread) || !is_in_generator(&first->taken->thread));
}

static bool is_settled(const first_look *first)
{
    return (first->believed == first->sound || first->confirmations >= CONFIRMATIONS) &&
           (first->has_moved || !first->is_cut);
}

static bool settle_by_later_looks(workbench *bench, watch *watching, look *taken)
{
    first_look first;
    learn_plan(bench, watching);
    if (!set_aside(bench, taken, &first)) {
        return false;
    }
    int patience = watching->looks + LOOKS_FOR_A_STAND_IN;
    while (has_looks_left(watching) &&
           (!is_settled(&first) || (wants_a_stand_in(&first) && watching->looks < patience))) {
        look later;
        if (take_look(bench, watching, &later) && compare(&first, &later, bench->stack)) {
            *taken = later;
            return true;
        }
        first.has_moved |= !watching->is_gone && later.thread.top_frame != taken->thread.top_frame;
        learn_plan(bench, watching);
    }
    take_up(bench, &first);
    return is_settled(&first) && first.believed > 0;
}

bool look_at_thread(workbench *bench, watch *watching, look *taken)
{
    const py_stack *stack = bench->stack;
    while (has_looks_left(watching)) {
        learn_plan(bench, watching);
        if (!take_look(bench, watching, taken) || (stack->is_skewed && !watch_is_long(watching))) {
            continue;
        }
        if ((!stack->is_cut && stack->unconfirmed == 0) ||
            settle_by_later_looks(bench, watching, taken)) {
            return true;
        }
    }
    return false;
}
