#include "interp/cpython.h"

#include "interp/asyncio/task_list.h"

#include "base/hash.h"

enum {
    BATCH = 2048 /* tasks, or slots, fetched together */
};

static bool add_task(task_list *list, uintptr_t task)
{
    list->hit_limit |= task_list_count(list) == MAX_TASKS;
    return !list->hit_limit && buffer_append(&list->tasks, &task, sizeof task);
}

#if PY_AT_LEAST(14)

enum {
    MAX_RETRIES = 64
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

/* Walking a linked list takes one system call per node, unless we know the addresses in advance.
 * Most nodes were there last time too, so those are fetched in bulk. */
static void fetch_known_nodes(task_list *list, snapshot *snap, size_t node_offset)
{
    size_t count = task_list_count(list);
    const uintptr_t *tasks = task_list_tasks(list);
    addr_map_clear(&list->nodes_by_address);
    list->nodes.size = 0;
    if (!buffer_reserve(&list->nodes, count * sizeof(ring_node))) {
        return;
    }
    ring_node *nodes = (ring_node *)(void *)list->nodes.bytes;
    for (size_t start = 0; start < count; start += BATCH) {
        size_t end = start + BATCH < count ? start + BATCH : count;
        snapshot_reset(snap, false);
        for (size_t i = start; i < end; i++) {
            snapshot_want(snap, tasks[i] + node_offset, sizeof(ring_node));
        }
        for (size_t i = start; i < end; i++) {
            const ring_node *copy = snapshot_get(snap, tasks[i] + node_offset, sizeof *copy, 0);
            if (copy != NULL) {
                nodes[i] = *copy;
                addr_map_put(&list->nodes_by_address, tasks[i] + node_offset, &nodes[i]);
            }
        }
    }
}

static bool walk_ring(task_list *list, snapshot *snap, uintptr_t head, size_t node_offset)
{
    size_t first = task_list_count(list);
    uintptr_t current = head;
    uintptr_t next = read_node(snap, head).next;
    for (int retries = 0; next != head;) {
        const ring_node *known = addr_map_get(&list->nodes_by_address, next);
        ring_node node =
            known != NULL && known->previous == current ? *known : read_node(snap, next);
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

static bool list_tasks(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                       const uintptr_t *rings, size_t ring_count)
{
    fetch_known_nodes(list, snap, asyncio->task_node);
    list->tasks.size = 0;
    bool complete = true;
    for (size_t i = 0; i <= ring_count; i++) {
        uintptr_t head = i < ring_count ? rings[i] : asyncio->orphans_ring;
        complete &= walk_ring(list, snap, head, asyncio->task_node);
    }
    return complete;
}

uint64_t task_registry_version(snapshot *snap, const asyncio_layout *asyncio)
{
    (void)snap;
    (void)asyncio;
    return 0;
}

#else

enum {
    MAX_SET_SLOTS = 32 * MAX_TASKS
};

static PySetObject read_set(snapshot *snap, const asyncio_layout *asyncio)
{
    PySetObject set = {0};
    const void *copy = snapshot_get(snap, asyncio->task_set, offsetof(PySetObject, hash), 0);
    if (copy != NULL) {
        memcpy(&set, copy, offsetof(PySetObject, hash));
    }
    return set;
}

/* The set holds weak references, to finished tasks as well. */
static void add_referents(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                          uintptr_t *objects, size_t count)
{
    size_t state_word = asyncio->state / WORD_BYTES * WORD_BYTES;
    for (size_t i = 0; i < count; i++) {
        objects[i] += offsetof(PyWeakReference, wr_object);
        snapshot_want(snap, objects[i], WORD_BYTES);
    }
    snapshot_fetch(snap);
    for (size_t i = 0; i < count; i++) {
        objects[i] = snapshot_word(snap, objects[i], 0);
        objects[i] = objects[i] == ADDRESS(Py_None) ? 0 : objects[i];
        snapshot_want(snap, objects[i] + state_word, WORD_BYTES);
    }
    for (size_t i = 0; i < count; i++) {
        const int32_t *states = snapshot_get(snap, objects[i] + state_word, WORD_BYTES, 0);
        if (states != NULL && states[(asyncio->state - state_word) / sizeof *states] == 0) {
            add_task(list, objects[i]);
        }
    }
}

static bool list_tasks(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                       const uintptr_t *rings, size_t ring_count)
{
    (void)rings;
    (void)ring_count;
    list->tasks.size = 0;
    snapshot_reset(snap, false);
    PySetObject before = read_set(snap, asyncio);
    size_t slots = (size_t)before.mask + 1;
    for (size_t start = 0; start < slots && start < MAX_SET_SLOTS && !list->hit_limit;
         start += BATCH) {
        size_t size = slots - start < BATCH ? slots - start : BATCH;
        snapshot_reset(snap, false);
        const setentry *table = snapshot_get(snap, ADDRESS(before.table) + (start * sizeof *table),
                                             size * sizeof *table, 0);
        if (table == NULL) {
            return false;
        }
        uintptr_t references[BATCH];
        size_t count = 0;
        for (size_t i = 0; i < size; i++) {
            if (table[i].key != NULL && table[i].hash != -1) {
                references[count++] = ADDRESS(table[i].key);
            }
        }
        add_referents(list, snap, asyncio, references, count);
    }
    snapshot_reset(snap, false);
    PySetObject after = read_set(snap, asyncio);
    return after.table == before.table && after.mask == before.mask;
}

uint64_t task_registry_version(snapshot *snap, const asyncio_layout *asyncio)
{
    PySetObject set = read_set(snap, asyncio);
    return hash_mix((uint64_t)set.fill, (uint64_t)set.used);
}

#endif

void task_list_read(task_list *list, snapshot *snap, const asyncio_layout *asyncio,
                    const uintptr_t *rings, size_t ring_count)
{
    list->hit_limit = false;
    uint64_t failures = snapshot_failures(snap);
    list->is_complete = list_tasks(list, snap, asyncio, rings, ring_count);
    if (snapshot_failures(snap) != failures) {
        list->is_complete = list->hit_limit = false;
    }
}

void task_list_free(task_list *list)
{
    buffer_free(&list->tasks);
    buffer_free(&list->nodes);
    addr_map_free(&list->nodes_by_address);
}
