#include "interp/cpython.h"

#include "interp/asyncio/task_list.h"

#include "base/hash.h"

enum {
    BLOCK = 2048 /* tasks, or slots, fetched together */
};

static bool list_task(task_list *census, uintptr_t task)
{
    census->hit_limit |= task_list_count(census) == MAX_TASKS;
    return !census->hit_limit && buffer_append(&census->tasks, &task, sizeof task);
}

#if PY_AT_LEAST(14)

enum {
    MAX_MISSTEPS = 64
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

/* A linked list takes one system call per node, unless we know where its nodes are. Most are where
 * they were last time, so those are fetched in bulk. */
static void fetch_known_nodes(task_list *census, snapshot *snap, size_t node_offset)
{
    size_t count = task_list_count(census);
    const uintptr_t *tasks = task_list_tasks(census);
    addr_map_clear(&census->places);
    census->nodes.size = 0;
    if (!buffer_reserve(&census->nodes, count * sizeof(ring_node))) {
        return;
    }
    ring_node *nodes = (ring_node *)(void *)census->nodes.bytes;
    for (size_t start = 0; start < count; start += BLOCK) {
        size_t end = start + BLOCK < count ? start + BLOCK : count;
        snapshot_reset(snap, false);
        for (size_t i = start; i < end; i++) {
            snapshot_want(snap, tasks[i] + node_offset, sizeof(ring_node));
        }
        for (size_t i = start; i < end; i++) {
            const ring_node *copy = snapshot_get(snap, tasks[i] + node_offset, sizeof *copy, 0);
            if (copy != NULL) {
                nodes[i] = *copy;
                addr_map_put(&census->places, tasks[i] + node_offset, &nodes[i]);
            }
        }
    }
}

static bool walk_ring(task_list *census, snapshot *snap, uintptr_t head, size_t node_offset)
{
    size_t first = task_list_count(census);
    uintptr_t here = head;
    uintptr_t next = read_node(snap, head).next;
    for (int missteps = 0; next != head;) {
        const ring_node *known = addr_map_get(&census->places, next);
        ring_node node = known != NULL && known->previous == here ? *known : read_node(snap, next);
        if (next != 0 && node.previous == here) {
            /* Coming round without meeting the head: the ring has moved to another. */
            bool lapped = task_list_count(census) > first &&
                          task_list_tasks(census)[first] == next - node_offset;
            if (lapped || !list_task(census, next - node_offset)) {
                return false;
            }
            here = next;
            next = node.next;
            continue;
        }
        /* One of the two has finished since we read it. Back up to a task that has not. */
        if (++missteps == MAX_MISSTEPS) {
            return false;
        }
        while ((next = read_node(snap, here).next) == 0 && here != head) {
            census->tasks.size -= sizeof(uintptr_t);
            size_t count = task_list_count(census);
            here = count > first ? task_list_tasks(census)[count - 1] + node_offset : head;
        }
    }
    return true;
}

static bool list_tasks(task_list *census, snapshot *snap, const asyncio_layout *asyncio,
                       const uintptr_t *rings, size_t ring_count)
{
    fetch_known_nodes(census, snap, asyncio->task_node);
    census->tasks.size = 0;
    bool complete = true;
    for (size_t i = 0; i <= ring_count; i++) {
        uintptr_t head = i < ring_count ? rings[i] : asyncio->orphans_ring;
        complete &= walk_ring(census, snap, head, asyncio->task_node);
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
static void list_referents(task_list *census, snapshot *snap, const asyncio_layout *asyncio,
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
            list_task(census, objects[i]);
        }
    }
}

static bool list_tasks(task_list *census, snapshot *snap, const asyncio_layout *asyncio,
                       const uintptr_t *rings, size_t ring_count)
{
    (void)rings;
    (void)ring_count;
    census->tasks.size = 0;
    snapshot_reset(snap, false);
    PySetObject before = read_set(snap, asyncio);
    size_t slots = (size_t)before.mask + 1;
    for (size_t start = 0; start < slots && start < MAX_SET_SLOTS && !census->hit_limit;
         start += BLOCK) {
        size_t size = slots - start < BLOCK ? slots - start : BLOCK;
        snapshot_reset(snap, false);
        const setentry *table = snapshot_get(snap, ADDRESS(before.table) + (start * sizeof *table),
                                             size * sizeof *table, 0);
        if (table == NULL) {
            return false;
        }
        uintptr_t references[BLOCK];
        size_t count = 0;
        for (size_t i = 0; i < size; i++) {
            if (table[i].key != NULL && table[i].hash != -1) {
                references[count++] = ADDRESS(table[i].key);
            }
        }
        list_referents(census, snap, asyncio, references, count);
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

void task_list_read(task_list *census, snapshot *snap, const asyncio_layout *asyncio,
                    const uintptr_t *rings, size_t ring_count)
{
    census->hit_limit = false;
    census->is_complete = list_tasks(census, snap, asyncio, rings, ring_count);
}

void task_list_free(task_list *census)
{
    buffer_free(&census->tasks);
    buffer_free(&census->nodes);
    addr_map_free(&census->places);
}
