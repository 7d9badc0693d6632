/* capabilities.h: keeps one of our threads from having more privileges than the application.
 *
 * Capabilities belong to a thread, so an application that gives them up leaves ours with them. And
 * at a setuid(), which every thread must make, the C library aborts unless all get the same result.
 *
 * Ownership: the caller owns the value, which is what the thread last saw.
 * Threads:   each of our threads calls for itself.
 * Fork:      nothing to do.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In the kernel's layout. */
typedef struct {
    struct {
        uint32_t effective, permitted, inheritable;
    } halves[2];
} capabilities;

/* As the thread starts. With glibc, it then takes the main thread's just before any setuid(). */
void capabilities_prepare_thread(void);

capabilities capabilities_of_this_thread(void);

/* If the main thread's differ from *seen, takes them, as far as this thread may, and returns true.
 */
bool capabilities_follow_main_thread(capabilities *seen);
