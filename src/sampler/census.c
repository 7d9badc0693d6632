#include "sampler/census.h"

#include "base/private_heap.h"
#include "sampler/parties.h"

typedef struct {
    uintptr_t address;
    uint64_t id;
    uint64_t position;
    int64_t stood_ns;
} thread_entry;

typedef struct {
    task_ref ref;
    uint32_t fingerprint;
    uint32_t stood; /* in units of STOOD_UNIT_NS */
} task_entry;

struct census {
    buffer threads;
    buffer tasks;
};

static void add_tasks(buffer *entries, const task_pages *set, const tick_state *tick)
{
    for (size_t i = 0; i < page_count(set); i++) {
        const task_page *page = pages_of(set)[i];
        for (const sampled_task *t = page->tasks; t < page->tasks + page->count; t++) {
            uint32_t stood = t->has_moved ? 0 : stood_clock(sampled_task_stood_ns(t, tick));
            buffer_append(entries, &(task_entry){t->ref, t->fingerprint, stood},
                          sizeof(task_entry));
        }
    }
}

/* One that sleeps in a loop is nearly always seen in one place, but its clock gives it away. That
 * says nothing of one that is running, or that waits for the GIL and so wakes every few ms. */
static int64_t still_since_ns(const sampled_thread *t)
{
    bool has_woken = t->activity.state == STATE_BLOCKED && t->waiting.deadlock == 0 &&
                     t->ran_at_ns > t->waiting.stood_since_ns;
    return has_woken ? t->ran_at_ns : t->waiting.stood_since_ns;
}

census *census_take(const sampler_tables *tables)
{
    census *known = private_calloc(1, sizeof *known);
    const thread_table *threads = tables->threads;
    const task_sets *sets = &tables->tasks->sets;
    if (known == NULL ||
        !buffer_reserve(&known->threads, threads->by_address.count * sizeof(thread_entry)) ||
        !buffer_reserve(&known->tasks, task_sets_count(sets) * sizeof(task_entry))) {
        census_free(known);
        return NULL;
    }
    for (size_t i = 0; i < threads->by_address.count; i++) {
        const sampled_thread *t = nth_thread(threads, i);
        thread_entry entry = {t->address, t->id, t->waiting.position,
                              tables->tick->now.ns - still_since_ns(t)};
        buffer_append(&known->threads, &entry, sizeof entry);
    }
    for (task_set set = 0; set < TASK_SETS; set++) {
        add_tasks(&known->tasks, &sets->of[set], tables->tick);
    }
    return known;
}

void census_free(census *known)
{
    if (known != NULL) {
        buffer_free(&known->threads);
        buffer_free(&known->tasks);
        private_free(known);
    }
}

void census_list_greenlets(const census *known, buffer *refs)
{
    for (size_t i = 0; i < BUFFER_COUNT(known->tasks, task_entry); i++) {
        const task_entry *entry = &BUFFER_ITEMS(known->tasks, task_entry)[i];
        if (ref_kind(entry->ref) == KIND_GREENLET) {
            buffer_append(refs, &entry->ref, sizeof entry->ref);
        }
    }
}

/* The running sampler is late to notice that an idle one has moved, so each is compared. */
void census_apply_ages(const census *known, const sampler_tables *tables)
{
    int64_t now_ns = tables->tick->now.ns;
    for (size_t i = 0; i < BUFFER_COUNT(known->threads, thread_entry); i++) {
        const thread_entry *entry = &BUFFER_ITEMS(known->threads, thread_entry)[i];
        sampled_thread *t =
            party_thread(tables, (party){.thread = entry->address, .thread_id = entry->id});
        if (t != NULL && t->waiting.position == entry->position) {
            t->waiting.stood_since_ns = now_ns - entry->stood_ns;
        }
    }
    for (size_t i = 0; i < BUFFER_COUNT(known->tasks, task_entry); i++) {
        const task_entry *entry = &BUFFER_ITEMS(known->tasks, task_entry)[i];
        sampled_task *t = party_task(tables, (party){.task = entry->ref});
        if (t != NULL && t->fingerprint == entry->fingerprint) {
            t->stood_since = stood_clock(now_ns) - entry->stood;
        }
    }
}
