#include "sampler/thread_rest.h"

/* Without a limit, a rare find among thousands of threads would outweigh a whole profile. */
enum {
    MOST_TICKS_ESTIMATED = 64
};

/* The new wire is read again too, as the thread may have gone back to the old one by now. */
static bool are_both_intact(safe_reader *memory, tripwire before, tripwire now)
{
    if (before.address == now.address) {
        return before.value == now.value;
    }
    uintptr_t values[2];
    return safe_read_words(memory, (uintptr_t[]){before.address, now.address}, 2, values) == 2 &&
           values[0] == before.value && values[1] == now.value;
}

void thread_rest_note_read(thread_rest *rest, safe_reader *memory, const thread_capture *capture)
{
    tripwire wire = tripwire_of(&capture->thread, capture->stack);
    rest->is_untripped = rest->one_in > 0 && are_both_intact(memory, rest->wire, wire);
    rest->one_in = rest->is_untripped ? rest->one_in : rest->one_in_if_tripped;
    rest->wire = wire;
}

static moment estimate_move(int64_t one_in, const open_sample *open, const tick_state *tick)
{
    int64_t ticks = one_in <= MOST_TICKS_ESTIMATED ? one_in - 1 : MOST_TICKS_ESTIMATED;
    int64_t rested = tick->previous.tick - open->charged_until.tick;
    if (ticks <= 0) {
        return tick->previous;
    }
    if (ticks >= rested) {
        return open->charged_until;
    }
    /* Not the length of this tick, which may have come late. */
    int64_t each_ns = (tick->previous.ns - open->charged_until.ns) / rested;
    return (moment){tick->previous.ns - (ticks * each_ns), tick->previous.tick - ticks};
}

void thread_rest_add_estimate(const thread_rest *rest, open_sample *open, tick_state *tick,
                              const sample *seen)
{
    if (rest->one_in <= 1 ||
        (seen->stack == open->current.stack && seen->labels == open->current.labels)) {
        return;
    }
    open_sample_charge(open, tick, estimate_move(rest->one_in, open, tick));
    open_sample estimate = {
        .current = {.stack = seen->stack,
                    .labels = seen->labels | LABELS_WITHOUT_TASK | LABELS_WITHOUT_SPAN},
        .charged_until = open->charged_until,
    };
    open_sample_charge(&estimate, tick, tick->previous);
    estimate.current.end_unix_ns = 0;
    open_sample_flush(&estimate, tick->win);
    open->charged_until = estimate.charged_until;
}

moment thread_rest_estimate_end(const thread_rest *rest, const open_sample *open,
                                const tick_state *tick)
{
    return estimate_move(rest->one_in, open, tick);
}
