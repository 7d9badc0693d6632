#include "os/thread_locals.h"

#include <pthread.h>

static pthread_key_t key;
static bool has_key;

static __attribute__((constructor)) void create_key(void)
{
    has_key = pthread_key_create(&key, NULL) == 0;
}

/* Not inlined, or the compiler could look the variable up before it is known to be needed. */
static __attribute__((noinline)) thread_locals *of_application_thread(void)
{
    static _Thread_local thread_locals own;
    return &own;
}

thread_locals *this_thread(void)
{
    thread_locals *own = has_key ? pthread_getspecific(key) : NULL;
    return own != NULL ? own : of_application_thread();
}

bool thread_is_ours(void)
{
    return has_key && pthread_getspecific(key) != NULL;
}

void thread_locals_use(thread_locals *storage)
{
    if (has_key) {
        pthread_setspecific(key, storage);
    }
}
