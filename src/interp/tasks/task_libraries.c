#include "interp/tasks/task_libraries.h"

#include "interp/asyncio/asyncio_probe.h"
#include "interp/known_code.h"
#include "interp/tasks/task_groups.h"
#include "interp/trio/trio_tasks.h"

static examples learn_functions(struct _object *dict)
{
    examples from = {.dict = dict};
    known_code_learn(&from);
    task_groups_learn(&from);
    return from;
}

const char *learn_asyncio_from(snapshot *snap, struct _object *dict)
{
    examples from = learn_functions(dict);
    await_chain_learn(&from);
    asyncio_layout_learn(&from, snap);
    return examples_finish(&from);
}

const char *learn_trio_from(snapshot *snap, struct _object *dict)
{
    (void)snap;
    examples from = learn_functions(dict);
    await_chain_learn(&from);
    trio_layout_learn(&from);
    return examples_finish(&from);
}

const char *learn_library_from(snapshot *snap, struct _object *dict)
{
    (void)snap;
    examples from = learn_functions(dict);
    return examples_finish(&from);
}
