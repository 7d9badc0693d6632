#include "interp/cpython.h"

#include "interp/gc_objects.h"

#include "base/addr_map.h"
#include "interp/objects.h"
#include "os/clock.h"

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

void gc_search_instances(snapshot *snap, uintptr_t type, buffer *addresses)
{
    (void)snap;
    (void)type;
    (void)addresses;
}

#else

enum {
    LINK_FLAGS = 3,
    PAGE_BYTES = 4096,
    MAX_TYPES_REMEMBERED = 1 << 16,
};

#define LONGEST_SEARCH_NS (400 * NS_PER_MS)

static uintptr_t collector_state(void)
{
#if PY_AT_LEAST(13)
    return layout.interpreter + _PyRuntime.debug_offsets.interpreter_state.gc;
#else
    return ADDRESS(&((PyInterpreterState *)layout.interpreter)->gc);
#endif
}

/* The generations differ between patch releases. Each is a circular list, so we know its head by
 * the link back from the first object. */
void gc_visit_instances(snapshot *snap, uintptr_t type, object_visitor *visit, void *context)
{
    instance_search search = {type, visit, context};
    for (size_t at = 0; at < END_OF(struct _gc_runtime_state, permanent_generation);
         at += WORD_BYTES) {
        uintptr_t head = collector_state() + at;
        uintptr_t next = word_at((const void *)head, 0) & ~(uintptr_t)LINK_FLAGS;
        snapshot_reset(snap, false);
        if ((snapshot_word(snap, next, WORD_BYTES) & ~(uintptr_t)LINK_FLAGS) != head) {
            continue;
        }
        for (; next != head; next = word_at((const void *)next, 0) & ~(uintptr_t)LINK_FLAGS) {
            visit_if_instance((PyObject *)(next + sizeof(PyGC_Head)), &search);
        }
    }
}

/* Neighbours in a list were mostly made together, and so share a page. */
static uintptr_t nearby_word(snapshot *snap, uintptr_t address)
{
    size_t offset = address % PAGE_BYTES;
    const void *page = snapshot_get(snap, address - offset, PAGE_BYTES, 0);
    if (page == NULL && snapshot_is_full(snap)) {
        snapshot_reset(snap, false);
        page = snapshot_get(snap, address - offset, PAGE_BYTES, 0);
    }
    return page != NULL && offset % WORD_BYTES == 0 ? word_at(page, offset) : 0;
}

static bool is_instance(snapshot *snap, addr_map *answers, uintptr_t object, uintptr_t base)
{
    uintptr_t type = nearby_word(snap, object + offsetof(PyObject, ob_type)) & ~(uintptr_t)1;
    uint32_t derives;
    if (!id_memo_get(answers, type, &derives)) {
        snapshot_reset(snap, false);
        derives = type_derives_from(snap, type, base);
        if (answers->count < MAX_TYPES_REMEMBERED) {
            id_memo_put(answers, type, derives);
        }
    }
    return derives;
}

void gc_search_instances(snapshot *snap, uintptr_t type, buffer *addresses)
{
    const size_t size = END_OF(struct _gc_runtime_state, permanent_generation);
    int64_t until_ns = clock_monotonic_ns() + LONGEST_SEARCH_NS;
    addr_map answers = {0};
    for (uintptr_t head = collector_state(); head < collector_state() + size; head += WORD_BYTES) {
        snapshot_reset(snap, false);
        uintptr_t next = snapshot_word(snap, head, 0) & ~(uintptr_t)LINK_FLAGS;
        if ((snapshot_word(snap, next, WORD_BYTES) & ~(uintptr_t)LINK_FLAGS) != head) {
            continue;
        }
        /* Copies of different ages can form a loop, which Brent's method detects. */
        uintptr_t marker = 0;
        for (size_t steps = 1; next != 0 && next != marker && next - collector_state() >= size &&
                               (steps % 1024 != 0 || clock_monotonic_ns() < until_ns);
             steps++) {
            uintptr_t object = next + sizeof(PyGC_Head);
            if (is_instance(snap, &answers, object, type)) {
                buffer_append(addresses, &object, sizeof object);
            }
            marker = (steps & (steps - 1)) == 0 ? next : marker;
            next = nearby_word(snap, next) & ~(uintptr_t)LINK_FLAGS;
        }
    }
    addr_map_free(&answers);
}

#endif
