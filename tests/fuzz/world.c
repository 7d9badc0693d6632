#include "interp/cpython.h"

#include "world.h"

#include "address_space.h"
#include "interp/libraries.h"
#include "interp/self_check.h"
#include "interp/thread_names.h"

fuzz_world world;

void check(bool holds)
{
    if (!holds) {
        abort();
    }
}

void check_text(text string)
{
    const uint8_t *bytes = (const uint8_t *)string.bytes;
    for (size_t i = 0; i < string.size;) {
        uint8_t lead = bytes[i++];
        check(lead != 0 && (lead < 0x80 || (lead >= 0xC2 && lead <= 0xF4)));
        for (int more = (lead >= 0x80) + (lead >= 0xE0) + (lead >= 0xF0); more > 0; more--) {
            check(i < string.size && (bytes[i] & 0xC0) == 0x80);
            i++;
        }
    }
}

static PyObject *learn_layout(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    snapshot_reset(world.snap, false);
    return Py_BuildValue("z", library_layout_learn(world.snap, arguments));
}

static PyObject *learn_threading(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                 Py_ssize_t count)
{
    snapshot_reset(world.snap, false);
    check(count == 4 &&
          thread_names_learn(world.snap, arguments[0], arguments[1], arguments[2], arguments[3]));
    Py_RETURN_NONE;
}

static PyObject *mark_loop_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    world.loop_thread = ADDRESS(PyThreadState_Get());
    Py_RETURN_NONE;
}

/* Puts the caller in the world's one request, whose record lies in a bytes object. */
static PyObject *mark_request(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count)
{
    static PyObject *holder;
    check(count == 2);
    if (holder == NULL) {
        holder = PyBytes_FromStringAndSize((const char *)&(request_record){.id = 1},
                                           sizeof(request_record));
        check(holder != NULL);
        world.request = (request_record *)(void *)PyBytes_AS_STRING(holder);
        dict_key key = {ADDRESS(arguments[0]), (uint64_t)PyObject_Hash(arguments[0])};
        context_announce(REQUEST_VARIABLE, (context_slot){key, ADDRESS(&PyBytes_Type),
                                                          offsetof(PyBytesObject, ob_sval)});
    }
    world.request_task = ADDRESS(arguments[1]);
    return PyContextVar_Set(arguments[0], holder);
}

static PyObject *add_landmark(PyObject *Py_UNUSED(module), PyObject *object)
{
    space_add_landmark(ADDRESS(Py_NewRef(object)));
    Py_RETURN_NONE;
}

static PyObject *add_object(PyObject *module, PyObject *object)
{
    check(world.object_count < WORLD_MAX_OBJECTS);
    world.objects[world.object_count++] = ADDRESS(object);
    return add_landmark(module, object);
}

static PyMethodDef functions[] = {
    {"learn_layout", learn_layout, METH_VARARGS, NULL},
    {"learn_threading", (PyCFunction)(void (*)(void))learn_threading, METH_FASTCALL, NULL},
    {"mark_loop_thread", mark_loop_thread, METH_NOARGS, NULL},
    {"mark_request", (PyCFunction)(void (*)(void))mark_request, METH_FASTCALL, NULL},
    {"add_landmark", add_landmark, METH_O, NULL},
    {"add_object", add_object, METH_O, NULL},
    {0},
};

/* NOLINTBEGIN(misc-use-internal-linkage): libFuzzer calls these, but for the first. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): named by --wrap */
task_ref __wrap_current_task_ref(void)
{
    return world.request_task; /* the fuzzer's thread has no GIL, and runs no task */
}

int LLVMFuzzerInitialize(int *Py_UNUSED(count), char ***Py_UNUSED(arguments))
{
    Py_InitializeEx(0);
    check(safe_reader_open(&world.reader) && interp_prepare(&world.reader) == NULL);
    world.snap = snapshot_new(&world.reader);
    check(world.snap != NULL);
    check(PyModule_AddFunctions(PyImport_AddModule("fuzzer"), functions) == 0);
    check(PyRun_SimpleString("import world; world.build()") == 0);
    PyEval_SaveThread();

    space_leave();
    size_t found = read_world();
    space_leave();
    fprintf(stderr, "found %zu of at least %zu in the undamaged world\n", found, least_found);
    check(found >= least_found);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    space_enter(input, size);
    read_world();
    space_leave();
    return 0;
}
/* NOLINTEND(misc-use-internal-linkage) */
