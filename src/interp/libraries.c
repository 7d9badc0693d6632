#include "interp/cpython.h"

#include "interp/libraries.h"

#include "interp/asyncio/asyncio_probe.h"
#include "interp/greenlet/greenlet_probe.h"
#include "interp/known_code.h"
#include "interp/tasks/task_groups.h"
#include "interp/trio/trio_tasks.h"

const char *library_layout_learn(snapshot *snap, PyObject *arguments)
{
    const char *name;
    examples from = {0};
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyDict_Type, &from.dict)) {
        return "the examples";
    }
    known_code_learn(&from);
    task_groups_learn(&from);
    await_chain_learn(&from);
    if (strcmp(name, "asyncio") == 0) {
        asyncio_layout_learn(&from, snap);
    } else if (strcmp(name, "trio") == 0) {
        trio_layout_learn(&from);
    } else if (strcmp(name, "greenlet") == 0) {
        greenlet_layout_learn(&from, snap);
    } else if (strcmp(name, "hubs") == 0) {
        greenlet_hubs_learn(&from);
    } else if (strcmp(name, "waits") == 0) {
        greenlet_waits_learn(&from);
    } else {
        expect(&from, strcmp(name, "library") == 0, "a layout of that name");
    }
    PyErr_Clear();
    return from.missing;
}
