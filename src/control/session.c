#include "control/session.h"

#include "os/arenas.h"
#include "os/clock.h"
#include "profile/window_merge.h"
#include "sampler/dump.h"

#include <errno.h>

/* A fork waits for these two, so they are short. */
#define CENSUS_WAIT_NS (100 * NS_PER_MS)
#define WINDOW_WAIT_NS (5 * NS_PER_MS)

#define DELIVERY_NS (60 * NS_PER_S)

/* The process is somebody's service, so unlike record() these have a budget. */
static const pace RECORD_PACE = {.rate = 1000, .max_overhead = 0.25};
static const pace WATCH_PACE = {.rate = 100, .max_overhead = 0.05};

/* Memory and exceptions are left out: their hooks can be installed only with the GIL. */
static sampler_config on_request(const sampler_config *own, pace wanted, const census *known)
{
    return (sampler_config){.capture = own->capture,
                            .period_ns = (int64_t)((double)NS_PER_S / wanted.rate),
                            .budget = wanted.max_overhead,
                            .stall_threshold_ns = own->stall_threshold_ns,
                            .locks = own->locks,
                            .is_on_request = true,
                            .known = known};
}

static census *take_census(void)
{
    return recorders_take_census(clock_monotonic_ns() + CENSUS_WAIT_NS);
}

static bool open_reader(safe_reader *reader)
{
    bool is_open = safe_reader_open(reader);
    if (!is_open) {
        safe_reader_close(reader);
    }
    return is_open;
}

int session_make_dump(const sampler_config *own, bool (*is_cancelled)(void *), void *context,
                      buffer *out)
{
    safe_reader reader;
    if (!open_reader(&reader)) {
        return EPERM;
    }
    census *known = take_census();
    sampler_config config = on_request(own, RECORD_PACE, known);
    config.is_thorough = true;
    int error = dump_write(&config, &reader, is_cancelled, context, out);
    census_free(known);
    return error;
}

static int start_recorder(session *s, const sampler_config *own)
{
    safe_reader reader;
    if (!open_reader(&reader)) {
        return EPERM;
    }
    bool is_record = s->kind == REQUEST_RECORD;
    census *known = take_census();
    recorder_config config = {.pace = is_record ? RECORD_PACE : WATCH_PACE};
    config.sampling = on_request(own, config.pace, known);
    config.sampling.cpu_timers = own->cpu_timers;
    config.sampling.has_short_windows = !is_record;
    config.sampling.timeline = is_record && own->timeline;
    config.sampling.is_thorough = is_record;
    int error = recorder_new(&config, &reader, &s->rec);
    census_free(known);
    arenas_share_if_limited(); /* glibc calls malloc() to start a thread */
    return error != 0 ? error : recorder_start(s->rec);
}

static void stop_recorder(session *s)
{
    if (s->rec != NULL) {
        window_free(recorder_stop(s->rec, false));
        recorder_free(s->rec);
        s->rec = NULL;
    }
}

static void drop_window(session *s)
{
    pprof_encoder_free(s->encoder);
    window_free(s->win);
    s->encoder = NULL;
    s->win = NULL;
    s->making = MESSAGE_NONE;
}

static bool set_message(session *s, message_kind kind, text content)
{
    uint8_t header[MESSAGE_HEADER_BYTES];
    message_header(kind, (uint32_t)content.size, header);
    return content.size <= UINT32_MAX &&
           buffer_reserve(&s->message, sizeof header + content.size) &&
           buffer_append(&s->message, header, sizeof header) &&
           buffer_append(&s->message, content.bytes, content.size);
}

void session_conclude(session *s, text content, int error)
{
    if (error != 0 || !set_message(s, MESSAGE_LAST, content)) {
        char code = (char)(error != 0 ? error : ENOMEM);
        set_message(s, MESSAGE_FAILED, (text){&code, 1});
    }
    s->has_last_message = true;
    stop_recorder(s);
}

void session_begin(session *s, const control_request *request, const sampler_config *own)
{
    *s = (session){.kind = request->kind, .token = request->token};
    int error = s->kind != REQUEST_DUMP ? start_recorder(s, own) : 0;
    s->began_at_ns = s->served_at_ns = clock_monotonic_ns();
    s->window_at_ns = s->began_at_ns + NS_PER_S;
    s->ends_at_ns = s->began_at_ns + (request->duration_ms * NS_PER_MS);
    s->expires_at_ns = s->ends_at_ns + DELIVERY_NS;
    if (error != 0) {
        session_conclude(s, (text){0}, error);
    }
}

void session_end(session *s)
{
    stop_recorder(s);
    drop_window(s);
    buffer_free(&s->message);
    *s = (session){0};
}

void session_finish_early(session *s)
{
    s->ends_at_ns = 0;
}

/* A checkpoint is what the client keeps if the process ends. Each costs more than the last, so they
 * come less and less often. */
static void choose_next_window(session *s, int64_t now_ns)
{
    bool is_record = s->kind == REQUEST_RECORD;
    int64_t age_ns = now_ns - s->began_at_ns;
    s->making = now_ns >= s->ends_at_ns ? MESSAGE_LAST
                : is_record             ? MESSAGE_CHECKPOINT
                                        : MESSAGE_WINDOW;
    s->window_at_ns =
        now_ns + (is_record && age_ns > 4 * NS_PER_S ? age_ns / 4 : NS_PER_S - (age_ns % NS_PER_S));
}

static void encode_a_little(session *s)
{
    buffer file = {0};
    int error = window_merge_step(s->win)
                    ? EAGAIN
                    : pprof_encode_step(&s->encoder, s->win, &(pprof_options){0}, &file);
    if (error == EAGAIN) {
        return;
    }
    if (s->making == MESSAGE_LAST) {
        session_conclude(s, buffer_text(&file), error);
    } else if (error == 0) {
        set_message(s, s->making, buffer_text(&file));
    }
    buffer_free(&file);
    drop_window(s);
}

int64_t session_advance(session *s)
{
    int64_t now_ns = clock_monotonic_ns();
    if (s->kind == REQUEST_DUMP || s->has_last_message || s->message.size > 0) {
        return INT64_MAX;
    }
    if (s->making == MESSAGE_NONE) {
        int64_t due_ns = s->window_at_ns < s->ends_at_ns ? s->window_at_ns : s->ends_at_ns;
        if (now_ns < due_ns) {
            return due_ns;
        }
        choose_next_window(s, now_ns);
    }
    if (s->win == NULL) {
        window_kind kind = s->making == MESSAGE_CHECKPOINT ? WINDOW_CHECKPOINT : WINDOW_CLOSED;
        s->win = recorder_take_window(s->rec, kind, now_ns + WINDOW_WAIT_NS);
    }
    if (s->win == NULL) {
        return now_ns + (2 * WINDOW_WAIT_NS);
    }
    if (s->making == MESSAGE_LAST) {
        stop_recorder(s);
    }
    encode_a_little(s);
    return now_ns;
}
