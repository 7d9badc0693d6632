#include "sampler/dump.h"

#include "base/private_heap.h"
#include "sampler/dump_rows.h"

#include <errno.h>

enum {
    ATTEMPTS = 3,
    TICKS_TO_LIST = 8, /* a list of tasks that changes as it is read is read again */
    MOST_RETRIED_IN_ALL = 4096,
};

/* A thread that waits for the GIL looks asleep until it has woken once, which it does every 5 ms.
 */
#define FIRST_PAUSE_NS (12 * NS_PER_MS)

typedef struct {
    sampler *s;
    bool (*is_cancelled)(void *);
    void *context;
    size_t retried;
} dump_job;

static dumped_text keep_text(dump *d, text string)
{
    dumped_text kept = {d->strings.size, string.size};
    d->lacks_memory |= string.size > 0 && !buffer_append(&d->strings, string.bytes, string.size);
    return kept;
}

static int32_t keep_request(dump *d, const request_context *request)
{
    uint32_t index;
    if (request->request == 0) {
        return -1;
    }
    if (!id_memo_get(&d->request_indexes, request->request_id, &index)) {
        text endpoint = request->span != 0 && request->endpoint.size > 0
                            ? name_text(&request->endpoint)
                            : endpoint_name(request->request_endpoint);
        dumped_request kept = {
            request->request_id,
            keep_text(d, d->renderer.config.omits_endpoints ? TEXT("") : endpoint),
            clock_monotonic_ns() - request->request_start_ns};
        index = id_memo_put(&d->request_indexes, request->request_id,
                            (uint32_t)BUFFER_COUNT(d->requests, dumped_request));
        d->lacks_memory |= !buffer_append(&d->requests, &kept, sizeof kept);
    }
    return (int32_t)index;
}

static void add_thread(dump *d, const sampled_thread *t)
{
    dumped_row row = {.who = party_of_thread(t),
                      .tid = t->labels.tid,
                      .request = -1,
                      .has_stack = true,
                      .name = keep_text(d, name_text(&t->labels.name))};
    party_reading reading;
    bool is_read = false;
    for (int i = 0; i < ATTEMPTS && !is_read; i++) {
        is_read = party_read(&d->tables, row.who, &reading);
    }
    if (is_read) {
        const thread_capture *capture = &reading.capture;
        row.stack = render_thread(&d->renderer, capture, NULL);
        row.task_id = capture->task != NULL ? capture->task->head.address : 0;
        row.request = keep_request(d, &capture->request);
        row.lock = is_contention(&reading.wait) ? reading.wait.object : 0;
    } else if (clock_thread_cpu_ns(t->labels.tid, &(int64_t){0})) {
        row.stack = marker_stack(d->renderer.win, MARKER_UNREADABLE);
        d->unread++;
    } else {
        return;
    }
    d->lacks_memory |= !buffer_append(&d->threads, &row, sizeof row);
}

/* As in a dumped_row. It is unknown while any of its reads are deferred. */
static uintptr_t lock_held_by(const dump *d, const task_node *task)
{
    frame_cursor frames = frames_of_task(task->chain.innermost);
    if (task->status != TASK_SUSPENDED || !may_hold_locks(frames)) {
        return 0;
    }
    stack_reader *reader = d->tables.tasks->visitor.reader.reader;
    size_t deferrals = snapshot_deferrals(reader->snap);
    held_locks held = held_locks_read(&d->tables.waits->reader, reader->snap, reader->codes, frames,
                                      &(blocking_wait){0});
    bool is_known = snapshot_deferrals(reader->snap) == deferrals &&
                    !snapshot_is_full(reader->snap) && held.count <= 1;
    return is_known ? held.locks[0] : HELD_UNKNOWN;
}

static void fetch_held_locks(const dump *d, const task_node *const *nodes, size_t count)
{
    snapshot *snap = d->tables.tasks->visitor.reader.reader->snap;
    size_t deferrals;
    do {
        snapshot_fetch(snap);
        deferrals = snapshot_deferrals(snap);
        for (size_t i = 0; i < count; i++) {
            lock_held_by(d, nodes[i]);
        }
    } while (snapshot_deferrals(snap) != deferrals);
}

/* The search for holders reads one task at a time, which takes seconds for 100,000. */
static void rule_out_holders(const dump *d)
{
    for (size_t i = 0; i < BUFFER_COUNT(d->tasks, dumped_row); i++) {
        const dumped_row *row = &BUFFER_ITEMS(d->tasks, dumped_row)[i];
        sampled_task *t = row->has_stack ? party_task(&d->tables, row->who) : NULL;
        if (t != NULL && row->held != HELD_UNKNOWN &&
            (row->held == 0 || addr_map_get(&d->tables.waits->locks, row->held) == NULL)) {
            t->holds_no_locks = true;
        }
    }
}

/* False if it must be read again. */
static bool add_task(dump *d, const task_node *task)
{
    task_reader *tasks = &d->tables.tasks->visitor.reader;
    const task_loop *loop = task_loops_get(&tasks->loops, task->head.loop);
    bool is_running_greenlet = task->status == TASK_NOT_WAITING && loop != NULL &&
                               loop->thread->loop.running_task == task->ref;
    if (task->status != TASK_SUSPENDED && task->status != TASK_EXECUTING && !is_running_greenlet) {
        return task->status != TASK_TORN;
    }
    if (ref_kind(task->ref) == KIND_GREENLET && loop == NULL) {
        return true; /* no hub schedules it, so its frames are part of another's stack */
    }
    dumped_row row = {.who = {.task = task->ref},
                      .runner = loop != NULL ? party_of_thread(loop->thread) : (party){0},
                      .task_id = task->head.address,
                      .parent_id = task->parent != NULL ? task->parent->head.address : 0,
                      .tid = loop != NULL ? loop->thread->labels.tid : 0,
                      .name = keep_text(d, name_text(&task->name)),
                      .request = -1};
    sampled_task *sampled = party_task(&d->tables, row.who);
    if (task->status == TASK_SUSPENDED && sampled != NULL) {
        request_context request;
        task_reading reading = {0};
        size_t deferrals = snapshot_deferrals(tasks->reader->snap);
        request_context_read(tasks->reader->snap, task->head.context, &request);
        request.request =
            snapshot_deferrals(tasks->reader->snap) == deferrals ? request.request : 0;
        task_read_wait(tasks, task, &reading);
        sampled_task_note_wait(sampled, &reading);
        row.has_stack = true;
        row.stack = render_task_alone(&d->renderer, task);
        row.request = keep_request(d, &request);
        row.lock = reading.awaited_lock;
        row.held = lock_held_by(d, task);
    }
    d->lacks_memory |= !buffer_append(&d->tasks, &row, sizeof row);
    return true;
}

static void add_batch(dump *d, dump_job *job, const task_ref *refs, size_t count)
{
    task_reader *tasks = &d->tables.tasks->visitor.reader;
    const task_node *nodes[TASKS_PER_BATCH] = {0};
    task_ref torn[TASKS_PER_BATCH];
    size_t torn_count = 0;
    code_cache_trim(tasks->reader->codes);
    task_batch_read_with_parents(tasks, refs, count, nodes);
    fetch_held_locks(d, nodes, count);
    for (size_t i = 0; i < count; i++) {
        if (!add_task(d, nodes[i])) {
            torn[torn_count++] = refs[i];
        }
    }
    for (size_t i = 0; i < torn_count; i++) {
        d->unread += job->retried++ >= MOST_RETRIED_IN_ALL ||
                     !add_task(d, task_read_with_parents(tasks, torn[i]));
    }
}

static bool add_tasks(dump *d, dump_job *job)
{
    task_ref refs[TASKS_PER_BATCH];
    size_t count = 0;
    for (task_set set = 0; set < TASK_SETS; set++) {
        const task_pages *pages = &d->tables.tasks->sets.of[set];
        for (size_t i = 0; i < page_count(pages); i++) {
            const task_page *page = pages_of(pages)[i];
            for (size_t k = 0; k < page->count; k++) {
                refs[count++] = page->tasks[k].ref;
                if (count == TASKS_PER_BATCH) {
                    add_batch(d, job, refs, count);
                    count = 0;
                }
            }
            if (i % 32 == 0 && job->is_cancelled(job->context)) {
                return false;
            }
        }
    }
    add_batch(d, job, refs, count);
    return true;
}

/* False if it was cancelled. */
static bool tick_after(const dump_job *job, int64_t pause_ns)
{
    clock_sleep_ns(pause_ns);
    sampler_tick(job->s, FIRST_PAUSE_NS);
    return !job->is_cancelled(job->context);
}

static bool find_everyone(const dump *d, const dump_job *job)
{
    bool goes_on = tick_after(job, 0) && tick_after(job, FIRST_PAUSE_NS);
    task_table *tasks = d->tables.tasks;
    for (int i = 0; goes_on && i < TICKS_TO_LIST && !task_table_has_listed(tasks); i++) {
        task_pace_close_window(&tasks->pace); /* which forgives the cost of the last list */
        goes_on = tick_after(job, 0);
    }
    return goes_on;
}

static bool find_deadlocks(dump *d, const dump_job *job)
{
    int64_t until_ns = clock_monotonic_ns() + DEADLOCK_AFTER_NS + (2 * STOOD_UNIT_NS);
    if (d->tables.waits->locks.count > 0) {
        rule_out_holders(d);
    }
    for (;;) {
        lock_holders_tick(d->holders, &d->tables, true);
        if (!deadlocks_search_now(d->deadlocks, &d->tables, d->holders) ||
            clock_monotonic_ns() > until_ns) {
            return true;
        }
        if (!tick_after(job, FIRST_PAUSE_NS)) {
            return false;
        }
    }
}

static int fill(dump *d, dump_job *job, const census *known, buffer *out)
{
    if (!find_everyone(d, job)) {
        return ECANCELED;
    }
    if (known != NULL) {
        census_apply_ages(known, &d->tables);
    }
    if (!add_tasks(d, job) || !find_deadlocks(d, job)) {
        return ECANCELED;
    }
    const thread_table *threads = d->tables.threads;
    for (size_t i = 0; i < threads->by_address.count; i++) {
        if (i % 256 == 0 && job->is_cancelled(job->context)) {
            return ECANCELED;
        }
        if (nth_thread(threads, i)->has_begun) {
            add_thread(d, nth_thread(threads, i));
        }
    }
    d->unread += d->tables.tasks->full_since.ns != 0;
    buffer json = {0};
    if (d->lacks_memory || !dump_as_json(d, &json)) {
        buffer_free(&json);
        return ENOMEM;
    }
    *out = json;
    return 0;
}

int dump_write(const sampler_config *config, safe_reader *reader, bool (*is_cancelled)(void *),
               void *context, buffer *out)
{
    sampler_config own = {.capture = config->capture,
                          .period_ns = FIRST_PAUSE_NS,
                          .locks = true,
                          .stall_threshold_ns = INT64_MAX,
                          .is_on_request = true,
                          .known = config->known};
    own.capture.task_markers = false;
    dump_job job = {
        .s = sampler_new(&own, reader), .is_cancelled = is_cancelled, .context = context};
    dump *d = private_calloc(1, sizeof *d);
    window *win = window_new(false);
    int error = ENOMEM;
    if (job.s != NULL && d != NULL && win != NULL) {
        sampler_adopt(job.s);
        sampler_parts parts = sampler_lend_parts(job.s);
        d->tables = *parts.tables;
        d->holders = parts.holders;
        d->deadlocks = parts.deadlocks;
        d->has_ages = config->known != NULL;
        d->renderer.config = own.capture;
        d->renderer.codes = d->tables.threads->shared.reader->codes;
        renderer_use_window(&d->renderer, win);
        error = fill(d, &job, config->known, out);
    }
    if (d != NULL) {
        renderer_free(&d->renderer);
        buffer_free(&d->threads);
        buffer_free(&d->tasks);
        buffer_free(&d->requests);
        buffer_free(&d->strings);
        addr_map_free(&d->request_indexes);
    }
    private_free(d);
    window_free(win);
    sampler_free(job.s);
    return error;
}
