#include "sampler/thread_rechecks.h"

#include "os/clock.h"

enum {
    NAME_BATCH = 256,
    SPAN_BATCH = 32,
};

#define NAME_ROUND_NS (600 * NS_PER_MS)
#define NAME_STEP_NS (200 * NS_PER_MS)

static void check_name_batch(thread_table *table, workbench *bench, size_t due)
{
    sampled_thread *batch[NAME_BATCH];
    snapshot_reset(bench->snap, true);
    for (size_t i = 0; i < due; i++) {
        batch[i] = nth_thread(table, table->name_turn++);
        snapshot_want(bench->snap, batch[i]->name_slot.place, sizeof(uintptr_t));
    }
    snapshot_fetch(bench->snap);
    size_t count = 0;
    for (size_t i = 0; i < due; i++) {
        if (batch[i]->has_begun && sampled_thread_may_be_renamed(batch[i], bench)) {
            batch[count++] = batch[i];
        }
    }
    for (; count > 0; snapshot_fetch(bench->snap)) {
        size_t unfinished = 0;
        for (size_t i = 0; i < count; i++) {
            size_t deferrals = snapshot_deferrals(bench->snap);
            sampled_thread *t = batch[i];
            sampled_thread_check_name(t, bench);
            if (snapshot_deferrals(bench->snap) != deferrals) {
                batch[unfinished++] = t;
            } else if (t->must_read) {
                thread_table_read_soon(table, t);
            }
        }
        count = unfinished;
    }
}

void recheck_names(thread_table *table, workbench *bench)
{
    int64_t elapsed_ns = bench->now.ns - table->names_checked_at_ns;
    size_t all = table->by_address.count;
    if (elapsed_ns < (all <= NAME_BATCH / 8 ? NAME_ROUND_NS : NAME_STEP_NS)) {
        return;
    }
    table->names_checked_at_ns = bench->now.ns;
    size_t due = elapsed_ns >= NAME_ROUND_NS ? all : 1 + (all * (size_t)elapsed_ns / NAME_ROUND_NS);
    for (size_t count; due > 0; due -= count) {
        count = due < NAME_BATCH ? due : NAME_BATCH;
        check_name_batch(table, bench, count);
    }
}

void recheck_spans(thread_table *table, workbench *bench)
{
    uint64_t version = spans_version();
    if (version != table->spans_version || table->spans_unchecked > table->by_address.count) {
        table->spans_version = version;
        table->spans_unchecked = table->by_address.count;
    }
    if (table->spans_unchecked == 0) {
        return;
    }
    sampled_thread *batch[SPAN_BATCH];
    size_t count = 0;
    snapshot_reset(bench->snap, true);
    for (size_t i = 0; i < SPAN_BATCH && table->spans_unchecked > 0;
         i++, table->spans_unchecked--) {
        sampled_thread *t = nth_thread(table, table->span_turn++);
        if (t->span != 0 && t->ran_at_ns < bench->previous.ns) {
            span_has_ended(bench->snap, t->span);
            batch[count++] = t;
        }
    }
    snapshot_fetch(bench->snap);
    for (size_t i = 0; i < count; i++) {
        if (span_has_ended(bench->snap, batch[i]->span)) {
            thread_table_read_soon(table, batch[i]);
        }
    }
}
