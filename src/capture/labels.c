#include "capture/labels.h"

#include "profile/keys.h"
#include "profile/trace_id.h"

static const char *const state_names[STATES] = {
    [STATE_UNKNOWN] = "unknown", [STATE_RUNNING] = "running",
    [STATE_NATIVE] = "native",   [STATE_GIL_WAIT] = "gil-wait",
    [STATE_BLOCKED] = "blocked", [STATE_AWAITING] = "awaiting",
    [STATE_NONE] = "",
};

text state_name(sample_state state)
{
    return text_of(state_names[state]);
}

typedef struct {
    label labels[MAX_LABELS];
    size_t count;
} label_list;

static void add_number(label_list *list, text key, uint64_t number)
{
    list->labels[list->count++] = (label){.key = key, .number = (int64_t)number};
}

static void add_string(label_list *list, text key, text string)
{
    if (string.size > 0) { /* pprof has no empty strings */
        list->labels[list->count++] = (label){.key = key, .string = string};
    }
}

labels_id labels_of_state(window *win, sample_state state)
{
    label only = {.key = TEXT(LABEL_THREAD_STATE), .string = state_name(state)};
    return window_labels(win, LABELS_NONE, &only, 1);
}

labels_id labels_of_thread(window *win, thread_labels *thread, sample_state state)
{
    if (thread->by_state[state] == LABELS_NONE) {
        label_list list;
        list.count = 0;
        add_number(&list, TEXT(LABEL_THREAD_ID), thread->ident);
        add_number(&list, TEXT(LABEL_THREAD_NATIVE_ID), (uint64_t)thread->tid);
        add_string(&list, TEXT(LABEL_THREAD_NAME), name_text(&thread->name));
        add_string(&list, TEXT(LABEL_THREAD_STATE), state_name(state));
        thread->by_state[state] = window_labels(win, LABELS_NONE, list.labels, list.count);
    }
    return thread->by_state[state];
}

void labels_set_origin(thread_labels *thread, const origin *from)
{
    thread->origin_task = from != NULL ? from->task : 0;
    thread->origin_process = from != NULL ? from->process : 0;
    if (from != NULL) {
        text name = origin_name(from);
        thread->origin_name.size = name.size;
        memcpy(thread->origin_name.bytes, name.bytes, name.size);
    }
}

static void add_span(label_list *list, window *win, const request_context *request,
                     char trace_id[PACKED_TRACE_ID_BYTES])
{
    add_number(list, TEXT(LABEL_SPAN_ID), request->span_id);
    add_string(list, TEXT(LABEL_TRACE_ID), trace_id_pack(request->trace_id, trace_id));
    add_string(list, TEXT(LABEL_TRACE_TYPE), name_text(&request->type));
    if (request->root_span_id != 0) {
        add_number(list, TEXT(LABEL_ROOT_SPAN), request->root_span_id);
    }
    if (request->endpoint.size > 0) {
        window_name_endpoint(win, OWNER_ROOT_SPAN, request->root_span_id,
                             name_text(&request->endpoint));
    }
}

/* The ids of the span and the request share a set, as together they decide the endpoint. */
static labels_id with_ids(window *win, labels_id labels, const request_context *request)
{
    char trace_id[PACKED_TRACE_ID_BYTES];
    label_list list;
    list.count = 0;
    if (request->span != 0) {
        add_span(&list, win, request, trace_id);
    }
    if (request->request != 0) {
        add_number(&list, TEXT(LABEL_REQUEST_ID), request->request_id);
        window_name_endpoint(win, OWNER_REQUEST, request->request_id,
                             endpoint_name(request->request_endpoint));
    }
    return window_labels(win, labels, list.labels, list.count);
}

static void add_user_labels(label_list *list, text pairs)
{
    text key;
    text value;
    while (list->count < MAX_LABELS && string_list_take_pair(&pairs, &key, &value)) {
        list->labels[list->count++] = (label){.key = key, .string = value};
    }
}

labels_id labels_of_sample(window *win, thread_labels *thread, sample_state state,
                           const task_node *task, bool handles_exception,
                           const request_context *request)
{
    label_list list;
    list.count = 0;
    if (handles_exception) {
        add_string(&list, TEXT(LABEL_HANDLING_EXCEPTION), TEXT("true"));
    }
    if (task != NULL) {
        add_number(&list, TEXT(LABEL_TASK_ID), task->head.address);
        add_string(&list, TEXT(LABEL_TASK_NAME), name_text(&task->name));
    }
    /* The job that a thread is running belongs to one of its greenlets, and not to the rest. */
    bool is_other_greenlet =
        task != NULL && ref_kind(task->ref) == KIND_GREENLET && task->status != TASK_EXECUTING;
    if (thread->origin_task != 0 && !is_other_greenlet) {
        add_number(&list, TEXT(LABEL_ORIGIN_TASK_ID), thread->origin_task);
        add_string(&list, TEXT(LABEL_ORIGIN_TASK_NAME), name_text(&thread->origin_name));
    }
    if (thread->origin_process != 0 && !is_other_greenlet) {
        add_number(&list, TEXT(LABEL_ORIGIN_PROCESS_ID), (uint64_t)thread->origin_process);
    }
    add_user_labels(&list, request->labels);
    labels_id first = state != STATE_LEFT_OUT ? labels_of_thread(win, thread, state) : LABELS_NONE;
    labels_id labels = window_labels(win, first, list.labels, list.count);
    return with_ids(win, labels, request);
}

labels_id labels_with_stall(window *win, labels_id labels, int64_t number)
{
    return window_labels(win, labels, &(label){.key = TEXT(LABEL_LOOP_STALL), .number = number}, 1);
}

bool label_key_is_reserved(text key)
{
    static const char *const ours[] = {ALL_LABEL_KEYS};
    bool reserved = text_starts_with(key, TEXT("pprof::"));
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++) {
        reserved |= text_equal(key, text_of(ours[i]));
    }
    return reserved;
}
