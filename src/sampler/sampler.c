#include "sampler/sampler.h"

#include "base/hash.h"
#include "context/ended_requests.h"
#include "context/queued_jobs.h"
#include "context/running_jobs.h"
#include "interp/self_check.h"
#include "memory/heap_profile.h"
#include "os/clock.h"
#include "os/sched.h"
#include "os/self.h"
#include "sampler/checkpoint.h"
#include "sampler/task_table.h"

#include <stdlib.h>

/* A task five coroutines deep takes about 10. */
enum {
    TASK_WORK_PER_TICK = 100,
    THOROUGH_TASK_WORK_PER_TICK = 1600,
};

struct sampler {
    bool timeline;
    bool is_finalizing;
    thread_table threads;
    task_table tasks;
    heap_account heap;       /* all zeros unless memory is sampled */
    uint64_t earlier_losses; /* of closed windows */
    uint64_t job_losses_at_start;
    uint64_t requests_read;
    uint64_t requests_ended; /* by the last tick, if memory is sampled */
    struct {
        moment at;
        uint64_t unreadable;
        int64_t cpu_ns;
    } window_start;
    workbench bench;
};

static uint64_t job_losses(void)
{
    return running_jobs_overflows() + origins_without_frames() + queued_jobs_overflows();
}

sampler *sampler_new(const sampler_config *config, safe_reader *reader)
{
    sampler *s = calloc(1, sizeof *s);
    if (s == NULL) {
        safe_reader_close(reader);
        return NULL;
    }
    workbench *bench = &s->bench;
    bench->reader = *reader;
    bench->spare_snap = snapshot_new(&bench->reader);
    if (bench->spare_snap == NULL || !workbench_open(bench, config) ||
        (config->memory_interval != 0 && !heap_account_open(&s->heap, config, reader))) {
        sampler_free(s);
        return NULL;
    }
    s->timeline = config->timeline;
    s->job_losses_at_start = job_losses();
    s->requests_read = ended_requests_count();
    bench->task_work_per_tick =
        config->is_thorough ? THOROUGH_TASK_WORK_PER_TICK : TASK_WORK_PER_TICK;
    bench->now.ns = clock_monotonic_ns();
    bench->previous = s->window_start.at = s->tasks.calendar.current_at =
        s->tasks.calendar.census_at = bench->now;
    thread_table_start(&s->threads, bench);
    return s;
}

void sampler_free(sampler *s)
{
    if (s == NULL) {
        return;
    }
    heap_account_free(&s->heap);
    task_table_free(&s->tasks);
    thread_table_free(&s->threads);
    workbench_close(&s->bench);
    free(s);
}

void sampler_abandon(sampler *s)
{
    safe_reader_close(&s->bench.reader); /* an inherited /proc/self/mem is the parent's memory */
    if (s->heap.inbox != NULL) {
        block_inbox_abandon(s->heap.inbox);
    }
}

void sampler_adopt(sampler *s)
{
    safe_reader_adopt(&s->bench.reader);
    safe_reader_recheck(&s->bench.reader);
    sched_wake_promptly(s->bench.reader.safe_calls);
}

/* Returns how many of the ended requests have all their blocks in the window. An endpoint's last
 * name goes only to the requests that are already there. */
static uint64_t take_blocks(sampler *s, bool closing)
{
    uint64_t earlier = s->requests_ended;
    s->requests_ended = ended_requests_count();
    return heap_account_tick(&s->heap, s->bench.render.win, closing) ? s->requests_ended : earlier;
}

static void note_ended_requests(sampler *s, uint64_t until)
{
    window *win = s->bench.render.win;
    ended_request request;
    while (s->requests_read < until &&
           ended_requests_read(&s->requests_read, &request, &s->bench.overflowed)) {
        text endpoint = {request.endpoint, request.endpoint_size};
        window_name_endpoint(win, request.root_span_id, endpoint, true);
        window_count_request(win, endpoint);
    }
}

static void tick(sampler *s, bool closing)
{
    workbench *bench = &s->bench;
    bench->previous = bench->now;
    bench->now = (moment){clock_monotonic_ns(), bench->now.tick + 1};
    bench->tasks_may_have_changed = false;
    safe_reader_recheck(&bench->reader);
    code_cache_trim(bench->codes);
    bench->asyncio = asyncio_layout_get();
    thread_table_tick(&s->threads, bench, closing);
    task_table_tick(&s->tasks, bench, &s->threads, closing);
    note_ended_requests(s, s->heap.inbox != NULL ? take_blocks(s, closing) : UINT64_MAX);
}

bool sampler_tick(sampler *s, int64_t period_ns)
{
    s->bench.period_ns = period_ns;
    /* Reading a dead interpreter is safe, only useless, and the flag is in a page of its own. */
    if (s->is_finalizing || s->bench.now.tick % 16 == 0) {
        s->is_finalizing = interp_is_finalizing();
    }
    if (!s->is_finalizing) {
        tick(s, false);
    }
    return s->bench.reader.method != READ_REFUSED;
}

static uint64_t losses_of(const window *win)
{
    window_losses lost = win != NULL ? window_lost(win) : (window_losses){0};
    return lost.stacks + lost.labels + lost.timestamps;
}

/* The pid, above a token that is drawn once for it. */
static uint64_t process_identity(void)
{
    static _Atomic uint64_t identity;
    uint64_t pid = (uint64_t)process_id();
    uint64_t known = identity;
    if (known >> 32 != pid) {
        uint32_t token = (uint32_t)hash_mix(pid, (uint64_t)clock_unix_ns());
        atomic_compare_exchange_strong(&identity, &known, pid << 32 | token);
    }
    return identity;
}

static void summarise(sampler *s, window *win, int64_t cpu_ns)
{
    const workbench *bench = &s->bench;
    int64_t duration_ns = bench->now.ns - s->window_start.at.ns;
    int64_t ticks = bench->now.tick - s->window_start.at.tick;
    uint64_t process = process_identity();
    window_summary summary = {
        .start_unix_ns = s->window_start.at.ns + bench->render.unix_minus_monotonic_ns,
        .duration_ns = duration_ns,
        .periods[GROUP_TIME] = duration_ns / ticks,
        .ticks = (uint64_t)ticks,
        .unreadable = bench->unreadable - s->window_start.unreadable,
        .sampler_cpu_ns = cpu_ns - s->window_start.cpu_ns,
        .pid = (int32_t)(process >> 32),
        .process_token = (uint32_t)process,
    };
    context_runtime_id(summary.runtime_id);
    if (s->heap.inbox != NULL) {
        heap_account_report(&s->heap, win, &summary);
    }
    window_close(win, &summary);
}

window *sampler_close_window(sampler *s, int64_t cpu_ns, bool last)
{
    workbench *bench = &s->bench;
    window *next = last ? NULL : window_new(s->timeline);
    if (next == NULL && !last) {
        return NULL;
    }
    tick(s, true); /* in a dead interpreter this only finds that every thread has gone */
    thread_table_close_window(&s->threads, bench);

    window *win = bench->render.win;
    summarise(s, win, cpu_ns);
    s->earlier_losses += losses_of(win);
    s->window_start.at = bench->now;
    s->window_start.unreadable = bench->unreadable;
    s->window_start.cpu_ns = cpu_ns;
    if (s->heap.inbox != NULL && next != NULL) {
        heap_account_move(&s->heap, win, next);
    }
    code_cache_sweep(bench->codes);
    renderer_use_window(&bench->render, next);
    return win;
}

window *sampler_checkpoint(sampler *s, int64_t cpu_ns)
{
    workbench *bench = &s->bench;
    window *open = bench->render.win;
    window *copy = bench->now.tick > s->window_start.at.tick ? window_copy(open) : NULL;
    if (copy != NULL) {
        bench->render.win = copy;
        draft_open_samples(&s->threads, &s->tasks, bench);
        bench->render.win = open;
        summarise(s, copy, cpu_ns);
    }
    return copy;
}

sampler_counts sampler_count(const sampler *s)
{
    const workbench *bench = &s->bench;
    const block_inbox *inbox = s->heap.inbox;
    return (sampler_counts){
        .ticks = (uint64_t)bench->now.tick,
        .samples = bench->render.samples,
        .unreadable = bench->unreadable + (inbox != NULL ? block_inbox_unreadable(inbox) : 0),
        .overflowed = bench->overflowed + s->earlier_losses + losses_of(bench->render.win) +
                      (job_losses() - s->job_losses_at_start) +
                      (inbox != NULL ? heap_account_lost(&s->heap) : 0),
    };
}
