/* request_context.h: what a contextvars.Context holds for us: a span, labels, a request and a
 * synchronous caller.
 *
 * Each is an object of ours in a context variable of its own, so it follows tasks as Python's rules
 * say, and no hook runs when tasks switch. This is the part of those objects that a sampler reads.
 *
 * Ownership: Python owns the objects. A sampler copies them, but the allocator's hook reads them in
 *            place. So each pointer in one is an owned reference, replaced before it is released.
 * Threads:   written with the GIL. What changes later is atomic.
 * Fork:      still true in the child, but for requests, which stay with the parent.
 * Limits:    MAX_USER_LABELS labels; the search for a span that has not ended goes SPAN_DEPTH up.
 */
#pragma once

#include "context/endpoints.h"
#include "context/job_origin.h"
#include "interp/objects.h"

#include <stdatomic.h>

enum {
    MAX_USER_LABELS = 32,
    LABEL_KEY_BYTES = 128,
    LABEL_VALUE_BYTES = 256,
    SPAN_DEPTH = 8,
};

/* By the time that a sampler reads the string it may have been freed, and another put in its place.
 */
typedef struct {
    _Atomic uintptr_t string; /* str, or 0 */
    _Atomic uint64_t hash;    /* Python's, which the string keeps too */
} span_name;

typedef struct {
    uint64_t trace_id[2]; /* high half first */
    uint64_t span_id;
    uint64_t root_span_id; /* 0 if unknown */
    uint32_t generation;   /* of the hooks that will report its end; 0 if the application set it */
    _Atomic uint32_t has_ended;
    uintptr_t parent; /* the span that is active once this one has ended, or 0 */
    uintptr_t root;   /* the span that has the two names below, or 0 for this one */
    span_name type;
    span_name endpoint;
} span_record;

typedef struct {
    size_t size;
    uint64_t hash;
    char pairs[]; /* a string_list */
} labels_record;

typedef struct {
    uint64_t id;
    int64_t start_ns;          /* on the monotonic clock */
    uint32_t forks;            /* request_forks() when it began */
    _Atomic uint32_t endpoint; /* see endpoints.h */
    _Atomic uint32_t has_ended;
} request_record;

/* A call of async_to_sync(), in the context of the task that it starts and of its children. */
typedef struct {
    origin *from;
    uint64_t hash; /* the origin's */
    _Atomic uint32_t has_returned;
} caller_record;

/* One of the variables. Its record lies `offset` bytes into an object of `type`. */
typedef struct {
    dict_key variable;
    uintptr_t type;
    size_t offset;
} context_slot;

enum {
    SPAN_VARIABLE,
    LABELS_VARIABLE,
    REQUEST_VARIABLE,
    CALLER_VARIABLE,
    ALL_CONTEXT_VARIABLES
};

/* A job takes the others to its worker. The caller is part of its origin. */
enum {
    CONTEXT_VARIABLES = CALLER_VARIABLE
};

/* Samplers do not read a variable until it has been announced. Call once, at its first use. */
void context_announce(int variable, context_slot slot);
bool context_is_announced(int variable);

/* Call when the tracers' hooks are removed. Their spans could end unseen, so they all end now. */
void hook_generation_advance(void);
uint32_t hook_generation(void);

void span_end(span_record *span);
void caller_return(caller_record *caller);
void request_record_end(request_record *request);
uint64_t spans_version(void); /* changes when any span or request ends, or any caller returns */

/* Ids count up from a random start, so those of two processes hardly ever meet. Each is under
 * 2**53, which is as far as JSON's readers count. */
uint64_t request_next_id(void);
uint32_t request_forks(void);
bool request_is_open(const request_record *request);
void requests_forget(void); /* for a forked child */

/* A tracer's name for this process, so that profiles and traces share it. Zeros for none. */
void context_set_runtime_id(uint64_t high, uint64_t low);
void context_runtime_id(uint64_t id[2]);

typedef struct {
    uintptr_t span; /* 0 outside a span */
    uint64_t trace_id[2];
    uint64_t span_id;
    uint64_t root_span_id;
    short_name type;
    short_name endpoint; /* the tracer's */
    uintptr_t request;   /* 0 outside a request, and so are the next three */
    uint64_t request_id;
    uint32_t request_endpoint;
    int64_t request_start_ns; /* on the monotonic clock */
    text labels;              /* as in labels_record; lasts as long as the snapshot's copies */
    const origin *caller;     /* lasts as long; NULL once it has returned */
} request_context;

/* The result is invalid if a read was deferred. */
void request_context_read(snapshot *snap, uintptr_t context, request_context *out);
bool span_has_ended(snapshot *snap, uintptr_t span);
bool request_has_ended(snapshot *snap, uintptr_t request);

/* The variables that a job started with, for a sampler to read after it has ended. */
typedef struct {
    uintptr_t objects[CONTEXT_VARIABLES];
    uint64_t hash; /* of the span's ids, the labels and the request's id; 0 for none */
} request_handle;

/* The caller has a reference to each of the variables' values. 0 stands for none. */
request_handle request_handle_of(const uintptr_t values[CONTEXT_VARIABLES],
                                 const uintptr_t types[CONTEXT_VARIABLES]);

/* Gives nothing if the objects have been freed and reused since. */
void request_handle_read(snapshot *snap, const request_handle *handle, request_context *out);
