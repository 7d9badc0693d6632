#include "interp/tasks/task_graph.h"

#include "base/addr_map.h"
#include "base/private_heap.h"
#include "interp/known_code.h"
#include "interp/tasks/task_groups.h"
#include "interp/tasks/task_kinds.h"

enum {
    MAX_NODES = 1024,
    MAX_ANCESTORS = 64,
    MAX_CYCLE = 32,
    MAX_AWAITED_IN_CYCLE = 4, /* by each task, as those are all read to find it */
};

/* In the order in which they are read. */
enum {
    PART_HEAD = 1,
    PART_NAME = 2,
    PART_CHAIN = 4,
    PART_AWAITED = 8,
    PART_PARENTS = 16,
    PART_PARENT_FRAME = 32,
};

struct task_graph {
    queued_test is_queued;
    snapshot *recheck_snap;
    addr_map by_ref;
    size_t node_count;
    task_node nodes[MAX_NODES];
    frame_pool pool;
};

task_graph *task_graph_new(safe_reader *reader, code_cache *codes, queued_test is_queued)
{
    task_graph *graph = private_malloc(sizeof *graph); /* not calloc: most of it is never touched */
    snapshot *recheck_snap = snapshot_new(reader);
    if (graph == NULL || recheck_snap == NULL) {
        private_free(graph);
        snapshot_free(recheck_snap);
        return NULL;
    }
    graph->pool.codes = codes;
    graph->is_queued = is_queued;
    graph->recheck_snap = recheck_snap;
    graph->by_ref = (addr_map){0};
    task_graph_reset(graph);
    return graph;
}

void task_graph_free(task_graph *graph)
{
    if (graph != NULL) {
        addr_map_free(&graph->by_ref);
        snapshot_free(graph->recheck_snap);
        private_free(graph);
    }
}

void task_graph_reset(task_graph *graph)
{
    addr_map_clear(&graph->by_ref);
    graph->node_count = graph->pool.count = 0;
}

/* `parts` are read only if the task is new to the graph. */
static task_node *find_or_add(task_graph *graph, task_ref task, unsigned parts)
{
    task_node *node = addr_map_get(&graph->by_ref, task);
    if (node != NULL || graph->node_count == MAX_NODES) {
        return node;
    }
    node = &graph->nodes[graph->node_count++];
    *node = (task_node){.ref = task, .unread_parts = parts};
    addr_map_put(&graph->by_ref, task, node);
    return node;
}

task_node *task_graph_add(task_graph *graph, task_ref task)
{
    task_node *node = find_or_add(graph, task, PART_HEAD | PART_NAME | PART_CHAIN | PART_AWAITED);
    if (node != NULL) {
        node->is_wanted = true;
    }
    return node;
}

static void seek_parents(task_node *node)
{
    if (!node->has_sought_parents && node->status <= TASK_EXECUTING &&
        ref_kind(node->ref) != KIND_GREENLET) {
        node->unread_parts |= PART_PARENTS;
    }
    node->has_sought_parents = true;
}

task_node *task_graph_add_with_parents(task_graph *graph, task_ref task)
{
    task_node *node = task_graph_add(graph, task);
    if (node != NULL) {
        seek_parents(node);
    }
    return node;
}

task_node *task_graph_add_running(task_graph *graph, task_ref task, const task_head *head)
{
    task_node *node = find_or_add(graph, task, PART_NAME);
    if (node != NULL) {
        node->status = TASK_EXECUTING;
        node->head = *head;
        seek_parents(node);
    }
    return node;
}

static void set_status(task_node *node, task_status status)
{
    node->status = status;
    if (status != TASK_SUSPENDED) {
        node->unread_parts &= status == TASK_EXECUTING ? ~PART_AWAITED : 0;
    }
}

static void read_head(snapshot *snap, const asyncio_layout *asyncio, task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    task_head *head = &node->head;
    bool is_alive = task_head_read(snap, asyncio, node->ref, head) && head->is_pending;
    if (snapshot_deferrals(snap) != deferrals) {
        return;
    }
    bool is_greenlet = ref_kind(node->ref) == KIND_GREENLET;
    bool has_frames = is_alive && (is_greenlet ? head->waiter : head->coroutine) != 0;
    set_status(node, has_frames ? TASK_SUSPENDED : is_alive ? TASK_NOT_WAITING : TASK_GONE);
    node->chain.next_link = head->coroutine;
    if (has_frames && ref_kind(node->ref) == KIND_ASYNCIO) {
        snapshot_want(snap, head->waiter, OBJECT_AHEAD_BYTES);
    }
}

static void read_chain(task_graph *graph, snapshot *snap, task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    task_status status =
        ref_kind(node->ref) == KIND_GREENLET
            ? await_chain_add_greenlet(&graph->pool, snap, &node->chain, node->head.waiter)
            : await_chain_follow(&graph->pool, snap, &node->chain);
    if (snapshot_deferrals(snap) == deferrals) {
        set_status(node, status);
    }
}

/* In some pools, such as AnyIO's and Trio's, the task itself waits for a free worker. */
static bool waits_for_worker(const task_frame *frame)
{
    for (; frame != NULL && frame->caller != NULL; frame = frame->caller) {
        if (code_has_role(frame->at.code->address, ROLE_WAITS_FOR_WORKER) &&
            code_has_role(frame->caller->at.code->address, ROLE_RUNS_IN_THREAD)) {
            return true;
        }
    }
    return false;
}

/* asgiref's sync_to_async() lists the tasks that its job has started by async_to_sync(). Those
 * stand on the job's origin, and so on this task's frames. */
static awaited_set with_tasks_of_job(snapshot *snap, const task_frame *frame, awaited_set awaited)
{
    if (frame != NULL && code_has_role(frame->at.code->address, ROLE_WAITS_FOR_SYNC_CODE)) {
        uintptr_t tasks = cell_contents(snap, task_frame_known_variable(snap, frame));
        size_t total;
        collection_members(snap, tasks, &(uintptr_t){0}, 1, &total);
        awaited.kind = total > 0 ? AWAITS_TASK : awaited.kind;
        awaited.job_may_start_tasks = true;
    }
    return awaited;
}

static awaited_set find_awaited(const task_graph *graph, snapshot *snap,
                                const asyncio_layout *asyncio, const task_node *node)
{
    if (ref_kind(node->ref) == KIND_GREENLET) {
        return (awaited_set){.kind = AWAITS_OTHER};
    }
    if (waits_for_worker(node->chain.innermost)) {
        bool is_over =
            ref_kind(node->ref) == KIND_ASYNCIO && task_is_scheduled(snap, asyncio, &node->head);
        return (awaited_set){.kind = AWAITS_QUEUED_JOB, .is_over = is_over};
    }
    group_wait wait = group_awaited_by(snap, node->head.address, &node->chain);
    if (wait.group != 0) {
        awaited_set awaited = {.kind = AWAITS_TASK};
        size_t total;
        awaited.count = collection_members(snap, group_tasks(snap, wait.group), awaited.tasks,
                                           MAX_AWAITED_TASKS, &total);
        awaited.is_complete = awaited.count == total;
        awaited.only_hosts = !code_has_role(wait.frame->at.code->address, ROLE_WAITS_FOR_GROUP);
        awaited.is_whole_group = awaited.is_complete && !awaited.only_hosts;
        return awaited;
    }
    return ref_kind(node->ref) == KIND_ASYNCIO
               ? with_tasks_of_job(snap, node->chain.innermost,
                                   task_find_awaited(snap, asyncio, &node->head,
                                                     node->chain.innermost, graph->is_queued))
               : (awaited_set){.kind = AWAITS_OTHER};
}

static task_ref related(const task_node *node, uintptr_t address)
{
    return ref_of(ref_address(address), ref_kind(node->ref));
}

static void read_awaited(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                         task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    awaited_set awaited = find_awaited(graph, snap, asyncio, node);
    if (snapshot_deferrals(snap) != deferrals) {
        return;
    }
    node->awaited = awaited;
    node->awaited.is_complete &= awaited.count <= MAX_AWAITED_IN_CYCLE;
    if (awaited.kind != AWAITS_TASK && node->is_wanted) {
        seek_parents(node);
    }
    /* They may lead back to it. Half of the nodes are left for ancestors. */
    for (size_t i = 0; node->awaited.is_complete && i < awaited.count; i++) {
        if (graph->node_count < MAX_NODES / 2) {
            find_or_add(graph, related(node, awaited.tasks[i]),
                        PART_HEAD | PART_NAME | PART_CHAIN | PART_AWAITED);
        }
    }
}

static bool is_in_cycle(const task_graph *graph, task_ref task)
{
    const task_node *node = addr_map_get(&graph->by_ref, task);
    return node != NULL && node->is_in_cycle;
}

static parent_set find_parents(snapshot *snap, const asyncio_layout *asyncio, const task_node *node)
{
    if (ref_kind(node->ref) == KIND_ASYNCIO) {
        return task_find_parents(snap, asyncio, &node->head);
    }
    /* Trio's first task is the host of the main one, and of those that Trio runs for itself. */
    task_head host;
    bool has_host =
        task_head_read(snap, asyncio, related(node, group_host(snap, node->head.nursery)), &host) &&
        host.nursery != 0;
    return (parent_set){.group = has_host ? node->head.nursery : 0};
}

static void read_parents(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                         task_node *node)
{
    size_t deferrals = snapshot_deferrals(snap);
    parent_set parents = find_parents(snap, asyncio, node);
    /* Each task of a cycle has a sample, under whoever awaits it from outside. */
    uintptr_t parent = 0;
    for (size_t i = 0; i < parents.count && parent == 0; i++) {
        parent = node->is_in_cycle && is_in_cycle(graph, parents.tasks[i]) ? 0 : parents.tasks[i];
    }
    uintptr_t group = parent == 0 ? parents.group : 0;
    parent = group != 0 ? related(node, group_host(snap, group)) : parent;
    if (snapshot_deferrals(snap) != deferrals || ref_address(parent) == 0 ||
        (node->is_in_cycle && is_in_cycle(graph, parent))) {
        return;
    }
    node->group = group;
    node->parent_count = group != 0 ? 1 : parents.count;
    node->parent = node->ancestor_level < MAX_ANCESTORS
                       ? find_or_add(graph, parent, PART_HEAD | PART_NAME | PART_CHAIN)
                       : NULL;
    node->lost_ancestors = node->parent == NULL;
    if (node->parent == NULL) {
        return;
    }
    node->unread_parts |= PART_PARENT_FRAME;
    if (!node->parent->has_sought_parents) {
        node->parent->ancestor_level = node->ancestor_level + 1;
        seek_parents(node->parent);
    }
}

/* A host that is busy with something else lends only its frames down to the group's block. */
static void read_parent_frame(snapshot *snap, task_node *node)
{
    const task_node *parent = node->parent;
    node->parent_frame = parent->chain.innermost;
    if (node->group != 0 && parent->status == TASK_SUSPENDED) {
        size_t deferrals = snapshot_deferrals(snap);
        group_wait wait = group_awaited_by(snap, parent->head.address, &parent->chain);
        if (snapshot_deferrals(snap) == deferrals) {
            node->parent_frame = wait.group == node->group
                                     ? wait.frame
                                     : group_frame_in(snap, node->group, &parent->chain);
        }
    }
}

static void read_part(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                      task_node *node, unsigned part)
{
    size_t deferrals = snapshot_deferrals(snap);
    if (part == PART_HEAD) {
        read_head(snap, asyncio, node);
    } else if (part == PART_NAME) {
        task_name_read(snap, node->ref, &node->head, &node->name);
    } else if (part == PART_CHAIN) {
        read_chain(graph, snap, node);
    } else if (part == PART_AWAITED) {
        read_awaited(graph, snap, asyncio, node);
    } else if (part == PART_PARENTS) {
        read_parents(graph, snap, asyncio, node);
    } else {
        read_parent_frame(snap, node);
    }
    if (snapshot_deferrals(snap) == deferrals) {
        node->unread_parts &= ~part;
    }
}

static bool can_read(const task_node *node, unsigned part)
{
    if (part == PART_PARENT_FRAME) {
        return !(node->parent->unread_parts & (PART_HEAD | PART_CHAIN));
    }
    unsigned needs = part == PART_AWAITED ? PART_HEAD | PART_CHAIN : PART_HEAD & ~part;
    return !(node->unread_parts & needs);
}

static void read_all_parts(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio)
{
    /* This ends: each unfinished round fetches more, and the snapshot's size is limited. */
    for (bool unfinished = true; unfinished; snapshot_fetch(snap)) {
        for (size_t i = 0; i < graph->node_count; i++) {
            task_node *node = &graph->nodes[i];
            for (unsigned part = PART_HEAD; part <= node->unread_parts; part <<= 1) {
                if ((node->unread_parts & part) && can_read(node, part)) {
                    read_part(graph, snap, asyncio, node, part);
                }
            }
        }
        unfinished = false;
        for (size_t i = 0; i < graph->node_count; i++) {
            unfinished |= graph->nodes[i].unread_parts != 0;
        }
    }
}

/* Whether all that the task awaits, at any remove, awaits only tasks in turn, and it among them. */
static bool awaits_only_itself(const task_graph *graph, const task_node *task)
{
    const task_node *reached[MAX_CYCLE] = {task};
    size_t count = 1;
    bool leads_back = false;
    for (size_t i = 0; i < count; i++) {
        const awaited_set *awaited = &reached[i]->awaited;
        if (reached[i]->status != TASK_SUSPENDED || !awaited->is_complete) {
            return false;
        }
        for (size_t k = 0; k < awaited->count; k++) {
            const task_node *next = addr_map_get(&graph->by_ref, related(task, awaited->tasks[k]));
            size_t at = 0;
            while (at < count && reached[at] != next) {
                at++;
            }
            if (next == NULL || at == MAX_CYCLE) {
                return false;
            }
            leads_back |= next == task;
            reached[at] = next;
            count += at == count;
        }
    }
    return leads_back;
}

void task_graph_read(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio)
{
    read_all_parts(graph, snap, asyncio);
    bool has_cycle = false;
    for (size_t i = 0; i < graph->node_count; i++) {
        task_node *node = &graph->nodes[i];
        node->is_in_cycle = node->awaited.is_complete && awaits_only_itself(graph, node);
        if (node->is_in_cycle) {
            has_cycle = true;
            node->has_sought_parents = false;
            node->parent = NULL;
            seek_parents(node);
        }
    }
    if (has_cycle) {
        read_all_parts(graph, snap, asyncio);
    }
    for (size_t i = 0; snapshot_is_full(snap) && i < graph->node_count; i++) {
        if (graph->nodes[i].status != TASK_EXECUTING) {
            graph->nodes[i].status = TASK_TORN; /* a missing copy would look like the chain's end */
        }
    }
}

void task_graph_close_group(task_graph *graph, snapshot *snap, const asyncio_layout *asyncio,
                            task_ref host)
{
    task_node *node = addr_map_get(&graph->by_ref, host);
    if (node == NULL || ref_kind(host) != KIND_ASYNCIO || !node->awaited.is_whole_group) {
        return;
    }
    awaited_set *awaited = &node->awaited;
    bool are_done = true;
    for (size_t i = 0; i < awaited->count; i++) {
        task_head member;
        are_done &= future_read(snap, asyncio, awaited->tasks[i], &member) && !member.is_pending;
    }
    if (are_done) {
        *awaited = (awaited_set){.kind = AWAITS_OTHER, .is_over = true};
        seek_parents(node);
        read_all_parts(graph, snap, asyncio);
    }
}

bool task_graph_is_full(const task_graph *graph)
{
    return graph->pool.count + MAX_CHAIN > POOL_FRAMES;
}

bool task_ancestors_are_whole(const task_node *task)
{
    const task_node *node = task;
    for (size_t i = 0; node->parent != NULL && node->parent != task && i < MAX_NODES; i++) {
        if (!task_parent_is_whole(node)) {
            return false;
        }
        node = node->parent;
    }
    return true;
}

static bool is_unchanged(snapshot *snap, const asyncio_layout *asyncio, const task_node *node)
{
    task_head head;
    return task_head_read(snap, asyncio, node->ref, &head) &&
           head.coroutine == node->head.coroutine && head.name == node->head.name &&
           head.waiter == node->head.waiter && await_chain_is_unchanged(snap, &node->chain);
}

bool task_graph_is_unfinished(task_graph *graph, const asyncio_layout *asyncio,
                              const task_node *task)
{
    task_head head;
    snapshot_reset(graph->recheck_snap, false);
    return task_head_read(graph->recheck_snap, asyncio, task->ref, &head) && head.is_pending;
}

void task_graph_confirm(task_graph *graph, const asyncio_layout *asyncio)
{
    snapshot *snap = graph->recheck_snap;
    snapshot_reset(snap, false);
    for (size_t i = 0; i < graph->node_count; i++) {
        const task_node *node = &graph->nodes[i];
        if (node->status == TASK_SUSPENDED) {
            snapshot_want(snap, ref_address(node->ref),
                          task_probe_bytes(asyncio, ref_kind(node->ref)));
            await_chain_want(snap, &node->chain);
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
