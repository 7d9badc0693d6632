#include "capture/stack_reader.h"

#include "context/queued_jobs.h"

#include <stdlib.h>
#include <string.h>

bool workbench_open(workbench *bench, const sampler_config *config)
{
    bench->snap = snapshot_new(&bench->reader);
    bench->codes = code_cache_new(&bench->reader);
    bench->graph = task_graph_new(&bench->reader, bench->codes, queued_jobs_has);
    /* Not calloc(), which may clear a megabyte of frames that are never used. */
    bench->stack = malloc(sizeof *bench->stack);
    if (bench->stack != NULL) {
        memset(bench->stack, 0, offsetof(py_stack, frames));
    }
    bench->stitch = config->stitch;
    bench->stall_threshold_ns = config->stall_threshold_ns;
    bench->render.max_frames = config->max_frames;
    bench->render.task_markers = config->task_markers;
    renderer_use_window(&bench->render, window_new(config->timeline));
    return bench->snap != NULL && bench->codes != NULL && bench->graph != NULL &&
           bench->stack != NULL && bench->render.win != NULL;
}

void workbench_close(workbench *bench)
{
    window_free(bench->render.win);
    renderer_free(&bench->render);
    free(bench->stack);
    task_graph_free(bench->graph);
    code_cache_free(bench->codes);
    snapshot_free(bench->snap);
    snapshot_free(bench->spare_snap);
    buffer_free(&bench->spare_frames);
    safe_reader_close(&bench->reader);
}
