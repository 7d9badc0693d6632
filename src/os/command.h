/* command.h: runs another program. Any thread may call. */
#pragma once

#include <stdbool.h>

/* Waits until the program has ended, or until `gives_up` returns true after a signal. Both lists
 * end in NULL, and the first word is a path. Returns 0, or an errno value if it could not start. */
int command_run(char *const *words, char *const *environment, bool (*gives_up)(void));

/* False if an exec of this path is sure to fail. */
bool command_may_run(const char *path);

_Noreturn void exit_at_once(int status);
