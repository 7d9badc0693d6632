/* self.h: facts about the calling thread and its process. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int32_t process_id(void);
int32_t thread_native_id(void);
bool thread_is_main(int32_t tid);

/* SIZE_MAX if it is unknown, as for the main thread, whose stack grows. */
size_t thread_stack_left(void);

/* Differs between live threads, and takes one instruction to read. */
static inline uintptr_t thread_pointer(void)
{
#ifdef __x86_64__
    uintptr_t pointer; /* older compilers lack the builtin here */
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return (uintptr_t)__builtin_thread_pointer();
#endif
}
