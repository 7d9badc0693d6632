#include "profile/label_roles.h"

#include "profile/keys.h"

#define ROW(key, role) {{(key), sizeof(key) - 1}, (role)}

static const struct {
    text key;
    label_role role;
} ROLES[] = {
    ROW(LABEL_THREAD_ID, ROLE_THREAD),     ROW(LABEL_THREAD_NATIVE_ID, ROLE_THREAD),
    ROW(LABEL_THREAD_NAME, ROLE_THREAD),   ROW(LABEL_THREAD_STATE, ROLE_THREAD),
    ROW(LABEL_TASK_ID, ROLE_TASK),         ROW(LABEL_TASK_NAME, ROLE_TASK),
    ROW(LABEL_ORIGIN_TASK_ID, ROLE_TASK),  ROW(LABEL_ORIGIN_TASK_NAME, ROLE_TASK),
    ROW(LABEL_SPAN_ID, ROLE_SPAN),         ROW(LABEL_ROOT_SPAN, ROLE_SPAN),
    ROW(LABEL_TRACE_ID, ROLE_SPAN),        ROW(LABEL_REQUEST_ID, ROLE_SPAN),
    ROW(LABEL_ENDPOINT, ROLE_GROUP),       ROW(LABEL_OWN_ENDPOINT, ROLE_GROUP),
    ROW(LABEL_LOOP_STALL, ROLE_GROUP),     ROW(LABEL_ORIGIN_PROCESS_ID, ROLE_TASK),
    ROW(LABEL_LOCK_NAME, ROLE_GROUP),      ROW(LABEL_DEADLOCK, ROLE_GROUP),
    ROW(LABEL_EXCEPTION_TYPE, ROLE_GROUP),
};

label_role label_role_of(text key)
{
    for (size_t i = 0; i < sizeof ROLES / sizeof *ROLES; i++) {
        if (text_equal(key, ROLES[i].key)) {
            return ROLES[i].role;
        }
    }
    return ROLE_OTHER;
}
