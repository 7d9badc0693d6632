#include "sampler/sampler.h"

#include "base/log.h"
#include "base/private_heap.h"
#include "base/unique_bits.h"
#include "context/ended_requests.h"
#include "context/running_jobs.h"
#include "events/cpu_events.h"
#include "events/exception_events.h"
#include "interp/greenlet/greenlet_probe.h"
#include "interp/self_check.h"
#include "memory/alloc_hooks.h"
#include "memory/heap_profile.h"
#include "os/clock.h"
#include "os/sched.h"
#include "os/self.h"
#include "profile/window_merge.h"
#include "sampler/checkpoint.h"
#include "sampler/deadlocks.h"
#include "sampler/freeze_watch.h"
#include "sampler/task_table.h"
#include "sampler/thread_rechecks.h"

/* Closing a part visits every thread and task, so it gets at most this share of the time. */
enum {
    TIME_PER_CLOSING = 100,
    TIME_PER_URGENT_CLOSING = 20,
};

/* A request's endpoint is often renamed as it ends, which reaches only parts that are unmerged. */
#define MERGE_DELAY_NS (2 * NS_PER_S)

struct sampler {
    bool timeline;
    bool locks;
    bool is_finalizing;
    tick_state tick;
    freeze_watch freezes;
    int64_t new_freeze_ns; /* of one that has just been found; dates are still from before it */
    thread_table threads;
    thread_rechecks rechecks;
    task_table tasks;
    wait_table waits;
    sampler_tables tables; /* of those */
    lock_holders holders;
    deadlocks deadlocks;
    event_queue *events;          /* NULL unless some kind of event is sampled */
    cpu_events *cpu_events;       /* NULL without CPU timers */
    heap_profile *heap;           /* NULL unless memory is sampled */
    exception_events *exceptions; /* NULL unless they are sampled */
    uint64_t earlier_losses;      /* of closed windows */
    uint64_t job_overflows_at_start;
    requests_cursor requests_read;
    requests_cursor requests_ended; /* when the events were last drained */
    struct {
        moment at;
        int64_t unix_ns;
        uint64_t unreadable;
        int64_t cpu_ns;
    } window_start;
    struct {
        window *whole; /* NULL until a part of this window has been closed */
        int64_t closed_at_ns;
        int64_t closing_took_ns;
    } parts;
    stack_reader reader;
    renderer renderer;
};

static void use_window(sampler *s, window *win)
{
    s->tick.win = win;
    renderer_use_window(&s->renderer, win);
}

/* Once for each window, so that the timestamps of all its parts agree. */
static void read_date(sampler *s)
{
    s->tick.unix_offset_ns = clock_unix_ns() - tick_clock_ns(&s->tick);
    s->window_start.unix_ns = s->window_start.at.ns + s->tick.unix_offset_ns;
}

static bool start_events(sampler *s, const sampler_config *config, const safe_reader *model)
{
    if (config->memory_interval == 0 && !config->cpu_timers && !config->exceptions) {
        return true;
    }
    s->events = event_queue_new(config->capture, model);
    if (s->events == NULL) {
        return false;
    }
    s->cpu_events = config->cpu_timers
                        ? cpu_events_start(s->events, model, config->period_ns, config->budget)
                        : NULL;
    s->heap = config->memory_interval != 0 ? heap_profile_start(config->memory_interval, s->events)
                                           : NULL;
    s->exceptions =
        config->exceptions ? exception_events_start(s->events, config->is_thorough) : NULL;
    return s->heap != NULL || config->memory_interval == 0;
}

static void list_greenlets(sampler *s, const sampler_config *config)
{
    if (!config->is_on_request) {
        greenlets_list(s->reader.snap, &s->tasks.old_greenlets);
    } else if (config->known != NULL) {
        census_list_greenlets(config->known, &s->tasks.old_greenlets);
    } else {
        greenlets_search(s->reader.snap, &s->tasks.old_greenlets);
    }
}

sampler *sampler_new(const sampler_config *config, safe_reader *reader)
{
    sampler *s = private_calloc(1, sizeof *s);
    if (s == NULL) {
        safe_reader_close(reader);
        return NULL;
    }
    s->renderer.config = config->capture;
    use_window(s, window_new(config->timeline));
    if (!stack_reader_open(&s->reader, *reader) || s->tick.win == NULL ||
        !start_events(s, config, reader)) {
        sampler_free(s);
        return NULL;
    }
    s->renderer.codes = s->reader.codes;
    s->timeline = config->timeline;
    s->locks = config->locks;
    s->tick.period_ns = config->period_ns;
    s->job_overflows_at_start = job_overflows;
    s->requests_read = s->requests_ended = ended_requests_end();

    moment start = {.ns = clock_monotonic_ns()};
    s->tick.now = s->tick.previous = s->window_start.at = start;
    read_date(s);
    s->rechecks.names_checked_at_ns = start.ns;
    wait_table *waits = config->locks ? &s->waits : NULL;
    s->tables = (sampler_tables){&s->threads, &s->tasks, &s->waits, &s->tick};
    s->deadlocks.is_quiet = config->is_on_request;
    task_table_start(&s->tasks, &s->tick, &s->reader, &s->renderer, waits, config->is_thorough);
    list_greenlets(s, config);
    s->threads.shared = (threads_shared){.reader = &s->reader,
                                         .renderer = &s->renderer,
                                         .cpu_events = s->cpu_events,
                                         .waits = waits,
                                         .stall_threshold_ns = config->stall_threshold_ns};
    s->threads.shared.accounts.has_short_windows = config->has_short_windows;
    thread_table_start(&s->threads, &s->tick);
    freeze_watch_start(&s->freezes, 0);
    return s;
}

void sampler_free(sampler *s)
{
    if (s == NULL) {
        return;
    }
    task_table_free(&s->tasks);
    thread_table_free(&s->threads);
    deadlocks_free(&s->deadlocks);
    lock_holders_free(&s->holders);
    wait_table_free(&s->waits);
    bool has_no_handler = cpu_events_stop(s->cpu_events);
    bool has_no_hook = exception_events_stop(s->exceptions);
    if (heap_profile_stop(s->heap) && has_no_handler && has_no_hook) {
        event_queue_free(s->events, heap_profile_discard);
    }
    window_free(s->tick.win);
    window_free(s->parts.whole);
    renderer_free(&s->renderer);
    stack_reader_close(&s->reader);
    private_free(s);
}

void sampler_abandon(sampler *s)
{
    safe_reader_abandon(&s->reader.memory);
    if (s->events != NULL) {
        event_queue_abandon(s->events);
    }
}

void sampler_adopt(sampler *s)
{
    safe_reader_adopt(&s->reader.memory);
    safe_reader_recheck(&s->reader.memory);
    sched_wake_promptly(s->reader.memory.safe_calls);
    freeze_watch_start(&s->freezes, s->threads.shared.charged_cpu_ns);
}

static void handle_event(void *context, const event *drained, const window *source)
{
    sampler *s = context;
    if (drained->kind == EVENT_ALLOCATION) {
        heap_profile_add(s->heap, s->tick.win, *drained);
    } else if (drained->kind == EVENT_EXCEPTION) {
        exception_events_add(s->exceptions, s->tick.win, drained);
    } else {
        thread_table_take_event(&s->threads, &s->tick, drained, source);
    }
}

/* Returns up to where the ended requests have all their events in the window. A request's final
 * endpoint name reaches only the samples that are already there. */
static requests_cursor drain_events(sampler *s, bool closing)
{
    requests_cursor earlier = s->requests_ended;
    s->requests_ended = ended_requests_end();
    if (s->heap != NULL) {
        alloc_hooks_watch();
    }
    bool is_empty = event_queue_drain(s->events, s->tick.win, closing, handle_event, s);
    return is_empty ? s->requests_ended : earlier;
}

static void finish_endpoints(window *win, const ended_request *ended, text endpoint)
{
    window_finish_endpoint(win, OWNER_ROOT_SPAN, ended->root_span_id, endpoint);
    window_finish_endpoint(win, OWNER_REQUEST, ended->request.id, endpoint);
}

static void note_ended_requests(sampler *s, requests_cursor until)
{
    /* The whole must know the slowest so far, to keep them whole as it merges its parts. */
    window *counter = s->parts.whole != NULL ? s->parts.whole : s->tick.win;
    int64_t to_unix_ns = s->tick.unix_offset_ns + s->new_freeze_ns - s->tick.frozen_ns;
    ended_request ended;
    while (ended_requests_read(&s->requests_read, until, &ended, &s->tick.overflowed)) {
        text endpoint = {ended.endpoint, ended.endpoint_size};
        timed_request request = ended.request;
        finish_endpoints(s->tick.win, &ended, endpoint);
        if (s->parts.whole != NULL) {
            finish_endpoints(s->parts.whole, &ended, endpoint);
        }
        if (request.duration_ns != NOT_COUNTED) {
            window_count_request(
                counter, endpoint,
                (measured_request){request.id, request.start_ns + to_unix_ns, request.duration_ns});
        }
    }
}

static void take_tick(sampler *s, bool closing)
{
    tick_state *tick = &s->tick;
    tick->previous = tick->now;
    tick->sightings = 0;
    /* The stacks at a freeze are no fair sample, so the tick that ends one stands for no time. */
    int64_t now_ns =
        s->new_freeze_ns > 0 ? tick->previous.ns + 1 : s->freezes.checked_at_ns - tick->frozen_ns;
    tick->now = (moment){now_ns, tick->now.tick + 1};
    safe_reader_recheck(&s->reader.memory);
    code_cache_trim(s->reader.codes);
    lock_reader_trim(&s->waits.reader);
    s->reader.asyncio = learnt_asyncio;

    cpu_events_update(s->cpu_events, &s->reader.memory, tick->now.ns, tick->period_ns);
    requests_cursor requests_ended =
        s->events != NULL ? drain_events(s, closing) : ended_requests_end();
    recheck_names(&s->rechecks, &s->threads, tick->now.ns);
    recheck_spans(&s->rechecks, &s->threads, tick->previous.ns);
    bool tasks_may_have_changed = thread_table_tick(&s->threads, tick, closing);
    task_table_tick(&s->tasks, tick, &s->threads, tasks_may_have_changed, closing);
    lock_holders_tick(&s->holders, &s->tables, false);
    deadlocks_tick(&s->deadlocks, &s->tables, &s->holders);
    note_ended_requests(s, requests_ended);
}

static void check_for_freeze(sampler *s)
{
    int64_t frozen_ns =
        freeze_watch_check(&s->freezes, s->tick.period_ns, s->threads.shared.charged_cpu_ns,
                           s->threads.by_address.count);
    bool was_tick_due = s->reader.memory.method != READ_REFUSED;
    s->new_freeze_ns = was_tick_due ? frozen_ns : 0;
    s->tick.frozen_ns += s->new_freeze_ns;
    if (s->new_freeze_ns > 0) {
        log_message(LOG_DEBUG, NULL, "the process was frozen for %.2f s, which no stack is charged",
                    (double)s->new_freeze_ns / NS_PER_S);
    }
}

/* Takes a tick that leaves all time so far in the open window. */
static void take_closing_tick(sampler *s)
{
    take_tick(s, true); /* in a finalized interpreter this only finds that every thread has gone */
    thread_table_close_window(&s->threads, &s->tick);
}

static void switch_window(sampler *s, window *next)
{
    if (s->heap != NULL && next != NULL) {
        heap_profile_move(s->heap, s->tick.win, next);
    }
    if (next != NULL) {
        task_table_move(&s->tasks, s->tick.win, next);
    }
    lock_holders_forget_window(&s->holders);
    code_cache_sweep(s->reader.codes);
    use_window(s, next);
}

/* If a part ended now, the samples of that step so far could not be labelled as a stall's. */
static bool stall_may_have_begun(const sampler *s)
{
    for (size_t i = 0; i < thread_count(&s->threads.hot); i++) {
        const sampled_thread *t = threads_in(&s->threads.hot)[i];
        if (t->open.held != NULL && t->stall.first_seen_ns < s->tick.now.ns) {
            return true;
        }
    }
    return false;
}

static bool is_part_due(const sampler *s)
{
    window_fullness fullness = window_fullness_of(s->tick.win);
    int64_t age_ns = s->tick.now.ns + s->new_freeze_ns - s->parts.closed_at_ns;
    /* On the timeline, a sample must not reach across a freeze. */
    if (fullness == WINDOW_NEARLY_FULL || (s->new_freeze_ns > 0 && s->timeline)) {
        return age_ns >= TIME_PER_URGENT_CLOSING * s->parts.closing_took_ns;
    }
    return fullness == WINDOW_HALF_FULL && age_ns >= TIME_PER_CLOSING * s->parts.closing_took_ns &&
           !stall_may_have_begun(s);
}

/* Takes a tick, unless there is no memory for another part. */
static bool close_part(sampler *s)
{
    window *part = s->tick.win;
    s->parts.whole = s->parts.whole != NULL ? s->parts.whole : window_new_whole(part);
    window *next = s->parts.whole != NULL ? window_new(s->timeline) : NULL;
    if (next == NULL) {
        return false;
    }
    /* Only our own CPU: a wait for a core must not put off the next part. */
    int64_t cpu_before_ns = clock_own_cpu_ns();
    take_closing_tick(s);
    switch_window(s, next);
    s->parts.closing_took_ns = clock_own_cpu_ns() - cpu_before_ns;
    s->parts.closed_at_ns = s->tick.now.ns;
    window_append(s->parts.whole, part);
    return true;
}

static void merge_a_little(sampler *s)
{
    if (s->parts.whole != NULL && (window_unmerged_parts(s->parts.whole) > 1 ||
                                   s->tick.now.ns - s->parts.closed_at_ns >= MERGE_DELAY_NS)) {
        window_merge_step(s->parts.whole);
    }
}

bool sampler_tick(sampler *s, int64_t period_ns)
{
    s->tick.period_ns = period_ns;
    check_for_freeze(s);
    /* Reading a finalized interpreter is useless but safe, so this need not be checked at every
     * tick. The flag is in a page that a tick does not otherwise touch. */
    if (s->is_finalizing || s->tick.now.tick % 16 == 0) {
        s->is_finalizing = interp_is_finalizing();
    }
    if (!s->is_finalizing && !(is_part_due(s) && close_part(s))) {
        take_tick(s, false);
        merge_a_little(s);
    }
    s->tick.unix_offset_ns += s->new_freeze_ns;
    return s->reader.memory.method != READ_REFUSED;
}

/* The process id in the high half, and in the low half a token that is drawn once for it. */
static uint64_t process_identity(void)
{
    static _Atomic uint64_t identity;
    uint64_t pid = (uint64_t)process_id();
    uint64_t known = identity;
    if (known >> 32 != pid) {
        atomic_compare_exchange_strong(&identity, &known, pid << 32 | (uint32_t)unique_bits());
    }
    return identity;
}

static void summarise(sampler *s, window *win, int64_t cpu_ns)
{
    int64_t sampled_ns = s->tick.now.ns - s->window_start.at.ns;
    int64_t ticks = s->tick.now.tick - s->window_start.at.tick;
    uint64_t process = process_identity();
    window_summary summary = {
        .start_unix_ns = s->window_start.unix_ns,
        .duration_ns = s->tick.now.ns + s->tick.unix_offset_ns - s->window_start.unix_ns,
        .periods[GROUP_TIME] = sampled_ns > ticks ? sampled_ns / ticks : s->tick.period_ns,
        .ticks = (uint64_t)ticks,
        .unreadable = s->tick.unreadable - s->window_start.unreadable,
        .sampler_cpu_ns = cpu_ns - s->window_start.cpu_ns,
        .pid = (int32_t)(process >> 32),
        .process_token = (uint32_t)process,
    };
    context_runtime_id(summary.runtime_id);
    summary.periods[GROUP_LOCKS] = s->locks ? summary.periods[GROUP_TIME] : 0;
    if (s->exceptions != NULL) {
        exception_events_report(s->exceptions, win, &summary);
    }
    if (s->heap != NULL) {
        heap_profile_report(s->heap, win, &summary);
    }
    window_close(win, &summary);
}

/* `whole` is NULL if `last` is the only part. */
static window *with_last_part(window *whole, window *last)
{
    if (whole == NULL) {
        return last;
    }
    window_append(whole, last);
    return whole;
}

window *sampler_close_window(sampler *s, int64_t cpu_ns, bool last)
{
    window *next = last ? NULL : window_new(s->timeline);
    if (next == NULL && !last) {
        return NULL;
    }
    check_for_freeze(s);
    take_closing_tick(s);
    window *win = s->tick.win;
    summarise(s, win, cpu_ns);
    s->window_start.at = s->tick.now;
    s->window_start.unreadable = s->tick.unreadable;
    s->window_start.cpu_ns = cpu_ns;
    if (s->heap != NULL) {
        heap_profile_end_window(s->heap);
    }
    switch_window(s, next);
    read_date(s);

    win = with_last_part(s->parts.whole, win);
    s->parts.whole = NULL;
    s->earlier_losses += window_lost_in_all(win);
    return win;
}

window *sampler_checkpoint(sampler *s, int64_t cpu_ns)
{
    tick_state copy = s->tick;
    thread_table_charge_jobs(&s->threads, &s->tick);
    copy.win = copy.now.tick > s->window_start.at.tick ? window_copy(s->tick.win) : NULL;
    window *whole = copy.win != NULL && s->parts.whole != NULL ? window_copy(s->parts.whole) : NULL;
    if (copy.win == NULL || (whole == NULL && s->parts.whole != NULL)) {
        window_free(copy.win);
        return NULL;
    }
    checkpoint_open_samples(&s->threads, &s->tasks, copy);
    thread_table_settle_cpu(&s->threads, &copy);
    summarise(s, copy.win, cpu_ns);
    return with_last_part(whole, copy.win);
}

census *sampler_take_census(sampler *s)
{
    return census_take(&s->tables);
}

sampler_parts sampler_lend_parts(sampler *s)
{
    return (sampler_parts){&s->tables, &s->holders, &s->deadlocks};
}

sampler_counts sampler_count(const sampler *s)
{
    return (sampler_counts){
        .ticks = (uint64_t)s->tick.now.tick,
        .samples = s->tick.samples,
        .unreadable =
            s->tick.unreadable + (s->events != NULL ? event_queue_unreadable(s->events) : 0),
        .overflowed = s->tick.overflowed + s->waits.overflows + s->earlier_losses +
                      window_lost_in_all(s->tick.win) + window_lost_in_all(s->parts.whole) +
                      (job_overflows - s->job_overflows_at_start) +
                      (s->heap != NULL ? heap_profile_lost(s->heap) : 0) +
                      (s->events != NULL ? event_queue_dropped(s->events) : 0),
        .handlers_ns = cpu_events_handlers_ns(s->cpu_events),
    };
}

int64_t sampler_frozen_ns(const sampler *s)
{
    return s->tick.frozen_ns;
}
