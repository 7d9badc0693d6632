/* The list of tasks, their await chains and their ancestors. */
#include "world.h"

#include "context/queued_jobs.h"
#include "interp/tasks/task_graph.h"
#include "interp/tasks/task_kinds.h"
#include "interp/tasks/task_list.h"

const size_t least_found = 7; /* tasks that have a parent */

enum {
    BATCH = 64
};

static size_t read_graph(const task_list *list, uintptr_t running)
{
    const asyncio_layout *asyncio = learnt_asyncio;
    code_cache *codes = code_cache_new(&world.reader);
    task_graph *graph = task_graph_new(&world.reader, codes, queued_jobs_has);
    task_head head;
    if (future_read(world.snap, asyncio, running, &head)) {
        task_is_compiled(world.snap, &head);
        task_graph_add_running(graph, running, &head);
    }
    const task_node *nodes[BATCH];
    size_t count = task_list_count(list) < BATCH ? task_list_count(list) : BATCH;
    for (size_t i = 0; i < count; i++) {
        task_probe_of(world.snap, asyncio, task_list_tasks(list)[i], NULL);
        nodes[i] = task_graph_add(graph, task_list_tasks(list)[i]);
    }
    snapshot_reset(world.snap, true);
    task_graph_read(graph, world.snap, asyncio);
    task_graph_confirm(graph, asyncio);

    size_t children = 0;
    for (size_t i = 0; i < count; i++) {
        check_text(name_text(&nodes[i]->name));
        for (const task_frame *frame = nodes[i]->chain.innermost; frame != NULL;
             frame = frame->caller) {
            code_source_position(frame->at);
        }
        children += nodes[i]->parent != NULL && task_ancestors_are_whole(nodes[i]);
    }
    task_graph_free(graph);
    code_cache_free(codes);
    return children;
}

size_t read_world(void)
{
    const asyncio_layout *asyncio = learnt_asyncio;
    thread_state thread;
    snapshot_reset(world.snap, false);
    if (!thread_state_read(world.snap, world.loop_thread, &thread)) {
        return 0;
    }
    uintptr_t loop = thread_running_loop(world.snap, asyncio, &thread);
    uintptr_t running = thread_running_task(world.snap, asyncio, &thread, loop);
    uintptr_t ring = thread_task_ring(asyncio, &thread);

    task_list list = task_list_read(world.snap, asyncio, &ring, ring != 0);
    check(task_list_count(&list) <= MAX_TASKS);
    snapshot_reset(world.snap, false);
    size_t children = read_graph(&list, running);
    buffer_free(&list.tasks);
    return children;
}
