/* job_message.h: a submitter's origin, span, labels and request, as bytes for another process.
 *
 * Ownership: one cache of code objects is kept for the process, up to the limit in code_cache.h.
 * Threads:   any that holds the GIL.
 * Fork:      the cache is still true in the child.
 * Limits:    a pool's message has 8 KiB of frames and all the labels. A broker's has no frames and
 *            BROKER_LABELS_BYTES of labels.
 */
#pragma once

#include "binding/job.h"

typedef enum {
    FOR_POOL,
    FOR_BROKER, /* it may store the message, so that has only ids and labels */
} message_kind;

enum {
    BROKER_LABELS_BYTES = 2048
};

/* Call before the first _write(). False with an exception. */
bool job_messages_prepare(void);

/* A bytes object, or NULL with no exception. */
PyObject *job_message_write(message_kind kind);

/* Any bytes may be passed. False, with no exception and an empty `out`, unless they are valid. */
bool job_message_read(message_kind kind, text message, job_context *out);
