/* known_code.h: the functions of other libraries that we recognise on a stack or in a callback.
 *
 * Ownership: one table for the process. It holds a reference to each code object for good.
 * Threads:   written with the GIL as libraries are imported, and read by anyone at any time.
 * Fork:      remains valid in the child.
 * Limits:    192 functions; a library that is imported again adds its own again.
 */
#pragma once

#include "interp/examples.h"

/* Python names a role as it is spelt here. A comment says what the two variables are. A callback's
 * subject is its `self` if it is a method, or else the variable of its closure. */
/* clang-format off */
#define CODE_ROLES(ROLE)                                                                           \
    ROLE(RUNS_LOOP)                                                                                \
    ROLE(RUNS_ITERATION)      /* the handle, and the end time */                                   \
    ROLE(RUNS_HANDLE)                                                                              \
    ROLE(RUNS_TRIO)           /* the runner */                                                     \
    ROLE(RUNS_TRIO_STEPS)     /* the task */                                                       \
    ROLE(MAKES_HUB)                                                                                \
    ROLE(DRIVES_GREENLET)     /* the greenlet */                                                   \
    ROLE(AWAITS_FUTURE)       /* __await__ of a pure-Python future */                              \
    ROLE(SLEEPS)              /* the timer's handle */                                             \
    ROLE(WAKES_TASK)          /* a callback, whose subject is the task */                          \
    ROLE(COMPLETES_FUTURE)    /* ... an outer future */                                            \
    ROLE(LEAVES_GROUP)        /* ... a task group */                                               \
    ROLE(QUEUES_RESULT)       /* ... the queue of as_completed(), or its iterator */               \
    ROLE(WAITS_ON_ARGUMENT)                                                                        \
    ROLE(YIELDS_AS_COMPLETED) /* the unfinished futures */                                         \
    ROLE(WAITS_FOR_RESULT)    /* of as_completed(), whose iterator is `self` if it has one */      \
    ROLE(WAITS_FOR_GROUP)     /* a method of a task group */                                       \
    ROLE(WAITS_FOR_EVENT)                                                                          \
    ROLE(WAITS_ON_CHANNEL)                                                                         \
    ROLE(WAITS_FOR_SYNC_CODE) /* the list of the tasks which that code is waiting for */           \
    ROLE(RUNS_IN_THREAD)      /* a coroutine that hands a job to a worker */                       \
    ROLE(WAITS_FOR_WORKER)    /* what that one awaits while all workers are busy */
/* clang-format on */

#define AS_ROLE_ID(name) ROLE_##name,

typedef enum {
    ROLE_NONE,
    CODE_ROLES(AS_ROLE_ID)
} code_role;

typedef struct {
    code_role role;
    uint16_t variables[2]; /* indexes among a frame's variables, or in a callback's closure */
} known_code;

/* From the list "functions", of (role, code, variable, variable). The variables are optional. */
void known_code_learn(examples *from);

known_code known_code_at(uintptr_t code);

static inline bool code_has_role(uintptr_t code, code_role role)
{
    return known_code_at(code).role == role;
}
