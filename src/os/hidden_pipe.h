/* hidden_pipe.h: finds a pipe, socket pair or eventfd that a library opens and does not reveal.
 *
 * Call _predict(), have the library open it, and call _adopt(). Any thread may call. If another
 * thread opens a descriptor in between, the prediction is wrong and that one is not adopted.
 */
#pragma once

#include "os/descriptor.h"

/* Finds the two lowest free descriptor numbers. False on failure, with errno set. */
bool hidden_pipe_predict(int ends[2]);

/* Adds to `ours`, and makes close-on-exec, each of `ends` that proves to be the library's.
 * `set_readable` has the library write to its pipe or empty it, and returns false on failure. */
void hidden_pipe_adopt(descriptor_set *ours, const int ends[2],
                       bool (*set_readable)(void *context, bool is_readable), void *context);
