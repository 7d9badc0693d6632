#include "sampler/deadlock_text.h"

#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "os/self.h"

#include <stdio.h>

enum {
    SHOWN_NAME_BYTES = 80,
    WHO_BYTES = SHOWN_NAME_BYTES + sizeof "thread \"\" (2147483647)",
    MAX_MESSAGE_BYTES = 600, /* before the last member that is shown */
    MAX_SAID = 64,
};

/* For "%.*s". It does not cut a character in two. */
static int shown_size(text name)
{
    size_t size = name.size < SHOWN_NAME_BYTES ? name.size : SHOWN_NAME_BYTES;
    while (size < name.size && size > 0 && (name.bytes[size] & 0xC0) == 0x80) {
        size--;
    }
    return (int)size;
}

static bool shares_its_name(const thread_table *threads, const sampled_thread *t)
{
    for (size_t i = 0; i < threads->by_address.count; i++) {
        const sampled_thread *other = nth_thread(threads, i);
        if (other != t && text_equal(name_text(&other->labels.name), name_text(&t->labels.name))) {
            return true;
        }
    }
    return false;
}

static void describe(const sampler_tables *tables, const party_reading *reading,
                     char out[WHO_BYTES])
{
    const task_node *task = reading->task;
    const char *kind = task == NULL                           ? "thread"
                       : ref_kind(task->ref) == KIND_GREENLET ? "greenlet"
                                                              : "task";
    text name = name_text(task != NULL ? &task->name : &reading->thread->labels.name);
    int size = snprintf(out, WHO_BYTES, "%s \"%.*s\"", kind, shown_size(name), name.bytes);
    if (task == NULL && shares_its_name(tables->threads, reading->thread)) {
        (void)snprintf(out + size, WHO_BYTES - (size_t)size, " (%d)",
                       (int)reading->thread->labels.tid);
    }
}

bool deadlock_phrase(const wait_graph *graph, size_t index, char out[PHRASE_BYTES])
{
    const graph_party *parties = BUFFER_ITEMS(graph->parties, graph_party);
    const graph_party *waiter = &parties[index];
    party_reading reading;
    char other[WHO_BYTES];
    if (!party_read(graph->tables, parties[waiter->first_needed].who, &reading)) {
        return false;
    }
    describe(graph->tables, &reading, other);
    if (!party_read(graph->tables, waiter->who, &reading) ||
        (waiter->reason != NEEDS_LOOP && reading.wait.object != waiter->object)) {
        return false;
    }
    text lock = waiter->reason == NEEDS_LOCK ? reading.lock_name : TEXT("");
    bool is_own = waiter->first_needed == index;
    switch (waiter->reason) {
    case NEEDS_LOCK:
        return snprintf(out, PHRASE_BYTES, "waits for %.*s, held by %s", (int)lock.size, lock.bytes,
                        is_own ? "itself" : other) > 0;
    case NEEDS_THREAD_TO_END:
        return snprintf(out, PHRASE_BYTES, "waits for %s to end", other) > 0;
    case NEEDS_RUNNING_JOB:
        return snprintf(out, PHRASE_BYTES, "waits for the job that %s is running", other) > 0;
    case NEEDS_FREE_WORKER:
        return snprintf(out, PHRASE_BYTES,
                        "waits for a queued job, and no worker of its pool is free") > 0;
    case NEEDS_TASK:
        return snprintf(out, PHRASE_BYTES, "awaits %s", other) > 0;
    default:
        return snprintf(out, PHRASE_BYTES, "needs its event loop, which %s blocks", other) > 0;
    }
}

/* The innermost frame that is not the waiting library's own. */
static frame_cursor waiting_frame(frame_cursor frames)
{
    for (frame_cursor outer = frames; outer.address != 0; frame_cursor_advance(&outer)) {
        if (waiting_function_of(outer.at.code) == FUNCTION_OTHER) {
            return outer;
        }
    }
    return frames;
}

/* Returns a hash of the place. */
static uint64_t append_place(buffer *message, frame_cursor frames)
{
    if (frames.address == 0) {
        return 0;
    }
    const code_info *code = frames.at.code;
    text file = code->file;
    for (text rest = file; rest.size > 0;) {
        file = text_take_until(&rest, '/');
    }
    int line = code_source_position(frames.at).line;
    buffer_printf(message, " in %.*s (%.*s:%d)", shown_size(code->name), code->name.bytes,
                  shown_size(file), file.bytes, line);
    return hash_mix(hash_bytes(code->file.bytes, code->file.size), (uint64_t)line);
}

/* A service that deadlocks in each request of a kind must not fill its log. */
static bool is_first_time(uint64_t places)
{
    static _Atomic uint64_t said[MAX_SAID];
    uint64_t key = hash_mix(places, (uint64_t)process_id()) | 1;
    for (size_t i = 0; i < MAX_SAID; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&said[i], &found, key) || found == key) {
            return found == 0;
        }
    }
    return false;
}

void deadlock_say_once(const sampler_tables *tables, const deadlock_member *members, size_t count)
{
    buffer message = {0};
    uint64_t places = 0;
    size_t shown = 0;
    for (size_t i = 0; i < count; i++) {
        party_reading reading;
        char who[WHO_BYTES];
        size_t size = message.size;
        if (party_read(tables, members[i].who, &reading)) {
            describe(tables, &reading, who);
            buffer_printf(&message, "%s%s", size > 0 ? "; " : "", who);
            places += append_place(&message, waiting_frame(reading.frames));
            buffer_printf(&message, " %s", members[i].phrase);
            shown += size < MAX_MESSAGE_BYTES;
            message.size = size < MAX_MESSAGE_BYTES ? message.size : size;
        }
    }
    if (shown < count) {
        buffer_printf(&message, "; and %zu more", count - shown);
    }
    if (shown > 0 && is_first_time(places)) {
        log_message(LOG_WARNING, NULL, "deadlock in process %d: %.*s", (int)process_id(),
                    (int)message.size, (const char *)message.bytes);
    }
    buffer_free(&message);
}
