#include "interp/cpython.h"

#include "interp/layout.h"

interp_layout layout;

bool layout_learn_key(dict_key *key, const char *name)
{
    PyObject *string = PyUnicode_InternFromString(name);
    if (string == NULL) {
        PyErr_Clear();
        return false;
    }
    *key = (dict_key){ADDRESS(string), (uint64_t)PyObject_Hash(string)};
    return true;
}

static bool learn_keys(void)
{
    return layout_learn_key(&layout.keys.module_name, "__name__") &&
           layout_learn_key(&layout.keys.name, "_name") &&
           layout_learn_key(&layout.keys.active, "_active") &&
           layout_learn_key(&layout.keys.main_thread, "_main_thread") &&
           layout_learn_key(&layout.keys.running_loop, "__asyncio_running_event_loop__") &&
           layout_learn_key(&layout.keys.children, "_children") &&
           layout_learn_key(&layout.keys.public_name, "name") &&
           layout_learn_key(&layout.keys.thread_ident, "thread_ident") &&
           layout_learn_key(&layout.keys.lock, "_lock") &&
           layout_learn_key(&layout.keys.locked, "_locked") &&
           layout_learn_key(&layout.keys.waiters, "_waiters") &&
           layout_learn_key(&layout.keys.generator, "gen") &&
           layout_learn_key(&layout.keys.future, "future") &&
           layout_learn_key(&layout.keys.threads, "_threads") &&
           layout_learn_key(&layout.keys.work_queue, "_work_queue") &&
           layout_learn_key(&layout.keys.acquire, "acquire") &&
           layout_learn_key(&layout.keys.release, "release");
}

static bool matches_our_headers(void)
{
#if PY_AT_LEAST(13)
    const _Py_DebugOffsets *table = &_PyRuntime.debug_offsets;
    return table->version >> 16 == PY_VERSION_HEX >> 16 &&
           table->thread_state.next == offsetof(PyThreadState, next) &&
           table->thread_state.current_frame == offsetof(PyThreadState, current_frame) &&
           table->thread_state.native_thread_id == offsetof(PyThreadState, native_thread_id) &&
           table->thread_state.datastack_chunk == offsetof(PyThreadState, datastack_chunk) &&
           table->interpreter_frame.instr_ptr == offsetof(py_frame, instr_ptr) &&
           table->interpreter_frame.owner == offsetof(py_frame, owner) &&
           table->interpreter_frame.localsplus == offsetof(py_frame, localsplus) &&
           table->code_object.linetable == offsetof(PyCodeObject, co_linetable);
#else
    return Py_Version >> 16 == PY_VERSION_HEX >> 16;
#endif
}

static void learn_addresses(PyInterpreterState *interpreter)
{
    layout.interpreter = ADDRESS(interpreter);
#if PY_AT_LEAST(13)
    const _Py_DebugOffsets *table = &_PyRuntime.debug_offsets;
    layout.thread_list = layout.interpreter + table->interpreter_state.threads_head - WORD_BYTES;
    layout.gil = word_at(interpreter, table->interpreter_state.ceval_gil);
#elif PY_AT_LEAST(12)
    layout.thread_list = ADDRESS(&interpreter->threads);
    layout.gil = ADDRESS(interpreter->ceval.gil);
#else
    layout.thread_list = ADDRESS(&interpreter->threads);
    layout.gil = ADDRESS(&_PyRuntime.ceval.gil);
#endif
#if PY_AT_LEAST(15)
    layout.collecting_frame = layout.interpreter + table->interpreter_state.gc + table->gc.frame;
#endif
}

const char *layout_learn(void)
{
    if (layout.interpreter != 0) {
        return NULL;
    }
    if (!matches_our_headers()) {
        return "its table of offsets";
    }
    if (PyCode_Type.tp_basicsize != offsetof(PyCodeObject, co_code_adaptive)) {
        return "the bytecode";
    }
    if (!learn_keys()) {
        return "memory for a few strings";
    }
    layout.minus_one = ADDRESS(PyLong_FromLong(-1));
    learn_addresses(PyInterpreterState_Main());
    return NULL;
}
