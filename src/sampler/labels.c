#include "sampler/labels.h"

static const char *const state_names[STATES] = {
    [STATE_UNKNOWN] = "unknown",   [STATE_RUNNING] = "running", [STATE_NATIVE] = "native",
    [STATE_GIL_WAIT] = "gil-wait", [STATE_BLOCKED] = "blocked", [STATE_AWAITING] = "awaiting",
};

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

static void add_state(label_list *list, sample_state state)
{
    add_string(list, TEXT("thread state"), text_of(state_names[state]));
}

labels_id labels_of_state(window *win, sample_state state)
{
    label_list list;
    list.count = 0;
    add_state(&list, state);
    return window_labels(win, LABELS_NONE, list.labels, list.count);
}

labels_id labels_of_thread(window *win, thread_labels *thread, sample_state state)
{
    if (thread->by_state[state] == LABELS_NONE) {
        label_list list;
        list.count = 0;
        add_number(&list, TEXT("thread id"), thread->ident);
        add_number(&list, TEXT("thread native id"), (uint64_t)thread->tid);
        add_string(&list, TEXT("thread name"), name_text(&thread->name));
        add_state(&list, state);
        thread->by_state[state] = window_labels(win, LABELS_NONE, list.labels, list.count);
    }
    return thread->by_state[state];
}

labels_id labels_of_sample(window *win, thread_labels *thread, sample_state state,
                           const task_node *task, bool handles_exception)
{
    label_list list;
    list.count = 0;
    if (handles_exception) {
        add_string(&list, TEXT("handling exception"), TEXT("true"));
    }
    if (task != NULL) {
        add_number(&list, TEXT("task id"), task->head.address);
        add_string(&list, TEXT("task name"), name_text(&task->name));
    }
    if (thread->origin_task != 0) {
        add_number(&list, TEXT("origin task id"), thread->origin_task);
        add_string(&list, TEXT("origin task name"), name_text(&thread->origin_name));
    }
    labels_id base = labels_of_thread(win, thread, state);
    return list.count == 0 ? base : window_labels(win, base, list.labels, list.count);
}
