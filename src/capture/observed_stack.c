#include "capture/observed_stack.h"

static void render_frames(workbench *bench, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        render_frame(&bench->render, bench->stack->frames[i].at);
    }
}

static void render_submitter(workbench *bench, const origin *from)
{
    renderer *r = &bench->render;
    render_marker(r, MARKER_EXECUTOR);
    for (size_t i = 0; i < from->depth; i++) {
        const frame_position *at = &from->frames[i];
        const code_info *code = code_cache_find(bench->codes, at->code, at->stamp, at->globals);
        if (code != NULL) {
            render_frame(r, (code_position){code, at->unit});
        } else {
            render_marker(r, MARKER_UNREADABLE); /* its code has been freed since */
        }
    }
    r->omitted += from->omitted;
}

/* From the frame at `from` to the root, and on to whoever submitted the job. */
static void render_rest(workbench *bench, const observation *seen, size_t from)
{
    const py_stack *stack = bench->stack;
    render_frames(bench, from, stack->depth);
    bench->render.omitted += !stack->reaches_root;
    if (bench->stitch && seen->origin != NULL) {
        render_submitter(bench, seen->origin);
    }
}

void render_loop_prefix(workbench *bench, const observation *seen)
{
    render_rest(bench, seen, bench->stack->depth - seen->loop_base);
}

stack_id render_observation(workbench *bench, const observation *seen, const stack_part *prefix)
{
    renderer *r = &bench->render;
    if (seen->collects) {
        render_marker(r, MARKER_GC);
    }
    if (seen->task == NULL) {
        render_rest(bench, seen, 0);
        return render_stack(r);
    }
    render_frames(bench, 0, seen->task_depth);
    render_task_chain(r, seen->task);
    if (prefix != NULL) {
        render_saved_part(r, prefix);
    } else {
        render_loop_prefix(bench, seen);
    }
    return render_stack(r);
}
