#include "context/request_context.h"

#include "base/hash.h"
#include "context/ended_requests.h"
#include "interp/contexts.h"

enum {
    AHEAD_BYTES = 256,
    MAX_LABELS_BYTES = MAX_USER_LABELS * (LABEL_KEY_BYTES + LABEL_VALUE_BYTES + 2),
};

static _Atomic(const context_slot *) announced[CONTEXT_VARIABLES];
static _Atomic uint32_t generation = 1;
static _Atomic uint64_t version;
static _Atomic uint64_t runtime_id[2];

void context_announce(int variable, context_slot slot)
{
    static context_slot slots[CONTEXT_VARIABLES];
    slots[variable] = slot;
    announced[variable] = &slots[variable];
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

static void read_name(snapshot *snap, uintptr_t string, short_name *out)
{
    string_value(snap, string, out->bytes, ENDPOINT_BYTES, &out->size);
}

static void read_span(snapshot *snap, const context_slot *slot, uintptr_t context,
                      request_context *out)
{
    uintptr_t address = context_value(snap, context, slot->variable);
    const span_record *span = copy_record(snap, slot, address, sizeof *span);
    for (int depth = 0; span != NULL && !is_active(span); depth++) {
        address = depth <= SPAN_DEPTH ? span->parent : 0;
        span = copy_record(snap, slot, address, sizeof *span);
    }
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
        read_name(snap, root->type, &out->type);
        read_name(snap, root->endpoint, &out->endpoint);
    }
}

static text read_labels(snapshot *snap, const context_slot *slot, uintptr_t context)
{
    uintptr_t address = context_value(snap, context, slot->variable);
    const labels_record *labels = copy_record(snap, slot, address, sizeof *labels);
    size_t size = labels != NULL && labels->size <= MAX_LABELS_BYTES ? labels->size : 0;
    labels = size > 0 ? copy_record(snap, slot, address, sizeof *labels + size) : NULL;
    /* If it was freed and reused during the copy, it could hold half a character. Receivers
     * refuse a whole profile for that. */
    bool is_whole = labels != NULL && labels->size == size && labels->pairs[size - 1] == '\0' &&
                    labels->hash == hash_bytes(labels->pairs, size);
    return is_whole ? (text){labels->pairs, size} : TEXT("");
}

void request_context_read(snapshot *snap, uintptr_t context, request_context *out)
{
    const context_slot *spans = announced[SPAN_VARIABLE];
    const context_slot *labels = announced[LABELS_VARIABLE];
    out->span = 0;
    out->type.size = out->endpoint.size = 0;
    if (spans != NULL) {
        read_span(snap, spans, context, out);
    }
    out->labels = labels != NULL ? read_labels(snap, labels, context) : TEXT("");
}
