#include "export/encode/label_names.h"

#include "profile/keys.h"
#include "profile/trace_id.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    const char *ours;
    const char *theirs[LABEL_FORMATS]; /* NULL omits the label */
} label_name;

/* Every distinct value of a label starts a series in Pyroscope, which allows a tenant 5000. Even
 * thread names are omitted, because a server may start a new thread for each request. */
static const label_name LABEL_NAMES[] = {
    {LABEL_THREAD_ID, {"thread.id", NULL}},
    {LABEL_THREAD_NATIVE_ID, {"python.thread.native_id", NULL}},
    {LABEL_THREAD_NAME, {"thread.name", NULL}},
    {LABEL_THREAD_STATE, {"python.thread.state", "thread_state"}},
    {LABEL_HANDLING_EXCEPTION, {"python.handling_exception", NULL}},
    {LABEL_TASK_ID, {"python.task.id", NULL}},
    {LABEL_TASK_NAME, {"python.task.name", NULL}},
    {LABEL_ORIGIN_TASK_ID, {"python.origin_task.id", NULL}},
    {LABEL_ORIGIN_TASK_NAME, {"python.origin_task.name", NULL}},
    {LABEL_ORIGIN_PROCESS_ID, {"python.origin_process.id", NULL}},
    {LABEL_LOOP_STALL, {"python.loop_stall", NULL}},
    {LABEL_LOOP_WAIT, {"python.loop_wait", NULL}},
    {LABEL_REQUEST_ID, {"python.request.id", NULL}},
    {LABEL_ROOT_SPAN, {"trace.local_root_span_id", NULL}},
    {LABEL_TRACE_TYPE, {"trace.type", NULL}},
    {LABEL_ENDPOINT, {"trace.endpoint", "span_name", "span_name"}},
    {LABEL_LOCK_NAME, {"python.lock.name", NULL, "lock_name"}},
    {LABEL_DEADLOCK, {"python.deadlock", NULL}},
    {LABEL_EXCEPTION_TYPE, {"exception.type", "exception_type"}},
};
#define LABEL_NAME_COUNT (sizeof LABEL_NAMES / sizeof *LABEL_NAMES)

/* Pyroscope gives these keys a special meaning, also when they arrive through OTLP. */
static const char *const RESERVED[] = {"service_name", "service.name", "span_id", "trace_id",
                                       "profile_id"};

static const label_name *built_in(text key)
{
    for (size_t i = 0; i < LABEL_NAME_COUNT; i++) {
        if (text_equal(key, text_of(LABEL_NAMES[i].ours))) {
            return &LABEL_NAMES[i];
        }
    }
    return NULL;
}

static bool is_pyroscopes(label_format format)
{
    return format != LABEL_FORMAT_OTLP;
}

static bool is_taken(const char *key, label_format to)
{
    bool taken = false;
    for (size_t i = 0; i < LABEL_NAME_COUNT; i++) {
        /* A user's label has one name in all of Pyroscope's profiles. */
        for (label_format format = 0; format < LABEL_FORMATS; format++) {
            const char *theirs = LABEL_NAMES[i].theirs[format];
            taken = taken || (is_pyroscopes(format) == is_pyroscopes(to) && theirs != NULL &&
                              strcmp(key, theirs) == 0);
        }
    }
    for (size_t i = 0; i < sizeof RESERVED / sizeof *RESERVED; i++) {
        taken = taken || strcmp(key, RESERVED[i]) == 0;
    }
    return taken;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Translates a user's key. It gets a prefix if it would collide with another, or be refused. */
static text user_key(text key, label_format to, char space[TRANSLATED_KEY_BYTES])
{
    const text prefix = TEXT("label_");
    snprintf(space, TRANSLATED_KEY_BYTES, "%s%.*s", prefix.bytes, (int)key.size, key.bytes);
    char *bare = space + prefix.size;
    bool is_refused = false;
    if (is_pyroscopes(to)) {
        for (char *next = bare; *next != '\0'; next++) {
            if (!is_digit(*next) && !((*next | ' ') >= 'a' && (*next | ' ') <= 'z')) {
                *next = '_';
            }
        }
        is_refused = is_digit(bare[0]) || strncmp(bare, "__", 2) == 0;
    }
    return text_of(is_refused || is_taken(bare, to) ? space : bare);
}

static void add_unless_repeated(translated_labels *out, label added)
{
    for (size_t i = 0; i < out->count; i++) {
        if (text_equal(out->labels[i].key, added.key)) {
            return;
        }
    }
    out->labels[out->count++] = added;
}

static void translate(label each, label_format to, translated_labels *out)
{
    bool is_own_request_id = each.string.size > 0 && text_equal(each.key, TEXT(LABEL_REQUEST_ID));
    const label_name *name = is_own_request_id ? NULL : built_in(each.key);
    bool is_root = text_equal(each.key, TEXT(LABEL_ROOT_SPAN));
    out->root_id = is_root ? (uint64_t)each.number : out->root_id;
    if (text_equal(each.key, TEXT(LABEL_SPAN_ID))) {
        out->span_id = (uint64_t)each.number;
    } else if (text_equal(each.key, TEXT(LABEL_TRACE_ID))) {
        trace_id_unpack(each.string, out->trace_id);
    } else if (name != NULL && name->theirs[to] != NULL) {
        if (is_root) { /* in hex, like other span ids */
            snprintf(out->root_span_id, sizeof out->root_span_id, "%016" PRIx64, out->root_id);
            each.string = text_of(out->root_span_id);
        }
        each.key = text_of(name->theirs[to]);
        add_unless_repeated(out, each);
    } else if (name == NULL && (each.string.size > 0 || !is_pyroscopes(to))) {
        each.key = user_key(each.key, to, out->keys[out->count]);
        add_unless_repeated(out, each);
    }
}

void translate_labels(const window *win, labels_id id, label_format to, translated_labels *out)
{
    stored_label stored[MAX_STORED_LABELS];
    size_t count = window_labels_at(win, id, stored);
    out->count = 0;
    out->span_id = out->root_id = out->trace_id[0] = out->trace_id[1] = 0;
    /* A receiver may have room for only the first few, so the user's own wait until last. */
    size_t waiting = 0;
    for (size_t i = 0; i < count; i++) {
        label each = window_label_info(win, stored[i]);
        if (built_in(each.key) != NULL) {
            translate(each, to, out);
        } else {
            stored[waiting++] = stored[i];
        }
    }
    for (size_t i = 0; i < waiting; i++) {
        translate(window_label_info(win, stored[i]), to, out);
    }
}

bool write_qualified_name(const window *win, const stored_frame *frame, buffer *out)
{
    text module = window_string_at(win, STRINGS_OF_FRAMES, frame->module);
    text name = window_string_at(win, STRINGS_OF_FRAMES, frame->name);
    out->size = 0;
    return buffer_append(out, module.bytes, module.size) &&
           buffer_append(out, ".", module.size > 0) && buffer_append(out, name.bytes, name.size);
}
