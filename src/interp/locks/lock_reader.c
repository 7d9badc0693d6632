#include "interp/cpython.h"

#include "interp/locks/lock_reader.h"

#include "interp/objects.h"
#include "interp/stack/frames.h"

enum {
    MAX_CLASSES = 1024,
    MAX_BASES = 8,
    RLOCK_OWNER_OFFSET = sizeof(PyObject) + WORD_BYTES, /* no header has its layout */
};

static const struct {
    const char *name;
    lock_class found;
} CLASSES[] = {
    {"_thread.lock", CLASS_C_LOCK},  {"_thread.RLock", CLASS_C_RLOCK},
    {"Lock", CLASS_PYTHON_LOCK},     {"LockType", CLASS_PYTHON_LOCK},
    {"_RLock", CLASS_PYTHON_LOCK},   {"Semaphore", CLASS_PYTHON_LOCK},
    {"Condition", CLASS_CONDITION},  {"_GeneratorContextManagerBase", CLASS_GENERATOR_MANAGER},
    {"Timeout", CLASS_TIMEOUT},      /* asyncio's, async_timeout's, gevent's */
    {"timeout", CLASS_TIMEOUT},      /* asgiref's, and async_timeout's before 4 */
    {"CancelScope", CLASS_TIMEOUT},  /* AnyIO's, Trio's */
    {"TimerContext", CLASS_TIMEOUT}, /* aiohttp's */
};

#define ROW(module, name, function)                                                                \
    {{(module), sizeof(module) - 1}, {(name), sizeof(name) - 1}, FUNCTION_##function}

static const struct {
    text module, name;
    waiting_function function;
} FUNCTIONS[] = {
    ROW("threading", "Condition.__enter__", FORWARDS),
    ROW("threading", "Condition._acquire_restore", FORWARDS),
    ROW("threading", "Condition.wait_for", FORWARDS),
    ROW("threading", "Condition.wait", WAITS_ON_CONDITION),
    ROW("threading", "_RLock.acquire", ACQUIRES_LOCK),
    ROW("threading", "_RLock._acquire_restore", ACQUIRES_LOCK),
    ROW("threading", "Semaphore.acquire", ACQUIRES_SEMAPHORE),
    ROW("threading", "Event.wait", WAITS_FOR_WORK),
    ROW("threading", "Barrier.wait", WAITS_FOR_WORK),
    ROW("threading", "Barrier._wait", WAITS_FOR_WORK),
    ROW("threading", "_shutdown", WAITS_FOR_WORK),
    ROW("threading", "Thread._wait_for_tstate_lock", WAITS_FOR_WORK),
    ROW("threading", "Thread.join", JOINS_THREAD),
    ROW("queue", "Queue.get", WAITS_FOR_WORK),
    ROW("queue", "_PySimpleQueue.get", WAITS_FOR_WORK),
    ROW("concurrent.futures._base", "Future.result", WAITS_FOR_JOB),
    ROW("concurrent.futures._base", "Future.exception", WAITS_FOR_JOB),
    ROW("concurrent.futures.thread", "_worker", IS_WORKER),
    ROW("concurrent.futures.thread", "_WorkItem.run", RUNS_JOB),
    ROW("asyncio.locks", "_ContextManagerMixin.__aenter__", ENTERS_ASYNC_BLOCK),
    ROW("asyncio.locks", "Condition.wait_for", FORWARDS),
    ROW("asyncio.locks", "Condition.wait", WAITS_ON_CONDITION),
    ROW("asyncio.locks", "Lock.acquire", SUSPENDS_FOR_LOCK),
    ROW("asyncio.locks", "Semaphore.acquire", ACQUIRES_SEMAPHORE),
    ROW("asyncio.tasks", "wait_for", WAITS_FOR_TASKS),
    ROW("asyncio.tasks", "_wait", WAITS_FOR_TASKS),
    ROW("asyncio.tasks", "as_completed.<locals>._wait_for_one", MAY_TIME_OUT),
    ROW("asyncio.tasks", "_AsCompletedIterator._wait_for_one", MAY_TIME_OUT),
    ROW("gevent.timeout", "with_timeout", MAY_TIME_OUT),
    ROW("gevent.thread", "LockType.acquire", SUSPENDS_FOR_LOCK),
    /* These pools park an idle worker on a plain lock. */
    ROW("gevent._threading", "acquire_with_timeout", WAITS_FOR_WORK),
    ROW("trio._core._thread_cache", "WorkerThread._work", WAITS_FOR_WORK),
};

waiting_function waiting_function_of(const code_info *code)
{
    for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++) {
        if (text_equal(code->name, FUNCTIONS[i].name) &&
            text_equal(code->module, FUNCTIONS[i].module)) {
            return FUNCTIONS[i].function;
        }
    }
    return FUNCTION_OTHER;
}

/* `snap` does not defer. */
static lock_class find_class(snapshot *snap, uintptr_t type)
{
    for (int depth = 0; type != 0 && depth < MAX_BASES; depth++) {
        for (size_t i = 0; i < sizeof CLASSES / sizeof *CLASSES; i++) {
            if (type_is_named(snap, type, CLASSES[i].name)) {
                return CLASSES[i].found;
            }
        }
        type = snapshot_word(snap, type, offsetof(PyTypeObject, tp_base));
    }
    return CLASS_OTHER;
}

lock_class lock_class_of(lock_reader *reader, snapshot *snap, uintptr_t object)
{
    uintptr_t type = object_type(snap, object);
    uint32_t found;
    if (type == 0 || type % WORD_BYTES != 0) {
        return CLASS_OTHER;
    }
    if (id_memo_get(&reader->classes, type, &found)) {
        return (lock_class)found;
    }
    uint64_t trouble = snapshot_failures(snap) + snapshot_deferrals(snap);
    found = find_class(snap, type);
    if (snapshot_failures(snap) + snapshot_deferrals(snap) == trouble && !snapshot_is_full(snap) &&
        reader->classes.count < 2 * (size_t)MAX_CLASSES) {
        id_memo_put(&reader->classes, type, found);
    }
    return (lock_class)found;
}

void lock_reader_trim(lock_reader *reader)
{
    site_cache_trim(&reader->sites);
    if (reader->classes.count >= MAX_CLASSES) {
        addr_map_clear(&reader->classes);
    }
}

void lock_reader_free(lock_reader *reader)
{
    site_cache_free(&reader->sites);
    addr_map_free(&reader->classes);
}

uintptr_t method_owner(snapshot *snap, uintptr_t object)
{
    uintptr_t type = object_type(snap, object);
    if (type == ADDRESS(&PyCFunction_Type) || type == ADDRESS(&PyCMethod_Type)) {
        return snapshot_word(snap, object, offsetof(PyCFunctionObject, m_self));
    }
    return type == ADDRESS(&PyMethod_Type)
               ? snapshot_word(snap, object, offsetof(PyMethodObject, im_self))
               : object;
}

uint64_t rlock_owner(snapshot *snap, uintptr_t lock)
{
    return snapshot_word(snap, lock, RLOCK_OWNER_OFFSET);
}

bool task_lock_is_free(snapshot *snap, uintptr_t lock)
{
    return object_attribute(snap, lock, layout.keys.locked).value == ADDRESS(Py_False);
}

bool task_lock_has_waiters(lock_reader *reader, snapshot *snap, uintptr_t lock)
{
    uintptr_t waiters = lock_class_of(reader, snap, lock) == CLASS_PYTHON_LOCK
                            ? object_attribute(snap, lock, layout.keys.waiters).value
                            : 0;
    return waiters != 0 && waiters != ADDRESS(Py_None) &&
           type_is_named(snap, object_type(snap, waiters), "collections.deque") &&
           snapshot_word(snap, waiters, offsetof(PyVarObject, ob_size)) > 0;
}

static frame_cursor settle(frame_cursor frames)
{
    if (frames.stack != NULL && frames.index < frames.stack->depth) {
        frames.address = frames.stack->frames[frames.index].address;
        frames.at = frames.stack->frames[frames.index].at;
    } else if (frames.frame != NULL) {
        frames.address = frames.frame->address;
        frames.at = frames.frame->at;
    } else {
        frames.address = 0;
    }
    return frames;
}

frame_cursor frames_of_thread(const py_stack *stack)
{
    return settle((frame_cursor){.stack = stack});
}

frame_cursor frames_of_task(const task_frame *innermost)
{
    return settle((frame_cursor){.frame = innermost});
}

void frame_cursor_advance(frame_cursor *frames)
{
    frames->index++;
    frames->frame = frames->frame != NULL ? frames->frame->caller : NULL;
    *frames = settle(*frames);
}

uintptr_t cursor_variable(snapshot *snap, const frame_cursor *frames, size_t number)
{
    return cell_contents(snap, frame_variable(snap, frames->address, number));
}
