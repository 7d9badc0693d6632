#include "profile/window_import.h"

#include "profile/keys.h"
#include "profile/window_layout.h"

typedef enum {
    OF_FRAME = 1,
    OF_STACK,
    OF_LABELS,
} id_kind;

static bool find_imported(const window_importer *importer, id_kind kind, uint32_t id, uint32_t *out)
{
    return id_memo_get(&importer->ids, (uint64_t)kind << 32 | id, out);
}

static uint32_t remember(window_importer *importer, id_kind kind, uint32_t id, uint32_t imported)
{
    return id_memo_put(&importer->ids, (uint64_t)kind << 32 | id, imported);
}

static frame_id import_frame(window_importer *importer, window *to, const window *from, frame_id id)
{
    frame_id imported;
    if (find_imported(importer, OF_FRAME, id, &imported)) {
        return imported;
    }
    frame_info frame = window_frame_info(from, id);
    frame.column = importer->drops_columns ? 0 : frame.column;
    if (importer->drops_task_names && text_equal(frame.file, MARKER_TASK_FILE)) {
        frame.name = MARKER_TASK_FILE;
    }
    return remember(importer, OF_FRAME, id, window_frame(to, &frame));
}

stack_id window_import_stack(window_importer *importer, window *to, const window *from, stack_id id)
{
    stack_id imported;
    if (find_imported(importer, OF_STACK, id, &imported)) {
        return imported;
    }
    size_t depth;
    const frame_id *theirs = window_stack_at(from, id, &depth);
    frame_id ours[depth + 1]; /* the caller of stop() may have little stack */
    for (size_t i = 0; i < depth; i++) {
        ours[i] = import_frame(importer, to, from, theirs[i]);
    }
    return remember(importer, OF_STACK, id, window_stack(to, ours, depth));
}

static labels_id import_set(window *to, const window *from, labels_id id, labels_id parent)
{
    size_t count;
    const stored_label *stored = (const stored_label *)(window_set_at(from, id, &count) + 1);
    label labels[MAX_LABELS];
    for (size_t i = 0; i < count; i++) {
        labels[i] = window_label_info(from, stored[i]);
    }
    return window_labels(to, parent, labels, count);
}

labels_id window_import_labels(window_importer *importer, window *to, const window *from,
                               labels_id id)
{
    window_import_endpoints(to, from, id);
    labels_id unknown[MAX_LABELS]; /* innermost first; each has a label of its own */
    size_t count = 0;
    labels_id imported = LABELS_NONE;
    for (labels_id set = id & ~LABELS_FLAGS; set != LABELS_NONE;) {
        labels_id found;
        if (find_imported(importer, OF_LABELS, set, &found)) {
            imported = found;
            break;
        }
        unknown[count++] = set;
        set = window_set_at(from, set, &(size_t){0})->parent;
    }
    while (count > 0) {
        labels_id set = unknown[--count];
        imported = remember(importer, OF_LABELS, set, import_set(to, from, set, imported));
    }
    return imported | (id & LABELS_FLAGS);
}

labels_id window_import_labels_onto(window *to, const window *from, labels_id id, labels_id parent)
{
    window_import_endpoints(to, from, id);
    labels_id sets[MAX_LABELS]; /* innermost first */
    size_t count = 0;
    for (labels_id set = id & ~LABELS_FLAGS; set != LABELS_NONE;
         set = window_set_at(from, set, &(size_t){0})->parent) {
        sets[count++] = set;
    }
    while (count > 0) {
        parent = import_set(to, from, sets[--count], parent);
    }
    return parent | (id & LABELS_FLAGS);
}

void window_importer_reset(window_importer *importer)
{
    addr_map_free(&importer->ids);
}
