/* exception_hook.c: holds a tool id of sys.monitoring, with a callback for RAISE, while any
 * recorder samples exceptions. RAISE rewrites no bytecode, so code that raises nothing runs as
 * before. */
#include "binding/binding.h"

#include "base/log.h"
#include "events/exception_events.h"
#include "interp/raised.h"
#include "os/clock.h"
#include "os/self.h"

#include <stdatomic.h>

enum {
    NO_TOOL = -1,
    EXCEPTION_ARGUMENT = 2, /* after the code and the offset */
};

#define MAX_WAIT_NS NS_PER_S

/* The other ids are set aside for debuggers, coverage, cProfile and optimizers, which may start
 * after us. ddtrace's tracer may want 3. */
static const int TOOL_IDS[] = {4, 3};

/* The process in which a thread is updating, or 0. Unlike a mutex, it needs no care at a fork. */
static _Atomic int32_t updating_process;
static int tool = NO_TOOL;
static PyObject *tool_name; /* its identity shows that an id is still ours */

typedef struct {
    raised_exception raised;
    char name[TYPE_NAME_BYTES];
} named_exception;

static text name_type(raised_exception *raised)
{
    return raised_type_name((PyTypeObject *)raised->type, ((named_exception *)raised)->name);
}

/* An error here would replace the application's exception. */
static PyObject *on_raise(PyObject *Py_UNUSED(self), PyObject *const *arguments, size_t flags,
                          PyObject *Py_UNUSED(names))
{
    if (PyVectorcall_NARGS(flags) > EXCEPTION_ARGUMENT &&
        raised_is_new(arguments[EXCEPTION_ARGUMENT])) {
        named_exception named;
        named.raised = (raised_exception){(uintptr_t)Py_TYPE(arguments[EXCEPTION_ARGUMENT]),
                                          raised_call_path(), name_type};
        exception_events_notify(&named.raised);
    }
    Py_RETURN_NONE;
}

/* The usual way to call a built-in function raises RecursionError at the limit. */
static PyObject *new_callback(void)
{
    static PyMethodDef method = {"on_raise", AS_METHOD(on_raise), METH_FASTCALL | METH_KEYWORDS,
                                 NULL};
    PyObject *callback = PyCFunction_New(&method, NULL);
    if (callback != NULL) {
        ((PyCFunctionObject *)callback)->vectorcall = on_raise;
    }
    return callback;
}

/* Takes over the result of a call. */
static bool succeeded(PyObject *result)
{
    Py_XDECREF(result);
    PyErr_Clear();
    return result != NULL;
}

static bool holds_tool(PyObject *monitoring)
{
    PyObject *name =
        tool != NO_TOOL ? PyObject_CallMethod(monitoring, "get_tool", "i", tool) : NULL;
    return succeeded(name) && name == tool_name;
}

static bool subscribe(PyObject *monitoring, PyObject *callback)
{
    PyObject *events = PyObject_GetAttrString(monitoring, "events");
    PyObject *event = events != NULL ? PyObject_GetAttrString(events, "RAISE") : NULL;
    bool ok = event != NULL && succeeded(PyObject_CallMethod(monitoring, "register_callback", "iOO",
                                                             tool, event, callback));
    if (ok && callback != Py_None) {
        ok = succeeded(PyObject_CallMethod(monitoring, "set_events", "iO", tool, event));
    }
    Py_XDECREF(event);
    Py_XDECREF(events);
    PyErr_Clear();
    return ok;
}

/* Before 3.14, freeing an id leaves its events and callbacks in place. */
static void release(PyObject *monitoring)
{
    if (holds_tool(monitoring)) {
        succeeded(PyObject_CallMethod(monitoring, "set_events", "ii", tool, 0));
        subscribe(monitoring, Py_None);
        succeeded(PyObject_CallMethod(monitoring, "free_tool_id", "i", tool));
    }
    tool = NO_TOOL;
}

/* Returns NULL, or why it could not. */
static const char *acquire(PyObject *monitoring)
{
    if (holds_tool(monitoring)) {
        return NULL;
    }
    tool = NO_TOOL;
    tool_name = tool_name != NULL ? tool_name : PyUnicode_FromString("ddprof-native");
    PyObject *callback = tool_name != NULL ? new_callback() : NULL;
    if (callback == NULL) {
        return "out of memory";
    }
    for (size_t i = 0; tool == NO_TOOL && i < sizeof TOOL_IDS / sizeof *TOOL_IDS; i++) {
        if (succeeded(
                PyObject_CallMethod(monitoring, "use_tool_id", "iO", TOOL_IDS[i], tool_name))) {
            tool = TOOL_IDS[i];
        }
    }
    const char *obstacle = NULL;
    if (tool == NO_TOOL) {
        obstacle = "other tools hold both of sys.monitoring's spare ids, 3 and 4";
    } else if (!subscribe(monitoring, callback)) {
        obstacle = "sys.monitoring refused our callback";
        release(monitoring);
    }
    Py_DECREF(callback);
    return obstacle;
}

static void set_hook(bool is_wanted)
{
    static atomic_flag has_reported = ATOMIC_FLAG_INIT;
    PyObject *monitoring = Py_XNewRef(PySys_GetObject("monitoring"));
    const char *obstacle = NULL;
    if (monitoring == NULL) {
        obstacle = "that needs sys.monitoring, which came with Python 3.12";
    } else if (is_wanted) {
        obstacle = acquire(monitoring);
    } else {
        release(monitoring);
    }
    Py_XDECREF(monitoring);
    exception_events_set_hooked(is_wanted && obstacle == NULL);
    if (is_wanted && obstacle != NULL && !atomic_flag_test_and_set(&has_reported)) {
        log_message(LOG_WARNING, NULL, "exceptions are not counted: %s", obstacle);
    }
}

/* An audit hook runs in the middle of an update, and may give up the GIL or start a recorder. The
 * wait is bounded for the latter. Whoever is updating then makes the change. */
static bool begin_update(void)
{
    int32_t process = process_id();
    int64_t deadline_ns = clock_monotonic_ns() + MAX_WAIT_NS;
    while (atomic_exchange(&updating_process, process) == process) {
        if (clock_monotonic_ns() >= deadline_ns) {
            return false;
        }
        Py_BEGIN_ALLOW_THREADS
        clock_sleep_ns(100 * NS_PER_US);
        Py_END_ALLOW_THREADS
    }
    return true;
}

void exception_hook_update(void)
{
    static _Atomic bool was_ever_wanted;
    if (!was_ever_wanted && !exception_events_are_wanted()) {
        return;
    }
    was_ever_wanted = true;
    if (!begin_update()) {
        return;
    }
    PyObject *theirs[3];
    PyErr_Fetch(&theirs[0], &theirs[1], &theirs[2]);
    bool is_wanted;
    do {
        is_wanted = exception_events_are_wanted();
        set_hook(is_wanted);
    } while (is_wanted != exception_events_are_wanted());
    PyErr_Restore(theirs[0], theirs[1], theirs[2]);
    updating_process = 0;
}
