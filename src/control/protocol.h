/* protocol.h: what a client and the control socket say to each other. It keeps no state.
 *
 * The socket is named `ddprof-native/PID`, or `ddprof-native/PID/RANDOM` if that is taken.
 *
 * A client sends a request of 24 bytes, with its numbers in little-endian order:
 *
 *   0   "ddprof", and the protocol's version as a byte
 *   7   a request_kind
 *   8   a token of 8 bytes, which the client has drawn to name its session
 *   16  the duration in ms, in 4 bytes; 0 unless it asks for samples
 *   20  request_flags, in 4 bytes
 *
 * The answer is an answer_status in one byte. If that is ANSWER_OK, the session's messages follow.
 * Each has a message_kind in one byte, its size in 4, and then its content.
 *
 * Our thread ends at each fork, and its connections with it. What it had sent can still be read.
 * The client then connects again with the same token, and the messages go on from the next byte.
 * To end a recording early, it repeats its request with FLAG_FINISH.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SOCKET_PREFIX "ddprof-native/"

enum {
    PROTOCOL_VERSION = 1,
    REQUEST_BYTES = 24,
    MESSAGE_HEADER_BYTES = 5,
    MAX_DURATION_MS = 600 * 1000,
};

typedef enum {
    REQUEST_NONE,  /* never sent */
    REQUEST_HELLO, /* has no session */
    REQUEST_DUMP,
    REQUEST_RECORD,
    REQUEST_WATCH,
} request_kind;

typedef enum {
    FLAG_RESUME = 1, /* the client has had an answer under this token, so begin no new session */
    FLAG_FINISH = 2,
} request_flags;

typedef enum {
    ANSWER_OK = 1,
    ANSWER_REFUSED, /* another user; it comes at once, and no request is read */
    ANSWER_MALFORMED,
    ANSWER_OTHER_VERSION,
    ANSWER_BUSY,
    ANSWER_EXPIRED, /* there is no session to resume */
} answer_status;

typedef enum {
    MESSAGE_NONE,       /* never sent */
    MESSAGE_WINDOW,     /* pprof */
    MESSAGE_CHECKPOINT, /* pprof, of all that has been recorded so far */
    MESSAGE_LAST,       /* a dump's JSON, or the last pprof */
    MESSAGE_FAILED,     /* an errno value in one byte; nothing follows */
} message_kind;

typedef struct {
    request_kind kind;
    uint64_t token;
    int64_t duration_ms;
    bool resumes;
    bool finishes;
} control_request;

/* Unless this returns ANSWER_OK, *out is untouched. */
answer_status request_parse(const uint8_t bytes[REQUEST_BYTES], control_request *out);

void message_header(message_kind kind, uint32_t size, uint8_t out[MESSAGE_HEADER_BYTES]);
