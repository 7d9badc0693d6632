#include "interp/cpython.h"

#include "interp/asyncio/task_graph.h"

#include "base/addr_map.h"
#include "base/hash.h"
#include "base/private_heap.h"

enum {
    MAX_NODES = 512,
    MAX_FRAMES = 8192,
    MAX_CHAIN = 1024,
    MAX_ANCESTORS = 64,
    MAX_WRAPPERS_IN_A_ROW = 4,
    MAX_GENERATOR_BYTES = 1 << 18,
};

enum {
    PART_HEAD = 1,
    PART_NAME = 2,
    PART_CHAIN = 4,
    PART_AWAITED = 8,
    PART_PARENTS = 16,
};

struct task_graph {
    code_cache *codes;
    queued_test is_queued;
    snapshot *recheck_snap;
    addr_map by_address;
    size_t node_count;
    size_t frame_count;
    task_node nodes[MAX_NODES];
    task_frame frames[MAX_FRAMES];
};

/* One generator, coroutine or async generator of an await chain. */
typedef struct {
    task_status status;
    const PyGenObject *copy;
    uintptr_t top_of_stack; /* what it awaits, if it is in an await */
    uint64_t fingerprint;
} chain_link;

task_graph *task_graph_new(safe_reader *reader, code_cache *codes, queued_test is_queued)
{
    task_graph *graph = private_malloc(sizeof *graph); /* not calloc: most of it is never touched */
    snapshot *recheck_snap = snapshot_new(reader);
    if (graph == NULL || recheck_snap == NULL) {
        private_free(graph);
        snapshot_free(recheck_snap);
        return NULL;
    }
    graph->codes = codes;
    graph->is_queued = is_queued;
    graph->recheck_snap = recheck_snap;
    graph->by_address = (addr_map){0};
    task_graph_reset(graph);
    return graph;
}

void task_graph_free(task_graph *graph)
{
    if (graph != NULL) {
        addr_map_free(&graph->by_address);
        snapshot_free(graph->recheck_snap);
        private_free(graph);
    }
}

void task_graph_reset(task_graph *graph)
{
    addr_map_clear(&graph->by_address);
    graph->node_count = graph->frame_count = 0;
}

task_node *task_graph_add(task_graph *graph, uintptr_t task)
{
    task_node *node = addr_map_get(&graph->by_address, task);
    if (node != NULL || graph->node_count == MAX_NODES) {
        return node;
    }
    node = &graph->nodes[graph->node_count++];
    *node = (task_node){
        .head.address = task,
        .unread_parts = PART_HEAD | PART_NAME | PART_CHAIN | PART_AWAITED,
    };
    addr_map_put(&graph->by_address, task, node);
    return node;
}

task_node *task_graph_add_running(task_graph *graph, const future_head *task)
{
    task_node *node = task_graph_add(graph, task->address);
    if (node != NULL) {
        node->status = TASK_EXECUTING;
        node->head = *task;
        node->unread_parts = PART_NAME | PART_PARENTS;
    }
    return node;
}

static const py_frame *frame_of(const PyGenObject *generator)
{
    return (const py_frame *)((const char *)generator + GENERATOR_FRAME_OFFSET);
}

static bool is_generator(uintptr_t type)
{
    return type == ADDRESS(&PyCoro_Type) || type == ADDRESS(&PyGen_Type) ||
           type == ADDRESS(&PyAsyncGen_Type);
}

/* The generator that `awaitable` is or wraps. 0 for a future, and for a compiled coroutine. */
static uintptr_t unwrap(snapshot *snap, const asyncio_layout *asyncio, uintptr_t awaitable)
{
    for (int depth = 0; depth < MAX_WRAPPERS_IN_A_ROW; depth++) {
        uintptr_t type = object_type(snap, awaitable);
        if (is_generator(type)) {
            return awaitable;
        }
        bool wraps = false;
        for (size_t i = 0; i < MAX_WRAPPER_TYPES; i++) {
            wraps |= type != 0 && type == asyncio->wrapper_types[i];
        }
        if (!wraps) {
            break;
        }
        awaitable = snapshot_word(snap, awaitable, sizeof(PyObject));
    }
    return 0;
}

static chain_link read_link(snapshot *snap, uintptr_t generator)
{
    chain_link link = {.status = TASK_TORN};
    link.copy = snapshot_get(snap, generator, GENERATOR_FRAME_OFFSET + FRAME_HEAD_BYTES,
                             OBJECT_AHEAD_BYTES);
    if (link.copy == NULL || !is_generator(ADDRESS(link.copy->ob_base.ob_type))) {
        return link;
    }
    const py_frame *frame = frame_of(link.copy);
    if (generator_is_suspended(link.copy)) {
        size_t offset = generator_awaited_offset(frame, generator);
        if (offset < MAX_GENERATOR_BYTES) {
            link.top_of_stack = slot_object(snapshot_word(snap, generator, offset));
        }
    } else if (link.copy->gi_frame_state != FRAME_CREATED) {
        link.status = link.copy->gi_frame_state == FRAME_EXECUTING ? TASK_EXECUTING : TASK_GONE;
        return link;
    }
    link.status = TASK_SUSPENDED;
    link.fingerprint = hash_mix(frame_instruction(frame), link.top_of_stack) | 1;
    return link;
}

/* A generator may also be suspended at a plain yield, where its top of stack can be anything. */
static bool is_in_await(const PyGenObject *generator, code_position at)
{
#if PY_AT_LEAST(13)
    (void)at;
    return generator->gi_frame_state > FRAME_SUSPENDED;
#else
    return generator->ob_base.ob_type == &PyCoro_Type ||
           code_instruction_kind(at) == INSTRUCTION_AWAITS;
#endif
}

static void stop_reading(task_node *node, task_status status)
{
    node->status = status;
    node->unread_parts = 0;
}

/* Follows the chain until a read is deferred, and resumes from there in the next round. */
static void follow_chain(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                         task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    for (uintptr_t generator; (generator = unwrap(snap, asyncio, node->next_link)) != 0;) {
        if (graph->frame_count == MAX_FRAMES) {
            stop_reading(node, TASK_TORN);
            return;
        }
        if (node->depth == MAX_CHAIN) {
            node->lost_frames = true;
            return;
        }
        chain_link link = read_link(snap, generator);
        code_position at;
        bool has_position = link.status == TASK_SUSPENDED &&
                            code_position_of(graph->codes, snap, frame_of(link.copy), &at);
        if (snapshot_deferrals(snap) != deferrals) {
            snapshot_want(snap, link.top_of_stack, OBJECT_AHEAD_BYTES); /* saves a round */
            return;
        }
        if (!has_position) {
            bool at_root = node->depth == 0 && link.status != TASK_SUSPENDED;
            stop_reading(node, at_root ? link.status : TASK_TORN);
            return;
        }
        task_frame *frame = &graph->frames[graph->frame_count++];
        *frame = (task_frame){at, node->innermost, generator, link.fingerprint};
        node->innermost = frame;
        node->depth++;
        node->handles_exception |= is_exception(link.copy->gi_exc_state.exc_value);
        node->next_link = is_in_await(link.copy, at) ? link.top_of_stack : 0;
    }
}

static void read_head(snapshot *snap, const asyncio_layout *asyncio, task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    future_head head;
    if (future_read(snap, asyncio, node->head.address, &head) && head.is_task && head.is_pending) {
        node->status = TASK_SUSPENDED;
        node->head = head;
        node->next_link = head.coroutine;
        snapshot_want(snap, head.waiter, OBJECT_AHEAD_BYTES);
    } else if (snapshot_deferrals(snap) == deferrals) {
        stop_reading(node, TASK_GONE);
    }
}

static bool is_in_queue_frames(const task_node *node)
{
    uintptr_t caller = learnt_queue_frames.caller;
    uintptr_t callee = learnt_queue_frames.callee;
    const task_frame *frame = caller != 0 ? node->innermost : NULL;
    for (; frame != NULL && frame->caller != NULL; frame = frame->caller) {
        if (frame->at.code->address == callee && frame->caller->at.code->address == caller) {
            return true;
        }
    }
    return false;
}

static void read_awaited(const task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                         task_node *node)
{
    const task_frame *last = node->innermost;
    size_t deferrals = snapshot_deferrals(snap);
    node->awaits =
        is_in_queue_frames(node)
            ? AWAITS_QUEUED_JOB
            : task_find_awaited(
                  snap, asyncio, &node->head, last != NULL ? last->at.code->address : 0,
                  last != NULL ? last->generator + GENERATOR_FRAME_OFFSET : 0, graph->is_queued);
    if (node->awaits != AWAITS_TASK && snapshot_deferrals(snap) == deferrals) {
        node->unread_parts |= PART_PARENTS;
    }
}

static void read_parents(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                         task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    uintptr_t first;
    node->parent_count = task_find_parents(snap, asyncio, &node->head, &first);
    if (snapshot_deferrals(snap) != deferrals || first == 0) {
        return;
    }
    node->parent = node->ancestor_level < MAX_ANCESTORS ? task_graph_add(graph, first) : NULL;
    node->lost_ancestors = node->parent == NULL;
    if (node->parent != NULL && node->parent->ancestor_level == 0 &&
        node->parent->status <= TASK_SUSPENDED) {
        node->parent->ancestor_level = node->ancestor_level + 1;
        node->parent->awaits = AWAITS_TASK;
        node->parent->unread_parts = (node->parent->unread_parts & ~PART_AWAITED) | PART_PARENTS;
    }
}

static void read_part(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                      task_node *node, unsigned part)
{
    size_t deferrals = snapshot_deferrals(snap);
    if (part == PART_HEAD) {
        read_head(snap, asyncio, node);
    } else if (part == PART_NAME) {
        task_name_read(snap, &node->head, &node->name);
    } else if (part == PART_CHAIN) {
        follow_chain(graph, snap, asyncio, node);
    } else if (part == PART_AWAITED) {
        read_awaited(graph, snap, asyncio, node);
    } else {
        read_parents(graph, snap, asyncio, node);
    }
    if (snapshot_deferrals(snap) == deferrals) {
        node->unread_parts &= ~part;
    }
}

static void advance(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                    task_node *node)
{
    for (unsigned part = PART_HEAD; part <= PART_PARENTS; part <<= 1) {
        unsigned needs = part == PART_AWAITED ? PART_HEAD | PART_CHAIN : PART_HEAD & ~part;
        if ((node->unread_parts & part) && !(node->unread_parts & needs)) {
            read_part(graph, snap, asyncio, node, part);
        }
    }
}

void task_graph_read(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio)
{
    /* This ends: each unfinished round fetches more, and the snapshot's size is limited. */
    for (bool unfinished = true; unfinished; snapshot_fetch(snap)) {
        unfinished = false;
        for (size_t i = 0; i < graph->node_count; i++) {
            advance(graph, snap, asyncio, &graph->nodes[i]);
        }
        for (size_t i = 0; i < graph->node_count; i++) {
            unfinished |= graph->nodes[i].unread_parts != 0;
        }
    }
    for (size_t i = 0; snapshot_is_full(snap) && i < graph->node_count; i++) {
        if (graph->nodes[i].status != TASK_EXECUTING) {
            graph->nodes[i].status = TASK_TORN; /* a missing copy would look like the chain's end */
        }
    }
}

bool task_ancestors_are_suspended(const task_node *task)
{
    const task_node *node = task->parent;
    for (size_t i = 0; node != NULL && node != task && i < MAX_NODES; i++, node = node->parent) {
        if (node->status != TASK_SUSPENDED) {
            return false;
        }
    }
    return true;
}

static bool is_unchanged(snapshot *snap, const asyncio_layout *asyncio, const task_node *node)
{
    future_head head;
    bool same = future_read(snap, asyncio, node->head.address, &head) &&
                head.coroutine == node->head.coroutine && head.name == node->head.name &&
                head.waiter == node->head.waiter;
    for (const task_frame *frame = node->innermost; same && frame != NULL; frame = frame->caller) {
        same = read_link(snap, frame->generator).fingerprint == frame->fingerprint;
    }
    return same;
}

bool task_graph_is_unfinished(task_graph *graph, const asyncio_layout *asyncio,
                              const task_node *task)
{
    future_head head;
    snapshot_reset(graph->recheck_snap, false);
    return future_read(graph->recheck_snap, asyncio, task->head.address, &head) && head.is_pending;
}

void task_graph_confirm(task_graph *graph, const asyncio_layout *asyncio)
{
    snapshot *snap = graph->recheck_snap;
    snapshot_reset(snap, false);
    for (size_t i = 0; i < graph->node_count; i++) {
        const task_node *node = &graph->nodes[i];
        if (node->status != TASK_SUSPENDED) {
            continue;
        }
        snapshot_want(snap, node->head.address, asyncio->task_bytes);
        for (const task_frame *frame = node->innermost; frame != NULL; frame = frame->caller) {
            snapshot_want(snap, frame->generator, OBJECT_AHEAD_BYTES);
        }
    }
    snapshot_fetch(snap);
    for (size_t i = 0; i < graph->node_count; i++) {
        task_node *node = &graph->nodes[i];
        if (node->status == TASK_SUSPENDED && !is_unchanged(snap, asyncio, node)) {
            node->status = TASK_TORN;
        }
    }
}
