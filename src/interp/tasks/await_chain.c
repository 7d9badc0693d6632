#include "interp/cpython.h"

#include "interp/tasks/await_chain.h"

#include "base/hash.h"
#include "interp/greenlet/greenlets.h"
#include "interp/stack/frames.h"
#include "interp/stack/stack_checks.h"

enum {
    MAX_WRAPPER_TYPES = 5,
    MAX_WRAPPERS_IN_A_ROW = 4,
    MAX_GENERATOR_BYTES = 1 << 18,
};

static struct {
    _Atomic uintptr_t type;
    _Atomic size_t offset; /* of what it wraps */
} wrappers[MAX_WRAPPER_TYPES];

/* 0 if it has no such field. */
static size_t offset_of_wrapped(PyObject *wrapper, PyObject *wrapped)
{
    size_t size = (size_t)Py_TYPE(wrapper)->tp_basicsize;
    for (size_t at = sizeof(PyObject); at + WORD_BYTES <= size; at += WORD_BYTES) {
        if (word_at(wrapper, at) == ADDRESS(wrapped)) {
            return at;
        }
    }
    return 0;
}

void await_chain_learn(examples *from)
{
    for (size_t i = 0; i < example_count(from, "wrappers", MAX_WRAPPER_TYPES); i++) {
        PyObject *wrapper;
        PyObject *wrapped;
        bool is_pair =
            PyArg_ParseTuple(example_item(from, "wrappers", i), "OO", &wrapper, &wrapped);
        size_t offset = is_pair ? offset_of_wrapped(wrapper, wrapped) : 0;
        if (expect(from, offset != 0, "what an awaitable wraps")) {
            wrappers[i].offset = offset;
            wrappers[i].type = retain((PyObject *)Py_TYPE(wrapper));
        }
    }
}

/* One generator, coroutine or async generator of an await chain. */
typedef struct {
    task_status status;
    const PyGenObject *copy;
    uintptr_t top_of_stack; /* what it awaits, if it is in an await */
    uint64_t fingerprint;
} chain_link;

static const py_frame *frame_of(const PyGenObject *generator)
{
    return (const py_frame *)((const char *)generator + GENERATOR_FRAME_OFFSET);
}

static bool is_generator(uintptr_t type)
{
    return type == ADDRESS(&PyCoro_Type) || type == ADDRESS(&PyGen_Type) ||
           type == ADDRESS(&PyAsyncGen_Type);
}

/* 0 if it is no wrapper's type. */
static size_t wrapped_offset(uintptr_t type)
{
    for (size_t i = 0; type != 0 && i < MAX_WRAPPER_TYPES; i++) {
        if (type == wrappers[i].type) {
            return wrappers[i].offset;
        }
    }
    return 0;
}

uintptr_t await_chain_unwrap(snapshot *snap, uintptr_t awaitable)
{
    for (int depth = 0; depth < MAX_WRAPPERS_IN_A_ROW; depth++) {
        uintptr_t type = object_type(snap, awaitable);
        if (is_generator(type)) {
            return awaitable;
        }
        size_t offset = wrapped_offset(type);
        if (offset == 0) {
            break;
        }
        awaitable = snapshot_word(snap, awaitable, offset);
    }
    return 0;
}

uintptr_t await_chain_unwrap_in_place(uintptr_t awaitable)
{
    for (int depth = 0; awaitable != 0 && depth < MAX_WRAPPERS_IN_A_ROW; depth++) {
        size_t offset = wrapped_offset(ADDRESS(Py_TYPE((PyObject *)awaitable)));
        if (offset == 0) {
            break;
        }
        awaitable = word_at((const void *)awaitable, offset);
    }
    return awaitable;
}

static chain_link read_link(snapshot *snap, uintptr_t generator)
{
    chain_link link = {.status = TASK_TORN};
    link.copy = snapshot_get(snap, generator, GENERATOR_FRAME_OFFSET + FRAME_HEAD_BYTES,
                             OBJECT_AHEAD_BYTES);
    if (link.copy == NULL || !is_generator(ADDRESS(link.copy->ob_base.ob_type))) {
        return link;
    }
    const py_frame *frame = frame_of(link.copy);
    if (generator_is_suspended(link.copy)) {
        size_t offset = generator_awaited_offset(frame, generator);
        if (offset < MAX_GENERATOR_BYTES) {
            link.top_of_stack = slot_object(snapshot_word(snap, generator, offset));
        }
    } else if (link.copy->gi_frame_state != FRAME_CREATED) {
        link.status = link.copy->gi_frame_state == FRAME_EXECUTING ? TASK_EXECUTING : TASK_GONE;
        return link;
    }
    link.status = TASK_SUSPENDED;
    link.fingerprint = hash_mix(frame_instruction(frame), link.top_of_stack) | 1;
    return link;
}

/* A generator may also be suspended at a plain yield, where its top of stack can be anything. */
static bool is_in_await(const PyGenObject *generator, code_position at)
{
#if PY_AT_LEAST(13)
    (void)at;
    return generator->gi_frame_state > FRAME_SUSPENDED;
#else
    return generator->ob_base.ob_type == &PyCoro_Type ||
           code_instruction_kind(at) == INSTRUCTION_AWAITS;
#endif
}

uintptr_t task_frame_known_variable(snapshot *snap, const task_frame *frame)
{
    return frame_variable(snap, frame->address,
                          known_code_at(frame->at.code->address).variables[0]);
}

task_status await_chain_add_greenlet(frame_pool *pool, snapshot *snap, await_chain *chain,
                                     uintptr_t top_frame)
{
    greenlet_walk walk;
    if (!greenlet_walk_start(snap, top_frame, &walk)) {
        return TASK_TORN;
    }
    task_frame *frames = &pool->frames[pool->count];
    size_t count = 0;
    bool has_positions = true;
    for (size_t steps = 0; walk.next != 0 && steps < MAX_CHAIN; steps++) {
        if (pool->count + count == POOL_FRAMES || !greenlet_walk_step(snap, &walk)) {
            return TASK_TORN;
        }
        /* If this is deferred the walk goes on, so that one round fetches all the code. */
        stack_frame frame = stack_frame_of(walk.address, walk.copy);
        has_positions &= code_position_of(pool->codes, snap, walk.copy, &frame.at);
        if (has_positions && frame_has_started(&frame)) {
            frames[count] = (task_frame){frame.at, &frames[count + 1], walk.address, 0};
            count++;
        }
    }
    if (!has_positions || count == 0) {
        return TASK_TORN;
    }
    frames[count - 1].caller = chain->innermost;
    pool->count += count;
    chain->innermost = frames;
    chain->depth += count;
    chain->lost_callers |= walk.next != 0;
    return TASK_SUSPENDED;
}

/* SQLAlchemy's coroutine awaits on behalf of a greenlet, whose frames say what for. */
static task_status add_driven_greenlet(frame_pool *pool, snapshot *snap, await_chain *chain)
{
    const task_frame *last = chain->innermost;
    greenlet_head driven;
    bool has_one = last != NULL && code_has_role(last->at.code->address, ROLE_DRIVES_GREENLET) &&
                   greenlet_read(snap, task_frame_known_variable(snap, last), &driven) &&
                   driven.top_frame != 0;
    return has_one ? await_chain_add_greenlet(pool, snap, chain, driven.top_frame) : TASK_SUSPENDED;
}

task_status await_chain_follow(frame_pool *pool, snapshot *snap, await_chain *chain)
{
    for (size_t deferrals = snapshot_deferrals(snap);;) {
        if (add_driven_greenlet(pool, snap, chain) == TASK_TORN ||
            snapshot_deferrals(snap) != deferrals || pool->count == POOL_FRAMES) {
            return TASK_TORN;
        }
        uintptr_t generator = await_chain_unwrap(snap, chain->next_link);
        chain->lost_frames = generator != 0 && chain->depth >= MAX_CHAIN;
        if (generator == 0 || chain->lost_frames) {
            return TASK_SUSPENDED;
        }
        chain_link link = read_link(snap, generator);
        code_position at;
        bool is_alive = link.status == TASK_SUSPENDED || link.status == TASK_EXECUTING;
        bool has_position =
            is_alive && code_position_of(pool->codes, snap, frame_of(link.copy), &at);
        if (snapshot_deferrals(snap) != deferrals) {
            snapshot_want(snap, link.top_of_stack, OBJECT_AHEAD_BYTES); /* saves a round */
            return TASK_TORN;
        }
        if (link.status != TASK_SUSPENDED && chain->depth > 0) {
            return TASK_TORN;
        }
        if (!has_position) {
            return link.status == TASK_SUSPENDED ? TASK_TORN : link.status;
        }
        if (code_has_role(at.code->address, ROLE_AWAITS_FUTURE)) {
            return TASK_SUSPENDED; /* asyncio's own futures have no frame either */
        }
        task_frame *frame = &pool->frames[pool->count++];
        *frame = (task_frame){at, chain->innermost, generator + GENERATOR_FRAME_OFFSET,
                              link.fingerprint};
        chain->innermost = frame;
        chain->depth++;
        if (link.status == TASK_EXECUTING) {
            return TASK_EXECUTING;
        }
        chain->handles_exception |= is_exception(link.copy->gi_exc_state.exc_value);
        chain->next_link = is_in_await(link.copy, at) ? link.top_of_stack : 0;
    }
}

void await_chain_want(snapshot *snap, const await_chain *chain)
{
    for (const task_frame *frame = chain->innermost; frame != NULL; frame = frame->caller) {
        if (frame->fingerprint != 0) {
            snapshot_want(snap, frame->address - GENERATOR_FRAME_OFFSET, OBJECT_AHEAD_BYTES);
        }
    }
}

bool await_chain_is_unchanged(snapshot *snap, const await_chain *chain)
{
    for (const task_frame *frame = chain->innermost; frame != NULL; frame = frame->caller) {
        if (frame->fingerprint != 0 &&
            read_link(snap, frame->address - GENERATOR_FRAME_OFFSET).fingerprint !=
                frame->fingerprint) {
            return false;
        }
    }
    return true;
}
