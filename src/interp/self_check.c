#include "interp/cpython.h"

#include "interp/self_check.h"

#include "base/log.h"
#include "base/private_heap.h"
#include "interp/contexts.h"
#include "interp/objects.h"
#include "interp/stack/code_identity.h"
#include "interp/stack/frames.h"

static bool frame_matches(const py_stack *stack, PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    const code_position *at = &stack->frames[0].at;
    bool matches = stack->depth > 0 && at->code->address == ADDRESS(code) &&
                   at->unit * CODE_UNIT_BYTES == PyFrame_GetLasti(frame) &&
                   (code_source_position(*at).line == PyFrame_GetLineNumber(frame));
    Py_DECREF(code);
    return matches;
}

static bool read_current_stack(snapshot *snap, code_cache *codes, const thread_state *self,
                               py_stack *stack)
{
    bool is_complete = false;
    for (int attempt = 0; attempt < CALLS_PER_SITE && !is_complete; attempt++) {
        is_complete = stack_read(snap, codes, self, stack) && !stack->has_torn_leaf;
    }
    return is_complete;
}

static const char *check_stack(snapshot *snap, safe_reader *reader, const thread_state *self)
{
    code_cache *codes = code_cache_new(reader);
    py_stack *stack = private_calloc(1, sizeof *stack);
    PyFrameObject *frame = PyEval_GetFrame();
    const char *problem = NULL;
    if (codes == NULL || stack == NULL) {
        problem = "memory for a stack";
    } else if (!read_current_stack(snap, codes, self, stack) ||
               (frame != NULL && !frame_matches(stack, frame))) {
        problem = "the running frame";
    }
    private_free(stack);
    code_cache_free(codes);
    return problem;
}

static const char *check_thread(snapshot *snap, safe_reader *reader)
{
    PyThreadState *current = PyThreadState_Get();
    thread_state self;
    thread_list list;
    gil_state gil;
    if (!thread_state_read(snap, ADDRESS(current), &self) ||
        self.id != PyThreadState_GetID(current) || self.ident != PyThread_get_thread_ident()) {
        return "the thread's state";
    }
    if (!thread_list_read(snap, &list) || list.last_id < self.id ||
        list.last_id > UINT64_C(1) << 44 || list.newest == 0) {
        return "the list of threads";
    }
    if (!gil_read(snap, &gil) || (gil.enabled && !thread_runs_python(&self, &gil))) {
        return "the GIL";
    }
    PyObject *builtins = PyEval_GetBuiltins();
    if (PyDict_CheckExact(builtins) &&
        dict_item(snap, ADDRESS(builtins), layout.keys.module_name) !=
            ADDRESS(PyDict_GetItemString(builtins, "__name__"))) {
        return "a dictionary's items";
    }
    return check_stack(snap, reader, &self);
}

static void check_contexts(snapshot *snap)
{
    PyObject *variable = PyContextVar_New("probe", NULL);
    snapshot_reset(snap, false);
    if (variable == NULL || !contexts_learn(snap, variable)) {
        PyErr_Clear();
        log_message(LOG_WARNING, NULL,
                    "profiles will lack spans and labels: cannot find a context variable");
    }
    Py_XDECREF(variable);
}

const char *interp_prepare(safe_reader *reader)
{
    static bool passed;
    if (passed) {
        return NULL;
    }
    const char *problem = layout_learn();
    if (problem != NULL) {
        return problem;
    }
    code_identity_install();
    snapshot *snap = snapshot_new(reader);
    problem = snap != NULL ? check_thread(snap, reader) : "memory for a snapshot";
    if (problem == NULL) {
        check_contexts(snap);
    }
    snapshot_free(snap);
    passed = problem == NULL;
    return problem;
}

bool interp_is_finalizing(void)
{
#if PY_AT_LEAST(13)
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}
