/* binding.h: what the files of the extension module share. */
#pragma once

#include <Python.h>

#include "base/safe_read.h"

extern PyTypeObject RecorderType;
extern PyTypeObject SubmitHookType;
extern PyTypeObject JobType;

/* Opens a reader, and checks once that we read this interpreter right. False with an exception. */
bool open_checked_reader(safe_reader *reader);
