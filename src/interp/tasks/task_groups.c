#include "interp/cpython.h"

#include "interp/tasks/task_groups.h"

#include "base/private_heap.h"
#include "interp/known_code.h"

enum {
    LIBRARIES = 3,
    MAX_PATH = 2,
    MAX_VARIABLES = 32,
    MAX_WAIT_DEPTH = 6, /* frames from a function that waits to the innermost */
    MAX_CALLERS_SEARCHED = 16,
};

typedef struct {
    object_member steps[MAX_PATH];
    size_t length;
} member_path;

typedef struct {
    uintptr_t type;
    member_path tasks;
    member_path host;
} group_layout;

static _Atomic(const group_layout *) layouts[LIBRARIES];

static member_path learn_path(examples *from, PyObject *members)
{
    member_path path = {0};
    for (; path.length < (size_t)PyList_GET_SIZE(members); path.length++) {
        path.steps[path.length] = member_of(from, PyList_GET_ITEM(members, path.length));
    }
    return path;
}

static void learn_group(examples *from, PyObject *description)
{
    unsigned library;
    PyObject *type;
    PyObject *tasks;
    PyObject *host;
    if (!expect(from,
                PyArg_ParseTuple(description, "IOO!O!", &library, &type, &PyList_Type, &tasks,
                                 &PyList_Type, &host) &&
                    library < LIBRARIES && PyList_GET_SIZE(tasks) <= MAX_PATH &&
                    PyList_GET_SIZE(host) <= MAX_PATH,
                "a task group")) {
        return;
    }
    group_layout found = {
        .type = retain(type), .tasks = learn_path(from, tasks), .host = learn_path(from, host)};
    group_layout *learnt = from->missing == NULL ? private_malloc(sizeof *learnt) : NULL;
    if (expect(from, learnt != NULL, "memory")) {
        *learnt = found;
        layouts[library] = learnt;
    }
}

void task_groups_learn(examples *from)
{
    for (size_t i = 0; i < example_count(from, "groups", LIBRARIES); i++) {
        learn_group(from, example_item(from, "groups", i));
    }
}

/* Following a type's bases costs reads, so a search among many objects takes no subclasses. */
static const group_layout *layout_of(snapshot *snap, uintptr_t object, bool may_be_subclass)
{
    uintptr_t type = object_type(snap, object);
    for (int pass = 0; type != 0 && pass <= may_be_subclass; pass++) {
        for (size_t i = 0; i < LIBRARIES; i++) {
            const group_layout *group = layouts[i];
            if (group != NULL &&
                (pass == 0 ? type == group->type : type_derives_from(snap, type, group->type))) {
                return group;
            }
        }
    }
    return NULL;
}

static uintptr_t follow_path(snapshot *snap, uintptr_t object, const member_path *path)
{
    for (size_t i = 0; object != 0 && i < path->length; i++) {
        object = object_member_value(snap, object, path->steps[i]);
    }
    return object;
}

uintptr_t group_host(snapshot *snap, uintptr_t group)
{
    const group_layout *offsets = layout_of(snap, group, true);
    return offsets != NULL ? follow_path(snap, group, &offsets->host) : 0;
}

uintptr_t group_tasks(snapshot *snap, uintptr_t group)
{
    const group_layout *offsets = layout_of(snap, group, true);
    return offsets != NULL ? follow_path(snap, group, &offsets->tasks) : 0;
}

/* Writes the frame's variables, with the contents of cells in their place. Returns how many. */
static size_t read_variables(snapshot *snap, const task_frame *frame,
                             uintptr_t values[MAX_VARIABLES])
{
    const code_info *code = frame->at.code;
    size_t count = code->variable_count < MAX_VARIABLES ? code->variable_count : MAX_VARIABLES;
    const void *copy = snapshot_get(snap, frame->address + FRAME_HEAD_BYTES, count * WORD_BYTES, 0);
    for (size_t i = 0; copy != NULL && i < count; i++) {
        values[i] = slot_object(word_at(copy, i * WORD_BYTES));
        values[i] = i >= code->first_cell ? cell_contents(snap, values[i]) : values[i];
    }
    return copy != NULL ? count : 0;
}

static bool is_open_group_of(snapshot *snap, uintptr_t group, uintptr_t task)
{
    uintptr_t tasks = group_tasks(snap, group);
    size_t size = object_field(snap, tasks, &PySet_Type, offsetof(PySetObject, used));
    uintptr_t only = 0;
    if (size == 1) {
        collection_members(snap, tasks, &only, 1, &(size_t){0});
    }
    return group_host(snap, group) == task && size > 0 && only != task;
}

static uintptr_t find_open_group(snapshot *snap, uintptr_t task, const task_frame *frame,
                                 size_t frames)
{
    for (; frame != NULL && frames > 0; frame = frame->caller, frames--) {
        uintptr_t values[MAX_VARIABLES];
        for (size_t i = read_variables(snap, frame, values); i > 0; i--) {
            if (layout_of(snap, values[i - 1], false) != NULL &&
                is_open_group_of(snap, values[i - 1], task)) {
                return values[i - 1];
            }
        }
    }
    return 0;
}

group_wait group_awaited_by(snapshot *snap, uintptr_t task, const await_chain *chain)
{
    const task_frame *frame = chain->innermost;
    for (size_t i = 0; frame != NULL && i < MAX_WAIT_DEPTH; i++, frame = frame->caller) {
        code_role role = known_code_at(frame->at.code->address).role;
        uintptr_t group = 0;
        if (role == ROLE_WAITS_FOR_GROUP) {
            group = cell_contents(snap, task_frame_known_variable(snap, frame));
            group = is_open_group_of(snap, group, task) ? group : 0;
        } else if (role == ROLE_WAITS_FOR_EVENT || role == ROLE_WAITS_ON_CHANNEL) {
            group = find_open_group(snap, task, frame->caller,
                                    role == ROLE_WAITS_ON_CHANNEL ? MAX_CALLERS_SEARCHED : 1);
        }
        if (group != 0) {
            return (group_wait){group, frame};
        }
    }
    return (group_wait){0};
}

const task_frame *group_frame_in(snapshot *snap, uintptr_t group, const await_chain *chain)
{
    const task_frame *found = NULL;
    const task_frame *first = NULL;
    for (const task_frame *frame = chain->innermost; frame != NULL; frame = frame->caller) {
        uintptr_t values[MAX_VARIABLES];
        for (size_t i = read_variables(snap, frame, values); i > 0; i--) {
            found = values[i - 1] == group ? frame : found;
        }
        first = frame;
    }
    return found != NULL ? found : first;
}
