#include "interp/cpython.h"

#include "interp/greenlet/greenlets.h"

#include "base/hash.h"
#include "interp/stack/stack_checks.h"

enum {
    PAGE = 4096,
    CALLERS_BYTES = 1024,
    SAVED_WORDS = 8, /* from the context on: the top frame, the depths and the data stack */
};

_Atomic(const greenlet_layout *) learnt_greenlet;

bool greenlet_of_copy(const void *copy, uintptr_t state, greenlet_head *out)
{
    const greenlet_layout *offsets = learnt_greenlet;
    /* The destructor changes the table of methods, so this also fails for a freed one. */
    bool is_main = word_at(copy, 0) == offsets->main_vtable;
    *out = (greenlet_head){
        .object = word_at(copy, is_main ? offsets->main_object : offsets->object),
        .state = state,
        .parent = is_main ? 0 : word_at(copy, offsets->parent),
        .top_frame = word_at(copy, offsets->top_frame),
        .innermost = word_at(copy, offsets->innermost),
        .context = word_at(copy, offsets->context),
    };
    return is_main || word_at(copy, 0) == offsets->vtable;
}

uint64_t greenlet_fingerprint(const void *copy)
{
    const greenlet_layout *offsets = learnt_greenlet;
    uint64_t sum = 0;
    for (size_t i = 0; i < SAVED_WORDS && offsets->context + (i * WORD_BYTES) < offsets->bytes;
         i++) {
        sum = (sum * 31) + word_at(copy, offsets->context + (i * WORD_BYTES));
    }
    return sum;
}

static size_t callers_bytes(uintptr_t frame)
{
    return frame % PAGE < CALLERS_BYTES ? frame % PAGE : CALLERS_BYTES;
}

void greenlet_frames_want(snapshot *snap, uintptr_t innermost)
{
    size_t before = callers_bytes(innermost);
    snapshot_want_exactly(snap, innermost - before, before + FRAME_COPY_BYTES);
}

uint32_t greenlet_frames_checksum(snapshot *snap, uintptr_t innermost)
{
    size_t before = callers_bytes(innermost);
    const char *copy = innermost != 0
                           ? snapshot_get(snap, innermost - before, before + FRAME_COPY_BYTES, 0)
                           : NULL;
    if (copy == NULL) {
        return 0;
    }
    /* What lies below a generator's frame is not its callers. */
    size_t skipped =
        ((const py_frame *)(copy + before))->owner == FRAME_OWNED_BY_GENERATOR ? before : 0;
    return (uint32_t)checksum_words(copy + skipped, before - skipped + FRAME_COPY_BYTES) | 1;
}

bool greenlet_read_state(snapshot *snap, uintptr_t state, greenlet_head *out)
{
    const greenlet_layout *offsets = learnt_greenlet;
    const void *copy = offsets != NULL ? snapshot_get(snap, state, offsets->bytes, 0) : NULL;
    return copy != NULL && greenlet_of_copy(copy, state, out);
}

bool greenlet_read(snapshot *snap, uintptr_t object, greenlet_head *out)
{
    const greenlet_layout *offsets = learnt_greenlet;
    return offsets != NULL &&
           greenlet_read_state(snap, snapshot_word(snap, object, offsets->state), out) &&
           out->object == object;
}

bool greenlet_read_as_task(snapshot *snap, uintptr_t state, task_head *out)
{
    greenlet_head greenlet;
    if (!greenlet_read_state(snap, state, &greenlet)) {
        return false;
    }
    *out = (task_head){.address = greenlet.object,
                       .loop = greenlet_loop(&greenlet),
                       .is_pending = true,
                       .is_task = true,
                       .waiter = greenlet.top_frame,
                       .innermost = greenlet.innermost,
                       .context = greenlet.context};
    return true;
}

/* gevent's default names have numbers that it gives out only when they are asked for. */
void greenlet_name_read(snapshot *snap, const task_head *task, short_name *out)
{
    bool is_main = task->loop == loop_of_main_greenlet(task->address);
    uintptr_t name = object_attribute(snap, task->address, layout.keys.public_name).value;
    if (!string_value(snap, name, out->bytes, sizeof out->bytes, &out->size)) {
        text fallback = is_main ? TEXT("main greenlet") : TEXT("greenlet");
        memcpy(out->bytes, fallback.bytes, fallback.size);
        out->size = fallback.size;
    }
}

bool greenlet_walk_start(snapshot *snap, uintptr_t top_frame, greenlet_walk *walk)
{
    *walk = (greenlet_walk){
        .next = object_field(snap, top_frame, &PyFrame_Type, offsetof(PyFrameObject, f_frame))};
    return walk->next != 0;
}

/* A frame's callers usually lie below it in its page, so one copy serves for many. */
bool greenlet_walk_step(snapshot *snap, greenlet_walk *walk)
{
    uintptr_t address = walk->next;
    bool follows_in_page = address < walk->address && address / PAGE == walk->address / PAGE;
    size_t before = address % PAGE;
    before = follows_in_page || before < BEFORE_FRAME_BYTES ? before : BEFORE_FRAME_BYTES;
    const char *copy = address % WORD_BYTES == 0
                           ? snapshot_get(snap, address - before, before + FRAME_COPY_BYTES, 0)
                           : NULL;
    if (copy != NULL && before < BEFORE_FRAME_BYTES &&
        ((const py_frame *)(copy + before))->owner == FRAME_OWNED_BY_GENERATOR) {
        before = BEFORE_FRAME_BYTES; /* only now is the page before it known to be there */
        copy = snapshot_get(snap, address - before, before + FRAME_COPY_BYTES, 0);
    }
    const py_frame *frame = copy != NULL ? (const py_frame *)(copy + before) : NULL;
    /* A switch unlinks the shims, and puts them back when the greenlet runs again. */
    if (frame == NULL || frame_is_entry_shim(frame)) {
        return false;
    }
    *walk = (greenlet_walk){ADDRESS(frame->previous), address, frame};
    return true;
}
