#include "binding/job_message.h"

#include "base/private_heap.h"
#include "context/endpoints.h"
#include "context/frame_text.h"
#include "context/worker_root.h"
#include "interp/stack/current_stack.h"
#include "os/self.h"
#include "profile/keys.h"

#include <inttypes.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a broker's message changes machines");

enum {
    FORMAT = 1
};

enum {
    PART_LABELS,
    PART_TASK_NAME,
    PART_SPAN_TYPE,
    PART_SPAN_ENDPOINT,
    PART_REQUEST_ENDPOINT,
    PART_FRAMES,
    PARTS
};

static const size_t MOST_BYTES[][PARTS] = {
    [FOR_POOL] = {(size_t)MAX_USER_LABELS * (LABEL_KEY_BYTES + LABEL_VALUE_BYTES + 2), NAME_BYTES,
                  ENDPOINT_BYTES, ENDPOINT_BYTES, ENDPOINT_BYTES, MAX_FRAME_TEXT_BYTES},
    [FOR_BROKER] = {[PART_LABELS] = BROKER_LABELS_BYTES},
};

/* The parts follow. It has no padding, and 0 stands for none. */
typedef struct {
    uint32_t format;
    int32_t process;
    uint64_t task;
    uint64_t trace_id[2];
    uint64_t span_id;
    uint64_t root_span_id;
    uint64_t request_id;
    uint32_t omitted_frames;
    uint16_t sizes[PARTS];
} message_head;

/* An outer origin holds no reference to its code, so all code is read as a sampler reads it. */
typedef struct {
    safe_reader memory;
    snapshot *snap;
    code_cache *codes;
    frame_position positions[MAX_JOINED_FRAMES];
    frame_writer frames;
    char labels[BROKER_LABELS_BYTES];
} message_writer;

static safe_reader model;
static _Atomic bool has_model;
static _Atomic(message_writer *) spare; /* a thread takes it out while it writes */

bool job_messages_prepare(void)
{
    static _Atomic bool is_claimed;
    safe_reader reader;
    if (has_model || !open_checked_reader(&reader)) {
        return has_model;
    }
    if (!atomic_exchange(&is_claimed, true)) {
        model = safe_reader_for_app_threads(&reader);
        has_model = true;
    }
    safe_reader_close(&reader);
    return true;
}

static void writer_free(message_writer *writer)
{
    if (writer != NULL) {
        code_cache_free(writer->codes);
        snapshot_free(writer->snap);
        private_free(writer);
    }
}

static message_writer *writer_take(void)
{
    message_writer *writer = atomic_exchange(&spare, NULL);
    if (writer != NULL || !has_model) {
        return writer;
    }
    writer = private_malloc(sizeof *writer);
    if (writer == NULL) {
        return NULL;
    }
    writer->memory = model;
    writer->snap = snapshot_new(&writer->memory);
    writer->codes = code_cache_new(&writer->memory);
    if (writer->snap == NULL || writer->codes == NULL) {
        writer_free(writer);
        return NULL;
    }
    return writer;
}

static void writer_give_back(message_writer *writer)
{
    safe_reader_leave(&writer->memory);
    code_cache_trim(writer->codes);
    writer_free(atomic_exchange(&spare, writer));
}

static void add_positions(message_writer *writer, const frame_position *frames, size_t count)
{
    for (const frame_position *at = frames; at < frames + count; at++) {
        const code_info *code =
            at->code != 0 ? code_cache_find(writer->codes, at->code, at->stamp, at->globals) : NULL;
        if (code == NULL) {
            frame_writer_add_marker(&writer->frames,
                                    is_origin_boundary(at) ? MARKER_EXECUTOR : MARKER_UNREADABLE);
        } else if (!code->is_ours) {
            named_frame frame = {code->name, code->module, code->file, code->first_line,
                                 code_source_position((code_position){code, at->unit})};
            frame_writer_add(&writer->frames, &frame);
        }
    }
}

/* The same frames that a sample of the submitter would stand on, but for its event loop's. */
static text write_frames(message_writer *writer, const current_task *task, const origin *outer)
{
    frame_writer *frames = &writer->frames;
    size_t depth = current_task_frames(task, writer->positions, MAX_JOINED_FRAMES);
    size_t kept = depth < MAX_JOINED_FRAMES ? depth : MAX_JOINED_FRAMES;
    frame_writer_clear(frames);
    add_positions(writer, writer->positions, kept);
    frames->omitted += (uint32_t)(depth - kept);
    if (outer != NULL && outer->process == 0) {
        frame_writer_add_marker(frames, MARKER_EXECUTOR);
        add_positions(writer, outer->frames, outer->depth);
    }
    if (outer != NULL && outer->remote_size > 0) {
        frame_writer_add_marker(frames, MARKER_PROCESS_POOL);
        frame_writer_add_all(frames, origin_remote_frames(outer));
    }
    frames->omitted += outer != NULL ? outer->omitted : 0;
    return (text){frames->bytes, frames->size};
}

/* Whole pairs, as many as fit. The application's own `request id` would hide the run's. */
static text labels_for_broker(message_writer *writer, text pairs)
{
    size_t size = 0;
    text key;
    text value;
    while (string_list_take_pair(&pairs, &key, &value)) {
        size_t pair_size = key.size + value.size + 2;
        if (pair_size <= sizeof writer->labels - size && !text_equal(key, TEXT(LABEL_REQUEST_ID))) {
            memcpy(writer->labels + size, key.bytes, pair_size);
            size += pair_size;
        }
    }
    return (text){writer->labels, size};
}

static void read_variables(message_writer *writer, const job_context *context, request_context *out)
{
    request_handle handle = job_context_handle(context);
    if (current_state_find().holds_gil) {
        snapshot_read_in_place(writer->snap);
    } else {
        snapshot_reset(writer->snap, false); /* another thread may be renaming the span */
    }
    request_handle_read(writer->snap, &handle, out);
}

static PyObject *join_parts(message_head *head, const text parts[PARTS])
{
    size_t size = sizeof *head;
    for (size_t i = 0; i < PARTS; i++) {
        head->sizes[i] = (uint16_t)parts[i].size;
        size += parts[i].size;
    }
    PyObject *message = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (message == NULL) {
        PyErr_Clear();
        return NULL;
    }
    char *next = (char *)memcpy(PyBytes_AS_STRING(message), head, sizeof *head) + sizeof *head;
    for (size_t i = 0; i < PARTS; next += parts[i++].size) {
        if (parts[i].size > 0) {
            memcpy(next, parts[i].bytes, parts[i].size);
        }
    }
    return message;
}

PyObject *job_message_write(message_kind kind)
{
    current_task task;
    bool is_in_task = submitting_task_find(&task);
    message_writer *writer = writer_take();
    if (writer == NULL) {
        return NULL;
    }
    job_context context;
    job_context_of_variables(&context);
    context.from = is_in_task ? current_caller_origin() : current_job_origin(current_thread_id());
    request_context found;
    read_variables(writer, &context, &found);

    /* A job passes on the task that it works for, and a task's id goes with its own process's. */
    const origin *through =
        !is_in_task && context.from != NULL && context.from->task != 0 ? context.from : NULL;
    message_head head = {
        .format = FORMAT,
        .process = through != NULL && through->process != 0 ? through->process : process_id(),
        .task = through != NULL ? through->task : task.address,
    };
    if (found.span != 0) {
        memcpy(head.trace_id, found.trace_id, sizeof head.trace_id);
        head.span_id = found.span_id;
    }
    text parts[PARTS] = {0};
    if (kind == FOR_BROKER) {
        parts[PART_LABELS] = labels_for_broker(writer, found.labels);
    } else {
        parts[PART_LABELS] = found.labels;
        parts[PART_TASK_NAME] = through != NULL ? origin_name(through) : name_text(&task.name);
        parts[PART_SPAN_TYPE] = name_text(&found.type);
        parts[PART_SPAN_ENDPOINT] = name_text(&found.endpoint);
        parts[PART_REQUEST_ENDPOINT] = endpoint_name(found.request_endpoint);
        parts[PART_FRAMES] = write_frames(writer, &task, context.from);
        head.omitted_frames = writer->frames.omitted;
        head.root_span_id = found.span != 0 ? found.root_span_id : 0;
        head.request_id = found.request_id;
    }
    PyObject *message = join_parts(&head, parts);
    writer_give_back(writer);
    job_context_release(&context);
    return message;
}

static bool split_parts(message_kind kind, text message, message_head *head, text parts[PARTS])
{
    if (message.size < sizeof *head) {
        return false;
    }
    memcpy(head, message.bytes, sizeof *head);
    size_t at = sizeof *head;
    for (size_t i = 0; i < PARTS; at += head->sizes[i++]) {
        if (head->sizes[i] > MOST_BYTES[kind][i] || head->sizes[i] > message.size - at) {
            return false;
        }
        parts[i] = (text){message.bytes + at, head->sizes[i]};
    }
    bool has_only_ids = (head->root_span_id | head->request_id | head->omitted_frames) == 0;
    return at == message.size && head->format == FORMAT && head->process > 0 &&
           (kind == FOR_POOL || has_only_ids);
}

static PyObject *span_with_id(const message_head *head, uint64_t id, PyObject *root)
{
    char trace_id[33];
    snprintf(trace_id, sizeof trace_id, "%016" PRIx64 "%016" PRIx64, head->trace_id[0],
             head->trace_id[1]);
    PyObject *root_id = head->root_span_id != 0 ? PyLong_FromUnsignedLongLong(head->root_span_id)
                                                : Py_NewRef(Py_None);
    return PyObject_CallFunction((PyObject *)&SpanType, "sKNOO", trace_id, (unsigned long long)id,
                                 root_id, root, Py_None);
}

static PyObject *span_of(const message_head *head, text type, text endpoint)
{
    if (type.size + endpoint.size == 0 || head->root_span_id == 0) {
        return span_with_id(head, head->span_id, Py_None);
    }
    PyObject *root = span_with_id(head, head->root_span_id, Py_None);
    if (root == NULL) {
        return NULL;
    }
    span_refuse_requests(root);
    PyObject *described =
        PyObject_CallMethod(root, "describe", "s#z#", type.bytes, (Py_ssize_t)type.size,
                            endpoint.size > 0 ? endpoint.bytes : NULL, (Py_ssize_t)endpoint.size);
    PyObject *span = described != NULL ? span_with_id(head, head->span_id, root) : NULL;
    Py_XDECREF(described);
    Py_DECREF(root);
    return span;
}

static bool read_values(const message_head *head, const text parts[PARTS], PyObject **values)
{
    if (parts[PART_LABELS].size > 0) {
        values[LABELS_VARIABLE] = labels_from_pairs(parts[PART_LABELS]);
        if (values[LABELS_VARIABLE] == NULL) {
            return false;
        }
    }
    if (head->request_id != 0) {
        values[REQUEST_VARIABLE] = request_resume(head->request_id, parts[PART_REQUEST_ENDPOINT]);
    }
    if (head->span_id != 0) {
        values[SPAN_VARIABLE] = span_of(head, parts[PART_SPAN_TYPE], parts[PART_SPAN_ENDPOINT]);
    }
    return head->span_id == 0 || values[SPAN_VARIABLE] != NULL;
}

bool job_message_read(message_kind kind, text message, job_context *out)
{
    message_head head;
    text parts[PARTS];
    *out = (job_context){0};
    if (split_parts(kind, message, &head, parts) && read_values(&head, parts, out->values)) {
        out->from =
            origin_of_remote(&(remote_submitter){head.process, head.task, parts[PART_TASK_NAME],
                                                 parts[PART_FRAMES], head.omitted_frames});
    }
    if (out->from == NULL) {
        PyErr_Clear();
        job_context_release(out);
    }
    return out->from != NULL;
}
