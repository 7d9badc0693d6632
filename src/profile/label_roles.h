/* label_roles.h: what each label is for, which decides how long it lasts at a cap. */
#pragma once

#include "base/text.h"

/* Bits, in the order in which they are given up. */
typedef enum {
    ROLE_TASK = 1,  /* the id or name of a task or an origin task */
    ROLE_SPAN = 2,  /* the id of a span, a trace or a request */
    ROLE_OTHER = 4, /* the application's own, and a few of ours */
    ROLE_GROUP = 8, /* an endpoint, a loop stall, a lock, a deadlock or an exception's type */
    ROLE_THREAD = 16,

    ROLES_OF_IDENTITY = ROLE_TASK | ROLE_SPAN,
    ALL_ROLES = 31,
} label_role;

label_role label_role_of(text key);
