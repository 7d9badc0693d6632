#include "interp/cpython.h"

#include "interp/thread_names.h"

#include <stdatomic.h>

static _Atomic uintptr_t threading_globals;
static _Atomic uintptr_t bootstrap_code;

bool thread_names_learn(snapshot *snap, PyObject *globals, PyObject *bootstrap, PyObject *probe,
                        PyObject *name)
{
    if (object_attribute(snap, ADDRESS(probe), layout.keys.name).value != ADDRESS(name)) {
        return false;
    }
    bootstrap_code = ADDRESS(Py_NewRef(bootstrap));
    threading_globals = ADDRESS(Py_NewRef(globals));
    return true;
}

uintptr_t thread_object_of(const py_stack *stack)
{
    const stack_frame *root = stack->depth > 0 ? &stack->frames[stack->depth - 1] : NULL;
    return root != NULL && root->at.code->address == bootstrap_code
               ? slot_object(word_at(root->copy, FRAME_HEAD_BYTES))
               : 0;
}

bool thread_name_read(snapshot *snap, uintptr_t object, uint64_t ident, bool is_main,
                      short_name *out, object_slot *slot)
{
    uintptr_t globals = threading_globals;
    if (object == 0 && is_main) {
        object = dict_item(snap, globals, layout.keys.main_thread);
    } else if (object == 0) {
        uintptr_t active = dict_item(snap, globals, layout.keys.active);
        object = dict_item(snap, active, (dict_key){.hash = ident}); /* an int hashes to itself */
    }
    *slot = object_attribute(snap, object, layout.keys.name);
    return string_value(snap, slot->value, out->bytes, sizeof out->bytes, &out->size);
}

void thread_name_default(int32_t tid, bool is_main, short_name *out)
{
    out->size = (size_t)(is_main ? snprintf(out->bytes, sizeof out->bytes, "MainThread")
                                 : snprintf(out->bytes, sizeof out->bytes, "thread-%d", tid));
}
