#include "context/request_context.h"

#include "base/clamp.h"
#include "base/hash.h"
#include "base/unique_bits.h"
#include "interp/contexts.h"

enum {
    AHEAD_BYTES = 256,
    FIRST_ID_BITS = 52,
    MAX_LABELS_BYTES = MAX_USER_LABELS * (LABEL_KEY_BYTES + LABEL_VALUE_BYTES + 2),
};

static _Atomic(const context_slot *) announced[ALL_CONTEXT_VARIABLES];
static _Atomic uint32_t generation = 1;
static _Atomic uint64_t version;
static _Atomic uint64_t runtime_id[2];
static _Atomic uint64_t last_request_id;
static _Atomic uint32_t forks;

void context_announce(int variable, context_slot slot)
{
    static context_slot slots[ALL_CONTEXT_VARIABLES];
    slots[variable] = slot;
    announced[variable] = &slots[variable];
}

bool context_is_announced(int variable)
{
    return announced[variable] != NULL;
}

void hook_generation_advance(void)
{
    generation++;
    version++;
}

uint32_t hook_generation(void)
{
    return generation;
}

void span_end(span_record *span)
{
    span->has_ended = true;
    version++;
}

void caller_return(caller_record *caller)
{
    caller->has_returned = true;
    version++;
}

void request_record_end(request_record *request)
{
    request->has_ended = true;
    version++;
}

uint64_t request_next_id(void)
{
    if (last_request_id == 0) {
        atomic_compare_exchange_strong(&last_request_id, &(uint64_t){0},
                                       (unique_bits() >> (64 - FIRST_ID_BITS)) | 1);
    }
    return ++last_request_id;
}

uint32_t request_forks(void)
{
    return forks;
}

bool request_is_open(const request_record *request)
{
    return !request->has_ended && request->forks == forks;
}

void requests_forget(void)
{
    last_request_id = 0;
    forks++;
}

uint64_t spans_version(void)
{
    return version;
}

void context_set_runtime_id(uint64_t high, uint64_t low)
{
    runtime_id[0] = high;
    runtime_id[1] = low;
}

void context_runtime_id(uint64_t id[2])
{
    id[0] = runtime_id[0];
    id[1] = runtime_id[1];
}

static const void *copy_record(snapshot *snap, const context_slot *slot, uintptr_t object,
                               size_t size)
{
    const char *copy = snapshot_get(snap, object, slot->offset + size, AHEAD_BYTES);
    return copy != NULL && object_type(snap, object) == slot->type ? copy + slot->offset : NULL;
}

static bool is_active(const span_record *span)
{
    return !span->has_ended && (span->generation == 0 || span->generation == generation);
}

bool span_has_ended(snapshot *snap, uintptr_t span)
{
    const span_record *copy = copy_record(snap, announced[SPAN_VARIABLE], span, sizeof *copy);
    return copy != NULL && !is_active(copy);
}

bool request_has_ended(snapshot *snap, uintptr_t request)
{
    const request_record *copy =
        copy_record(snap, announced[REQUEST_VARIABLE], request, sizeof *copy);
    return copy != NULL && !request_is_open(copy);
}

static void read_name(snapshot *snap, const span_name *name, short_name *out)
{
    if (string_value(snap, name->string, out->bytes, ENDPOINT_BYTES, &out->size) &&
        string_cached_hash(snap, name->string) != name->hash) {
        out->size = 0;
    }
}

static void read_span(snapshot *snap, const context_slot *slot, uintptr_t address,
                      const span_record *span, request_context *out)
{
    if (span == NULL) {
        return;
    }
    out->span = address;
    memcpy(out->trace_id, span->trace_id, sizeof out->trace_id);
    out->span_id = span->span_id;
    out->root_span_id = span->root_span_id;
    const span_record *root =
        span->root != 0 ? copy_record(snap, slot, span->root, sizeof *root) : span;
    if (root != NULL && root->span_id == span->root_span_id) {
        read_name(snap, &root->type, &out->type);
        read_name(snap, &root->endpoint, &out->endpoint);
    }
}

static void read_active_span(snapshot *snap, const context_slot *slot, uintptr_t address,
                             request_context *out)
{
    const span_record *span = copy_record(snap, slot, address, sizeof *span);
    for (int depth = 0; span != NULL && !is_active(span); depth++) {
        address = depth <= SPAN_DEPTH ? span->parent : 0;
        span = copy_record(snap, slot, address, sizeof *span);
    }
    read_span(snap, slot, address, span, out);
}

static text read_labels(snapshot *snap, const context_slot *slot, uintptr_t address)
{
    const labels_record *labels = copy_record(snap, slot, address, sizeof *labels);
    size_t size = labels != NULL && labels->size <= MAX_LABELS_BYTES ? labels->size : 0;
    labels = size > 0 ? copy_record(snap, slot, address, sizeof *labels + size) : NULL;
    /* If it was freed and reused during the copy, it could hold half a character. Receivers
     * refuse a whole profile for that. */
    bool is_whole = labels != NULL && labels->size == size && labels->pairs[size - 1] == '\0' &&
                    labels->hash == hash_bytes(labels->pairs, size);
    return is_whole ? (text){labels->pairs, size} : TEXT("");
}

static void read_request(snapshot *snap, const context_slot *slot, uintptr_t address,
                         bool only_if_open, request_context *out)
{
    const request_record *request = copy_record(snap, slot, address, sizeof *request);
    if (request != NULL && request->id != 0 && (!only_if_open || request_is_open(request))) {
        out->request = address;
        out->request_id = request->id;
        out->request_endpoint = request->endpoint;
        /* A torn copy may hold any time, and sums with it must not overflow. */
        out->request_start_ns = clamp(request->start_ns, 0, INT64_MAX / 2);
    }
}

static const origin *read_caller(snapshot *snap, const context_slot *slot, uintptr_t address)
{
    const caller_record *caller = copy_record(snap, slot, address, sizeof *caller);
    return caller != NULL && !caller->has_returned
               ? origin_copy(snap, (uintptr_t)caller->from, caller->hash)
               : NULL;
}

static void clear(request_context *out)
{
    out->span = out->request = 0;
    out->request_id = 0;
    out->request_endpoint = ENDPOINT_NONE;
    out->request_start_ns = 0;
    out->type.size = out->endpoint.size = 0;
    out->labels = TEXT("");
    out->caller = NULL;
}

void request_context_read(snapshot *snap, uintptr_t context, request_context *out)
{
    const context_slot *spans = announced[SPAN_VARIABLE];
    const context_slot *labels = announced[LABELS_VARIABLE];
    const context_slot *requests = announced[REQUEST_VARIABLE];
    const context_slot *callers = announced[CALLER_VARIABLE];
    clear(out);
    if (spans != NULL) {
        read_active_span(snap, spans, context_value(snap, context, spans->variable), out);
    }
    if (labels != NULL) {
        out->labels = read_labels(snap, labels, context_value(snap, context, labels->variable));
    }
    if (requests != NULL) {
        read_request(snap, requests, context_value(snap, context, requests->variable), true, out);
    }
    if (callers != NULL) {
        out->caller = read_caller(snap, callers, context_value(snap, context, callers->variable));
    }
}

static const void *record_in(int variable, uintptr_t object, uintptr_t type)
{
    const context_slot *slot = announced[variable];
    return slot != NULL && type == slot->type ? (const char *)object + slot->offset : NULL;
}

static uint64_t hash_of_ids(const uint64_t trace_id[2], uint64_t span_id)
{
    return hash_mix(hash_mix(trace_id[0], trace_id[1]), span_id);
}

request_handle request_handle_of(const uintptr_t values[CONTEXT_VARIABLES],
                                 const uintptr_t types[CONTEXT_VARIABLES])
{
    uintptr_t address = values[SPAN_VARIABLE];
    const span_record *span = record_in(SPAN_VARIABLE, address, types[SPAN_VARIABLE]);
    for (int depth = 0; span != NULL && !is_active(span); depth++) {
        address = depth <= SPAN_DEPTH ? span->parent : 0;
        span = address != 0 ? record_in(SPAN_VARIABLE, address, types[SPAN_VARIABLE]) : NULL;
    }
    const labels_record *labels =
        record_in(LABELS_VARIABLE, values[LABELS_VARIABLE], types[LABELS_VARIABLE]);
    bool has_labels = labels != NULL && labels->size > 0;
    const request_record *request =
        record_in(REQUEST_VARIABLE, values[REQUEST_VARIABLE], types[REQUEST_VARIABLE]);
    bool has_request = request != NULL && request_is_open(request);
    return (request_handle){
        .objects = {[SPAN_VARIABLE] = span != NULL ? address : 0,
                    [LABELS_VARIABLE] = has_labels ? values[LABELS_VARIABLE] : 0,
                    [REQUEST_VARIABLE] = has_request ? values[REQUEST_VARIABLE] : 0},
        .hash = (span != NULL ? hash_of_ids(span->trace_id, span->span_id) : 0) ^
                (has_labels ? labels->hash : 0) ^ (has_request ? hash_mix(0, request->id) : 0),
    };
}

void request_handle_read(snapshot *snap, const request_handle *handle, request_context *out)
{
    uintptr_t span = handle->objects[SPAN_VARIABLE];
    uintptr_t labels = handle->objects[LABELS_VARIABLE];
    uintptr_t request = handle->objects[REQUEST_VARIABLE];
    uint64_t hash = 0;
    clear(out);
    if (span != 0) {
        const context_slot *slot = announced[SPAN_VARIABLE];
        read_span(snap, slot, span, copy_record(snap, slot, span, sizeof(span_record)), out);
        hash ^= out->span != 0 ? hash_of_ids(out->trace_id, out->span_id) : 0;
    }
    if (labels != 0) {
        out->labels = read_labels(snap, announced[LABELS_VARIABLE], labels);
        hash ^= hash_bytes(out->labels.bytes, out->labels.size);
    }
    if (request != 0) {
        read_request(snap, announced[REQUEST_VARIABLE], request, false, out);
        hash ^= hash_mix(0, out->request_id);
    }
    if (hash != handle->hash) {
        clear(out);
    }
}
