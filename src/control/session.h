/* session.h: the work that one client has asked for, and the message that it has yet to be sent.
 *
 * A session has no descriptor, so it outlives the control thread and its connections at a fork.
 *
 * Ownership: the caller owns it; all zeros is one that is not in use. It owns its recorder.
 * Threads:   one at a time, without the GIL.
 * Fork:      the child sets it to all zeros. The recorder is abandoned with all the others.
 * Limits:    it holds one message, and takes no other window until that has been sent.
 */
#pragma once

#include "control/protocol.h"
#include "export/encode/pprof.h"
#include "recorder/recorder.h"

typedef struct {
    request_kind kind; /* REQUEST_NONE if it is not in use */
    uint64_t token;
    int64_t expires_at_ns; /* whatever the client does */
    int64_t served_at_ns;  /* when it last had a connection and nothing to send, or sent a byte */

    buffer message;
    size_t sent;
    bool has_last_message;

    recorder *rec;
    int64_t began_at_ns, window_at_ns, ends_at_ns;
    message_kind making; /* what the window that is awaited or encoded will be, if there is one */
    window *win;
    pprof_encoder *encoder;
} session;

/* `own` has the process's settings. If no recorder can start, the session's message says so. */
void session_begin(session *s, const control_request *request, const sampler_config *own);
void session_end(session *s); /* accepts one that is not in use */

void session_finish_early(session *s);

/* Takes a step towards the next window's message, and returns when the next step is due. */
int64_t session_advance(session *s);

/* Gives it its last message: `content`, or `error` if that is not 0. */
void session_conclude(session *s, text content, int error);

/* Returns as dump_write() does, or EPERM if memory cannot be read. */
int session_make_dump(const sampler_config *own, bool (*is_cancelled)(void *), void *context,
                      buffer *out);
