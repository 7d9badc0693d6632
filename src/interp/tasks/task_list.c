#include "interp/cpython.h"

#include "interp/tasks/task_list.h"

#include "interp/trio/trio_tasks.h"

enum {
    BATCH = 2048, /* tasks, or slots, fetched together */
    MAX_SET_SLOTS = 32 * MAX_TASKS,
};

static bool add_task(task_list *list, task_ref task)
{
    list->hit_limit |= task_list_count(list) == MAX_TASKS;
    return !list->hit_limit && buffer_append(&list->tasks, &task, sizeof task);
}

#if PY_AT_LEAST(14)

enum {
    MAX_RETRIES = 64,
    PAGE = 4096,
};

typedef struct {
    uintptr_t next;
    uintptr_t previous;
} ring_node;

static ring_node read_node(snapshot *snap, uintptr_t address)
{
    snapshot_reset(snap, false);
    const ring_node *copy = snapshot_get(snap, address, sizeof *copy, 0);
    return copy != NULL ? *copy : (ring_node){0};
}

/* The next task often lies in the same page, and then needs no system call. */
static ring_node read_nearby_node(snapshot *snap, uintptr_t address)
{
    size_t offset = address % PAGE;
    if (snapshot_is_full(snap)) {
        snapshot_reset(snap, false);
    }
    const char *page = snapshot_get(snap, address - offset, PAGE, 0);
    return page != NULL && offset + sizeof(ring_node) <= PAGE
               ? (ring_node){word_at(page, offset), word_at(page, offset + WORD_BYTES)}
               : (ring_node){0};
}

static bool walk_ring(task_list *list, snapshot *snap, uintptr_t head, size_t node_offset)
{
    size_t first = task_list_count(list);
    uintptr_t current = head;
    uintptr_t next = read_node(snap, head).next;
    for (int retries = 0; next != head;) {
        ring_node node = read_nearby_node(snap, next);
        node = node.previous == current && node.next != 0 ? node : read_node(snap, next);
        if (next != 0 && node.previous == current) {
            /* Back at the first task without passing the head: the tasks moved to another ring. */
            bool has_wrapped =
                task_list_count(list) > first && task_list_tasks(list)[first] == next - node_offset;
            if (has_wrapped || !add_task(list, next - node_offset)) {
                return false;
            }
            current = next;
            next = node.next;
            continue;
        }
        /* One of the two tasks has finished since we read it. Back up to one that has not. */
        if (++retries == MAX_RETRIES) {
            return false;
        }
        while ((next = read_node(snap, current).next) == 0 && current != head) {
            list->tasks.size -= sizeof(uintptr_t);
            size_t count = task_list_count(list);
            current = count > first ? task_list_tasks(list)[count - 1] + node_offset : head;
        }
    }
    return true;
}

#endif

static PySetObject read_set(snapshot *snap, uintptr_t address)
{
    PySetObject set = {0};
    snapshot_reset(snap, false);
    const PyObject *copy = snapshot_get(snap, address, offsetof(PySetObject, hash), 0);
    if (copy != NULL && copy->ob_type == &PySet_Type) {
        memcpy(&set, copy, offsetof(PySetObject, hash));
    }
    return set;
}

/* asyncio's set holds weak references, to finished tasks as well. */
static void follow_references(snapshot *snap, uintptr_t *objects, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        objects[i] += offsetof(PyWeakReference, wr_object);
        snapshot_want(snap, objects[i], WORD_BYTES);
    }
    for (size_t i = 0; i < count; i++) {
        objects[i] = snapshot_word(snap, objects[i], 0);
    }
}

static bool add_set(task_list *list, snapshot *snap, uintptr_t address, task_kind kind)
{
    PySetObject before = read_set(snap, address);
    size_t slots = before.table != NULL ? (size_t)before.mask + 1 : 0;
    for (size_t start = 0; start < slots && start < MAX_SET_SLOTS && !list->hit_limit;
         start += BATCH) {
        size_t size = slots - start < BATCH ? slots - start : BATCH;
        snapshot_reset(snap, false);
        const setentry *table = snapshot_get(snap, ADDRESS(before.table) + (start * sizeof *table),
                                             size * sizeof *table, 0);
        if (table == NULL) {
            return false;
        }
        uintptr_t members[BATCH];
        size_t count = 0;
        for (size_t i = 0; i < size; i++) {
            if (table[i].key != NULL && table[i].hash != -1) {
                members[count++] = ADDRESS(table[i].key);
            }
        }
        if (kind == KIND_ASYNCIO) {
            follow_references(snap, members, count);
        }
        for (size_t i = 0; i < count; i++) {
            if (members[i] != 0 && members[i] != ADDRESS(Py_None)) {
                add_task(list, ref_of(ref_address(members[i]), kind));
            }
        }
    }
    PySetObject after = read_set(snap, address);
    return after.table == before.table && after.mask == before.mask;
}

static bool add_source(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                       task_ref source)
{
    const trio_layout *trio = learnt_trio;
    if (ref_kind(source) == KIND_TRIO && trio != NULL) {
        snapshot_reset(snap, false);
        uintptr_t set = object_member_value(snap, ref_address(source), trio->runner_tasks);
        return add_set(list, snap, set, KIND_TRIO);
    }
#if PY_AT_LEAST(14)
    return asyncio == NULL || walk_ring(list, snap, source, asyncio->task_node);
#else
    (void)asyncio;
    return true;
#endif
}

task_list task_list_read(snapshot *snap, const asyncio_layout *asyncio, const task_ref *sources,
                         size_t source_count)
{
    task_list list = {.is_complete = true};
    uint64_t failures = snapshot_failures(snap);
    if (asyncio != NULL) {
        list.is_complete &= add_set(&list, snap, asyncio->task_set, KIND_ASYNCIO);
        list.is_complete &= add_source(&list, snap, asyncio, asyncio->orphans_ring);
    }
    for (size_t i = 0; i < source_count; i++) {
        list.is_complete &= add_source(&list, snap, asyncio, sources[i]);
    }
    if (snapshot_failures(snap) != failures) {
        list.is_complete = list.hit_limit = false;
    }
    return list;
}
