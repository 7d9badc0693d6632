#include "capture/stack_reader.h"

#include "base/private_heap.h"
#include "context/queued_jobs.h"

bool stack_reader_open(stack_reader *reader, safe_reader memory)
{
    reader->memory = memory;
    reader->snap = snapshot_new(&reader->memory);
    reader->spare_snap = snapshot_new(&reader->memory);
    reader->codes = code_cache_new(&reader->memory);
    reader->graph = task_graph_new(&reader->memory, reader->codes, queued_jobs_has);
    /* Not calloc(), which may clear a megabyte of frames that are never used. */
    reader->stack_storage = private_malloc(sizeof(py_stack));
    if (reader->stack_storage != NULL) {
        memset(reader->stack_storage, 0, offsetof(py_stack, frames));
    }
    return reader->snap != NULL && reader->spare_snap != NULL && reader->codes != NULL &&
           reader->graph != NULL && reader->stack_storage != NULL;
}

void stack_reader_close(stack_reader *reader)
{
    private_free(reader->stack_storage);
    task_graph_free(reader->graph);
    code_cache_free(reader->codes);
    snapshot_free(reader->snap);
    snapshot_free(reader->spare_snap);
    buffer_free(&reader->saved_frames);
    safe_reader_close(&reader->memory);
}
