#include "interp/cpython.h"

#include "interp/locks/waits.h"

#include "interp/objects.h"
#include "os/clock.h"

enum {
    MAX_LIBRARY_FRAMES = 8,
    MAX_ARGUMENTS = 3, /* of an acquire(), with its `self` */
    OPERANDS = 2 + MAX_ARGUMENTS,
};

/* The leaf's operands. They are usually in the copy of the stack, and then need no read. */
static bool read_operands(snapshot *snap, const thread_state *thread, const stack_frame *leaf,
                          const code_site *site, uintptr_t operands[OPERANDS])
{
    size_t count = site->kind == SITE_ENTER               ? 1
                   : site->argument_count > MAX_ARGUMENTS ? 2
                                                          : 2 + (size_t)site->argument_count;
    uintptr_t first = leaf->address + FRAME_HEAD_BYTES + ((size_t)site->slot * WORD_BYTES);
    uintptr_t start = first > thread->chunk && first < thread->chunk_top ? thread->chunk : first;
    const char *copy = snapshot_get(snap, start, first - start + (count * WORD_BYTES), 0);
    for (size_t i = 0; i < OPERANDS; i++) {
        operands[i] = copy != NULL && i < count
                          ? slot_object(word_at(copy, first - start + (i * WORD_BYTES)))
                          : 0;
    }
    return copy != NULL;
}

/* True for `blocking`, and -1 for `timeout`, in whichever order. */
static bool means_no_timeout(snapshot *snap, uintptr_t argument)
{
    const char *copy = snapshot_get(snap, argument, sizeof(PyFloatObject), 0);
    return argument == ADDRESS(Py_True) || argument == layout.minus_one ||
           (copy != NULL && ((const PyObject *)copy)->ob_type == &PyFloat_Type &&
            ((const PyFloatObject *)copy)->ob_fval == -1);
}

/* The object whose method in C is being called. Sets *first to the operand that follows it.
 *
 * A thread can also lose the GIL just after a call, with its instruction unchanged. The result has
 * replaced the first operand by then, so both of the first two are checked. */
static uintptr_t callee_owner(snapshot *snap, code_site *site, const uintptr_t operands[OPERANDS],
                              size_t *first)
{
    bool has_self = operands[0] != 0 && operands[1] != 0;
    uintptr_t callable = has_self || PY_AT_LEAST(13) ? operands[0] : operands[1];
    if (callable == 0 || callable == site->plain_callable ||
        (!PY_AT_LEAST(13) && operands[1] == 0)) {
        return 0;
    }
    uintptr_t type = object_type(snap, callable);
    *first = 2;
    if (type == ADDRESS(&PyMethodDescr_Type)) {
        *first += !has_self;
        return operands[*first - 1];
    }
    return !has_self && type != ADDRESS(&PyMethod_Type) && method_owner(snap, callable) != callable
               ? method_owner(snap, callable)
               : 0;
}

/* Most threads rest in a function that lives for ever, such as time.sleep or socket.recv. */
static void remember_plain_callable(snapshot *snap, code_site *site,
                                    const uintptr_t operands[OPERANDS], uintptr_t owner)
{
    uintptr_t callable = operands[0] != 0 ? operands[0] : operands[1];
    uintptr_t type = object_type(snap, owner);
    bool is_descriptor = object_type(snap, callable) == ADDRESS(&PyMethodDescr_Type);
    /* A torn read can show any object beside a lock's method, so the method's own class decides. */
    if (type != 0 &&
        (is_descriptor
             ? type_derives_from(snap, type,
                                 snapshot_word(snap, callable, offsetof(PyDescrObject, d_type)))
             : type == ADDRESS(&PyModule_Type))) {
        site->plain_callable = callable;
    }
}

static uintptr_t owner_of(snapshot *snap, code_site *site, const uintptr_t operands[OPERANDS],
                          size_t *first)
{
    return site->kind == SITE_ENTER ? method_owner(snap, operands[0])
                                    : callee_owner(snap, site, operands, first);
}

/* A thread can move on while it is read. It may then have taken the GIL, and be passing through a
 * free lock. Or its bound method has been freed, and the next at that address is a lock's. So it is
 * read again, and must not run meanwhile; except that with no GIL, a waiter spins at first. */
static bool is_still_at(snapshot *fresh, const thread_state *thread, const stack_frame *leaf,
                        code_site *site, uintptr_t owner)
{
    static const thread_state uncopied;
    uintptr_t operands[OPERANDS];
    gil_state gil;
    int64_t before_ns;
    int64_t after_ns;
    snapshot_reset(fresh, false);
    return clock_thread_cpu_ns(thread->tid, &before_ns) && gil_read(fresh, &gil) &&
           read_operands(fresh, &uncopied, leaf, site, operands) &&
           owner_of(fresh, site, operands, &(size_t){0}) == owner &&
           snapshot_word(fresh, leaf->address, FRAME_INSTRUCTION_OFFSET) ==
               frame_instruction(leaf->copy) &&
           (thread_runs_python(thread, &gil)
                ? !gil.enabled
                : clock_thread_cpu_ns(thread->tid, &after_ns) && after_ns == before_ns);
}

/* A lock's other methods keep the GIL, so a thread that rests in one of them is acquiring it. */
static blocking_wait wait_in_c(lock_reader *reader, snapshot *snap, const thread_state *thread,
                               const stack_frame *leaf)
{
    code_site *site = site_at(&reader->sites, snapshot_reader(snap), leaf->at);
    uintptr_t operands[OPERANDS];
    if (site == NULL || site->kind == SITE_OTHER ||
        !read_operands(snap, thread, leaf, site, operands)) {
        return (blocking_wait){0};
    }
    size_t first = OPERANDS;
    uint64_t failures = snapshot_failures(snap);
    uintptr_t owner = owner_of(snap, site, operands, &first);
    lock_class found = lock_class_of(reader, snap, owner);
    if (found != CLASS_C_LOCK && found != CLASS_C_RLOCK) {
        if (site->kind == SITE_CALL && owner != 0 && snapshot_failures(snap) == failures) {
            remember_plain_callable(snap, site, operands, owner);
        }
        return (blocking_wait){0};
    }
    if (!is_still_at(reader->sites.scratch, thread, leaf, site, owner)) {
        return (blocking_wait){0};
    }
    blocking_wait wait = {.object = owner,
                          .kind = WAIT_FOR_LOCK,
                          .has_timeout = site->argument_count > MAX_ARGUMENTS,
                          .is_for_rlock = found == CLASS_C_RLOCK};
    for (size_t i = first; i < OPERANDS && operands[i] != 0; i++) {
        wait.has_timeout |= !means_no_timeout(snap, operands[i]);
    }
    return wait;
}

static blocking_wait wait_for_self(snapshot *snap, const frame_cursor *frames, wait_kind kind,
                                   bool has_timeout)
{
    uintptr_t self = cursor_variable(snap, frames, 0);
    return (blocking_wait){
        .object = self, .kind = self != 0 ? kind : WAIT_NONE, .has_timeout = has_timeout};
}

static bool has_timeout_argument(snapshot *snap, const frame_cursor *frames)
{
    return cursor_variable(snap, frames, 1) != ADDRESS(Py_None);
}

/* Condition.wait() sleeps on a private lock until it is notified, and then takes its own again. */
static bool is_for_own_lock(snapshot *snap, const frame_cursor *frames, const blocking_wait *wait)
{
    uintptr_t condition = cursor_variable(snap, frames, 0);
    return wait->object == object_attribute(snap, condition, layout.keys.lock).value;
}

/* The library's primitives are built on each other, so the outermost says what the wait is for.
 * Leaves the cursor at the first frame that is not the library's. */
static blocking_wait outermost_wait(snapshot *snap, frame_cursor *frames, blocking_wait wait)
{
    for (int i = 0; frames->address != 0 && i < MAX_LIBRARY_FRAMES; i++) {
        switch (waiting_function_of(frames->at.code)) {
        case FUNCTION_FORWARDS:
        case FUNCTION_SUSPENDS_FOR_LOCK:
            break;
        case FUNCTION_ENTERS_ASYNC_BLOCK:
            wait.enters_block = true;
            break;
        case FUNCTION_ACQUIRES_LOCK:
            wait = wait_for_self(snap, frames, WAIT_FOR_LOCK, wait.has_timeout);
            break;
        case FUNCTION_ACQUIRES_SEMAPHORE:
            wait = wait_for_self(snap, frames, WAIT_FOR_SEMAPHORE, true);
            break;
        case FUNCTION_WAITS_ON_CONDITION:
            wait.kind = is_for_own_lock(snap, frames, &wait) ? wait.kind : WAIT_NONE;
            wait.has_timeout = false; /* its own is only for the notification */
            break;
        case FUNCTION_WAITS_FOR_WORK:
            wait.kind = WAIT_NONE;
            break;
        case FUNCTION_JOINS_THREAD:
            wait = wait_for_self(snap, frames, WAIT_FOR_THREAD, has_timeout_argument(snap, frames));
            break;
        case FUNCTION_WAITS_FOR_JOB:
            wait = wait_for_self(snap, frames, WAIT_FOR_JOB, has_timeout_argument(snap, frames));
            break;
        default:
            return wait;
        }
        frame_cursor_advance(frames);
    }
    return wait;
}

static blocking_wait finish(lock_reader *reader, snapshot *snap, frame_cursor frames,
                            blocking_wait innermost, text *name)
{
    blocking_wait wait = outermost_wait(snap, &frames, innermost);
    if (!is_contention(&wait)) {
        return wait.kind != WAIT_NONE ? wait : (blocking_wait){0};
    }
    *name = TEXT("");
    if (frames.address != 0) {
        const code_site *site = site_at(&reader->sites, snapshot_reader(snap), frames.at);
        wait.enters_block |= site != NULL && site->enters_block;
        *name = site_name(&reader->sites, snapshot_reader(snap), frames.at);
    }
    if (name->size == 0) {
        *name = wait.kind == WAIT_FOR_LOCK ? TEXT("<lock>") : TEXT("<semaphore>");
    }
    return wait;
}

blocking_wait wait_of_thread(lock_reader *reader, snapshot *snap, const thread_state *thread,
                             const py_stack *stack, text *name)
{
    if (stack->depth == 0) {
        return (blocking_wait){0};
    }
    blocking_wait wait = wait_in_c(reader, snap, thread, &stack->frames[0]);
    /* From 3.13 a join takes no lock. */
    return wait.kind != WAIT_NONE ||
                   waiting_function_of(stack->frames[0].at.code) == FUNCTION_JOINS_THREAD
               ? finish(reader, snap, frames_of_thread(stack), wait, name)
               : wait;
}

blocking_wait wait_of_task(lock_reader *reader, snapshot *snap, const await_chain *chain,
                           text *name)
{
    frame_cursor frames = frames_of_task(chain->innermost);
    waiting_function function =
        frames.address != 0 && frames.at.unit > (int32_t)frames.at.code->first_traceable
            ? waiting_function_of(frames.at.code)
            : FUNCTION_OTHER; /* as a task that has not started is not waiting yet */
    if (function != FUNCTION_SUSPENDS_FOR_LOCK && function != FUNCTION_ACQUIRES_SEMAPHORE) {
        return (blocking_wait){0};
    }
    /* gevent's has the arguments `blocking` and `timeout`, and turns -1 into None. */
    bool has_timeout = function == FUNCTION_SUSPENDS_FOR_LOCK && !frames.at.code->is_coroutine &&
                       cursor_variable(snap, &frames, 2) != ADDRESS(Py_None);
    return finish(reader, snap, frames, wait_for_self(snap, &frames, WAIT_FOR_LOCK, has_timeout),
                  name);
}
