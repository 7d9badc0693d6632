#include "os/self.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

int32_t process_id(void)
{
    return getpid();
}

int32_t thread_native_id(void)
{
    return (int32_t)syscall(SYS_gettid);
}

bool thread_is_main(int32_t tid)
{
    return tid == getpid();
}

size_t thread_stack_left(void)
{
    static _Thread_local bool has_asked;
    static _Thread_local void *lowest;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!has_asked && !thread_is_main(thread_native_id()) &&
        pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    has_asked = true;
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return left < size ? left : SIZE_MAX;
}
