#include "interp/cpython.h"

#include "interp/threads.h"

#include "interp/asyncio/asyncio_layout.h"
#include "interp/layout.h"
#include "interp/stack/copy_order.h"
#include "os/condition.h"

typedef struct _gil_runtime_state py_gil;

enum {
    THREAD_ATTACHED = 1 /* a value of PyThreadState.state */
};

bool thread_list_read(snapshot *snap, thread_list *out)
{
    const uint64_t *words = snapshot_get(snap, layout.thread_list, 2 * sizeof *words, 0);
    if (words != NULL) {
        *out = (thread_list){.last_id = words[0], .newest = words[1]};
    }
    return words != NULL;
}

static gil_state gil_of(const char *copy)
{
    gil_state gil = {
        .enabled = true,
        .locked = (int32_t)word_at(copy, offsetof(py_gil, locked)) == 1,
        .last_holder = word_at(copy, offsetof(py_gil, last_holder)),
        .switches = word_at(copy, offsetof(py_gil, switch_number)),
        .switch_interval_ns = (int64_t)(uint32_t)word_at(copy, offsetof(py_gil, interval)) * 1000,
    };
#ifdef Py_GIL_DISABLED
    gil.enabled = (int32_t)word_at(copy, offsetof(py_gil, enabled)) != 0;
#endif
    return gil;
}

bool gil_read(snapshot *snap, gil_state *out)
{
    const char *copy = snapshot_get(snap, layout.gil, offsetof(py_gil, cond), 0);
    if (copy != NULL) {
        *out = gil_of(copy);
    }
    return copy != NULL;
}

static void load_words(uintptr_t address, uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        words[i] = __atomic_load_n((const uint64_t *)address + i, __ATOMIC_RELAXED);
    }
}

void interpreter_peek(thread_list *list, gil_state *gil)
{
    uint64_t words[sizeof(py_gil) / WORD_BYTES];
    load_words(layout.thread_list, words, 2);
    *list = (thread_list){.last_id = words[0], .newest = words[1]};
    load_words(layout.gil, words, offsetof(py_gil, cond) / WORD_BYTES);
    *gil = gil_of((const char *)words);
}

bool thread_state_read_head(snapshot *snap, uintptr_t address, thread_state *out)
{
    size_t size = END_OF(PyThreadState, exc_state);
    const asyncio_layout *asyncio = learnt_asyncio;
    snapshot_enter_phase(snap, PHASE_STATE_AND_CHUNKS);
    const PyThreadState *copy = snapshot_get(
        snap, address,
        asyncio != NULL && asyncio->thread_bytes > size ? asyncio->thread_bytes : size, 0);
    if (copy == NULL || ADDRESS(copy->interp) != layout.interpreter) {
        return false;
    }
    *out = (thread_state){
        .address = address,
        .copy = copy,
        .memory = snapshot_reader(snap),
        .newer = ADDRESS(copy->prev),
        .older = ADDRESS(copy->next),
        .id = copy->id,
        .ident = copy->thread_id,
        .tid = (int32_t)copy->native_thread_id,
        .chunk = ADDRESS(copy->datastack_chunk),
        .chunk_top = ADDRESS(copy->datastack_top),
        .chunk_limit = ADDRESS(copy->datastack_limit),
        .context = ADDRESS(copy->context),
        .context_switches = copy->context_ver,
    };
    return true;
}

bool thread_state_read(snapshot *snap, uintptr_t address, thread_state *out)
{
    if (!thread_state_read_head(snap, address, out)) {
        return false;
    }
    const PyThreadState *copy = out->copy;
#if PY_AT_LEAST(13)
    out->top_frame = ADDRESS(copy->current_frame);
#else
    out->top_frame = snapshot_word(snap, ADDRESS(copy->cframe), offsetof(_PyCFrame, current_frame));
#endif
    return true;
}

bool thread_is_listed(snapshot *snap, const thread_state *thread)
{
    thread_list list;
    return (thread_list_read(snap, &list) && list.newest == thread->address) ||
           snapshot_word(snap, thread->newer, offsetof(PyThreadState, next)) == thread->address;
}

bool thread_runs_python(const thread_state *thread, const gil_state *gil)
{
#ifdef Py_GIL_DISABLED
    if (!gil->enabled) {
        return ((const PyThreadState *)thread->copy)->state == THREAD_ATTACHED;
    }
#endif
    return gil->locked && gil->last_holder == thread->address;
}

gil_demand thread_wants_gil(const thread_state *thread, const gil_state *gil)
{
    if (!gil->enabled) {
        return WANTS_GIL_NO;
    }
#if PY_AT_LEAST(15)
    return ((const PyThreadState *)thread->copy)->gil_requested ? WANTS_GIL_YES : WANTS_GIL_NO;
#else
    (void)thread;
    return WANTS_GIL_MAYBE;
#endif
}

bool thread_sleeps_for_gil(const thread_state *thread, uintptr_t futex)
{
    const py_gil *gil = (const py_gil *)layout.gil;
    return futex - layout.gil < sizeof *gil ||
           condition_owns_futex(thread->memory, &gil->switch_cond, futex) ||
           condition_owns_futex(thread->memory, &gil->cond, futex);
}

bool thread_still_has_frames(snapshot *snap, const thread_state *thread)
{
    uintptr_t top =
        snapshot_word(snap, thread->address + offsetof(PyThreadState, datastack_top), 0);
    uintptr_t chunk =
        snapshot_word(snap, thread->address + offsetof(PyThreadState, datastack_chunk), 0);
    return chunk != 0 && top - chunk > sizeof(_PyStackChunk) &&
           snapshot_word(snap, thread->address + offsetof(PyThreadState, id), 0) == thread->id;
}

bool thread_is_in_same_context(snapshot *snap, const thread_state *thread)
{
    return snapshot_word(snap, thread->address + offsetof(PyThreadState, context_ver), 0) ==
           thread->context_switches;
}
