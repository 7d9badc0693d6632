#include "interp/cpython.h"

#include "interp/gc_objects.h"

#include "interp/layout.h"

typedef struct {
    uintptr_t type;
    object_visitor *visit;
    void *context;
} instance_search;

static int visit_if_instance(PyObject *object, void *argument)
{
    const instance_search *search = argument;
    if (type_in_place_derives_from(Py_TYPE(object), search->type)) {
        search->visit(search->context, ADDRESS(object));
    }
    return 1; /* go on */
}

#ifdef Py_GIL_DISABLED

void gc_visit_instances(snapshot *snap, uintptr_t type, object_visitor *visit, void *context)
{
    (void)snap;
    PyUnstable_GC_VisitObjects(visit_if_instance, &(instance_search){type, visit, context});
}

#else

static uintptr_t collector_state(void)
{
#if PY_AT_LEAST(13)
    return layout.interpreter + _PyRuntime.debug_offsets.interpreter_state.gc;
#else
    return ADDRESS(&PyInterpreterState_Main()->gc);
#endif
}

/* The generations differ between patch releases. Each is a circular list, so we know its head by
 * the link back from the first object. */
void gc_visit_instances(snapshot *snap, uintptr_t type, object_visitor *visit, void *context)
{
    const uintptr_t flags = 3;
    instance_search search = {type, visit, context};
    for (size_t at = 0; at < END_OF(struct _gc_runtime_state, permanent_generation);
         at += WORD_BYTES) {
        uintptr_t head = collector_state() + at;
        uintptr_t next = word_at((const void *)head, 0) & ~flags;
        snapshot_reset(snap, false);
        if ((snapshot_word(snap, next, WORD_BYTES) & ~flags) != head) {
            continue;
        }
        for (; next != head; next = word_at((const void *)next, 0) & ~flags) {
            visit_if_instance((PyObject *)(next + sizeof(PyGC_Head)), &search);
        }
    }
}

#endif
