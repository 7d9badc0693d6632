#include "sampler/thread_rechecks.h"

#include "os/clock.h"

enum {
    NAME_BATCH = 256,
    SPAN_BATCH = 32,
};

#define NAME_ROUND_NS (600 * NS_PER_MS)
#define NAME_STEP_NS (200 * NS_PER_MS)

/* Takes the next `due` of the table's first `among` threads, of which the hot come first. */
static void check_name_batch(size_t *turn, thread_table *table, int64_t now_ns, size_t due,
                             size_t among)
{
    snapshot *snap = table->shared.reader->snap;
    sampled_thread *batch[NAME_BATCH];
    snapshot_reset(snap, true);
    for (size_t i = 0; i < due; i++) {
        /* From the end, as a renamed thread gives its slot to the last, which has had its turn. */
        batch[i] = nth_thread(table, among - 1 - ((*turn)++ % among));
        snapshot_want(snap, batch[i]->name_slot.place, sizeof(uintptr_t));
    }
    snapshot_fetch(snap);
    size_t count = 0;
    for (size_t i = 0; i < due; i++) {
        if (batch[i]->has_begun && sampled_thread_may_be_renamed(batch[i], snap, now_ns)) {
            batch[count++] = batch[i];
        }
    }
    for (; count > 0; snapshot_fetch(snap)) {
        size_t unfinished = 0;
        for (size_t i = 0; i < count; i++) {
            size_t deferrals = snapshot_deferrals(snap);
            sampled_thread *t = batch[i];
            sampled_thread_check_name(t, snap, now_ns);
            if (snapshot_deferrals(snap) != deferrals) {
                batch[unfinished++] = t;
            } else if (t->must_read) {
                thread_table_read_soon(table, t);
            }
        }
        count = unfinished;
    }
}

void recheck_names(thread_rechecks *state, thread_table *table, int64_t now_ns)
{
    int64_t elapsed_ns = now_ns - state->names_checked_at_ns;
    bool is_slow = reads_are_slow(&table->shared);
    size_t all = is_slow ? thread_count(&table->hot) : table->by_address.count;
    if (elapsed_ns < (all <= NAME_BATCH / 8 ? NAME_ROUND_NS : NAME_STEP_NS)) {
        return;
    }
    state->names_checked_at_ns = now_ns;
    size_t due = elapsed_ns >= NAME_ROUND_NS ? all : 1 + (all * (size_t)elapsed_ns / NAME_ROUND_NS);
    for (size_t count; due > 0; due -= count) {
        count = due < NAME_BATCH ? due : NAME_BATCH;
        check_name_batch(&state->name_turn, table, now_ns, count, all);
    }
    if (is_slow && table->cold.size > 0) {
        check_name_batch(&state->slow_name_turn, table, now_ns, 1, table->by_address.count);
    }
}

/* It asks for both, so that one fetch brings them. */
static bool has_outlived_its_labels(snapshot *snap, const sampled_thread *t)
{
    bool has_outlived_span = t->span != 0 && span_has_ended(snap, t->span);
    return (t->request != 0 && request_has_ended(snap, t->request)) || has_outlived_span;
}

void recheck_spans(thread_rechecks *state, thread_table *table, int64_t previous_tick_ns)
{
    snapshot *snap = table->shared.reader->snap;
    uint64_t version = spans_version();
    if (version != state->spans_version || state->spans_unchecked > table->by_address.count) {
        state->spans_version = version;
        state->spans_unchecked = table->by_address.count;
    }
    if (state->spans_unchecked == 0) {
        return;
    }
    sampled_thread *batch[SPAN_BATCH];
    size_t count = 0;
    uint64_t failures = snapshot_failures(snap);
    snapshot_reset(snap, true);
    for (size_t i = 0; i < SPAN_BATCH && state->spans_unchecked > 0;
         i++, state->spans_unchecked--) {
        sampled_thread *t = nth_thread(table, state->span_turn++);
        if ((t->span != 0 || t->request != 0) && t->ran_at_ns < previous_tick_ns) {
            has_outlived_its_labels(snap, t);
            batch[count++] = t;
        }
    }
    snapshot_fetch(snap);
    for (size_t i = 0; i < count; i++) {
        if (has_outlived_its_labels(snap, batch[i])) {
            thread_table_read_soon(table, batch[i]);
        }
    }
    if (snapshot_failures(snap) != failures) {
        state->spans_unchecked = table->by_address.count;
    }
}
