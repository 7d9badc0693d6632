/* A thread's state and stack, its code objects, and its name. */
#include "world.h"

#include "interp/gc_watch.h"
#include "interp/thread_names.h"

const size_t least_found = 15; /* frames */

static py_stack stack;

static void check_frame(code_position at)
{
    check(at.unit >= -1 && at.unit < (int64_t)at.code->units);
    check(code_instruction_kind(at) <= INSTRUCTION_AWAITS);
    check_text(at.code->name);
    check_text(at.code->file);
    check_text(at.code->module);
    code_source_position(at);
}

static size_t read_thread(code_cache *codes)
{
    thread_state thread;
    gil_state gil;
    if (!gil_read(world.snap, &gil) || !thread_state_read(world.snap, world.loop_thread, &thread) ||
        !stack_read(world.snap, codes, &thread, &stack)) {
        return 0;
    }
    check(stack.depth <= MAX_WALK && stack.unconfirmed <= stack.depth);
    for (size_t i = 0; i < stack.depth; i++) {
        check_frame(stack.frames[i].at);
    }
    thread_is_listed(world.snap, &thread);
    thread_runs_python(&thread, &gil);
    stack_handles_exception(&stack, &thread);
    thread_is_in_gc(world.snap, &thread, &stack);
    short_name name;
    if (thread_name_read(world.snap, thread_object_of(&stack), thread.ident, false, &name,
                         &(object_slot){0})) {
        check_text(name_text(&name));
    }
    return stack.depth;
}

/* As the sampler does: first piece by piece, and then from the plan and the cache. */
size_t read_world(void)
{
    code_cache *codes = code_cache_new(&world.reader);
    read_plan plan = {0};
    memset(&stack, 0, offsetof(py_stack, frames)); /* no input may depend on the one before */
    snapshot_reset(world.snap, false);
    for (int attempt = 0; attempt < 4; attempt++) {
        read_thread(codes);
        snapshot_save_plan(world.snap, &plan, 8);
        snapshot_replay(world.snap, &plan);
    }
    size_t depth = read_thread(codes);
    read_plan_free(&plan);
    code_cache_free(codes);
    return depth;
}
