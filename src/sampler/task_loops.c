#include "sampler/task_loops.h"

#include "base/hash.h"
#include "interp/greenlet/greenlets.h"

static void add_loop(task_loops *loops, uintptr_t address, task_loop loop)
{
    size_t index = BUFFER_COUNT(loops->loops, task_loop);
    if (buffer_append(&loops->loops, &loop, sizeof loop)) {
        id_memo_put(&loops->by_address, address, (uint32_t)index);
        loops->stamp += hash_mix(address, loop.stamp);
    }
}

static void add_thread(task_loops *loops, sampled_thread *t)
{
    const running_loop *loop = &t->loop;
    uint64_t stamp = hash_mix(t->id, hash_bytes(t->labels.name.bytes, t->labels.name.size));
    buffer_append(&loops->threads, (const void *)&t, sizeof(sampled_thread *));
    if (loop->address != loop->greenlets.hub) {
        add_loop(loops, loop->address, (task_loop){t, stamp ^ loop->base_hash});
    }
    if (loop->greenlets.hub != 0) {
        add_loop(loops, loop->greenlets.hub, (task_loop){t, stamp});
        add_loop(loops, loop_of_main_greenlet(loop->greenlets.main), (task_loop){t, stamp});
    }
    if (loop->is_trio) {
        buffer_append(&loops->sources, &(task_ref){ref_of(loop->address, KIND_TRIO)},
                      sizeof(task_ref));
    }
}

void task_loops_find(task_loops *loops, const thread_table *threads)
{
    loops->threads.size = loops->loops.size = loops->sources.size = loops->stamp = 0;
    addr_map_clear(&loops->by_address);
    for (size_t i = 0; i < thread_count(&threads->hot); i++) {
        sampled_thread *t = threads_in(&threads->hot)[i];
        if (t->loop.address != 0) {
            add_thread(loops, t);
        }
        if (t->ring != 0) {
            buffer_append(&loops->sources, &t->ring, sizeof t->ring);
        }
    }
}

const task_loop *task_loops_get(const task_loops *loops, uintptr_t loop)
{
    uint32_t index;
    return id_memo_get(&loops->by_address, loop, &index)
               ? &BUFFER_ITEMS(loops->loops, task_loop)[index]
               : NULL;
}

bool task_loops_stood_still(const task_loops *loops, snapshot *snap)
{
    sampled_thread **threads = threads_in(&loops->threads);
    bool still = true;
    for (int pass = 0; pass < 2; pass++, snapshot_fetch(snap)) { /* the first only queues reads */
        still = true;
        for (size_t i = 0; i < thread_count(&loops->threads); i++) {
            thread_state then = {.address = threads[i]->address,
                                 .context_switches = threads[i]->loop.context_switches};
            still &= thread_is_in_same_context(snap, &then);
        }
    }
    return still;
}

void task_loops_free(task_loops *loops)
{
    buffer_free(&loops->threads);
    buffer_free(&loops->loops);
    buffer_free(&loops->sources);
    addr_map_free(&loops->by_address);
}
