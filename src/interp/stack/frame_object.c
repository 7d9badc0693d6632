#include "interp/cpython.h"

#include "interp/stack/frame_object.h"

uintptr_t frame_object_address(PyObject *frame)
{
    return ADDRESS(((PyFrameObject *)frame)->f_frame);
}
