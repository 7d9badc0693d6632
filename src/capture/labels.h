/* labels.h: the labels of a sample.
 *
 * Ownership: the caller owns each thread_labels. Ids are those of the window that is passed in.
 * Threads:   whichever fills that window. Any thread may ask whether a key is reserved.
 * Fork:      the child abandons them.
 * Limits:    those of the window.
 */
#pragma once

#include "context/job_origin.h"
#include "context/request_context.h"
#include "interp/tasks/task_graph.h"
#include "profile/window.h"

typedef enum {
    STATE_UNKNOWN,
    STATE_RUNNING,
    STATE_NATIVE,
    STATE_GIL_WAIT,
    STATE_BLOCKED,
    STATE_AWAITING,
    STATE_NONE, /* for events, which have no such label */
    STATES,
    STATE_LEFT_OUT, /* and so are the thread's other labels, which the sampler adds later */
} sample_state;

/* The labels that all samples of a thread share, including those of its suspended tasks. */
typedef struct {
    uint64_t ident;
    int32_t tid;
    short_name name;
    /* A cache: LABELS_NONE until needed, and cleared when a field or the window changes. */
    labels_id by_state[STATES];
    uintptr_t origin_task;  /* 0 outside a job */
    int32_t origin_process; /* 0 unless the job is another process's */
    short_name origin_name;
} thread_labels;

text state_name(sample_state state);

void labels_set_origin(thread_labels *thread, const origin *from); /* accepts NULL */

/* `task` may be NULL. */
labels_id labels_of_sample(window *win, thread_labels *thread, sample_state state,
                           const task_node *task, bool handles_exception,
                           const request_context *request);
labels_id labels_with_stall(window *win, labels_id labels, int64_t number);

bool label_key_is_reserved(text key);

/* For time that belongs to the thread, but to no job or task of it. */
labels_id labels_of_thread(window *win, thread_labels *thread, sample_state state);
labels_id labels_of_state(window *win, sample_state state);
