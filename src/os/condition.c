#include "os/condition.h"

#ifdef __GLIBC__
bool condition_owns_futex(safe_reader *memory, const pthread_cond_t *condition, uintptr_t futex)
{
    (void)memory;
    return futex - (uintptr_t)condition < sizeof(pthread_cond_t);
}
#else
/* With musl, each thread sleeps on a record on its own stack. The condition variable has the two
 * ends of a list of those, and a record does not say which list it is in. */
typedef struct {
    uintptr_t newer;
    uintptr_t older;
    int32_t state;
    int32_t futex;
} waiter;

enum {
    NEWEST_WORD = 1,
    OLDEST_WORD = 5,
    FUTEX_WHILE_WAITING = 2,
    MAX_WAITERS = 1024,
    WALKS = 2, /* one ends early if it meets a thread that is between two waits */
};

static bool is_at_an_end(const pthread_cond_t *condition, uintptr_t address)
{
    const uintptr_t *words = (const uintptr_t *)condition;
    return __atomic_load_n(&words[NEWEST_WORD], __ATOMIC_RELAXED) == address ||
           __atomic_load_n(&words[OLDEST_WORD], __ATOMIC_RELAXED) == address;
}

/* The list changes meanwhile. A thread whose wait has timed out and begun again has its record at
 * the same address, and leads the walk through the same list from its other end. */
static bool is_listed(safe_reader *memory, const pthread_cond_t *condition, uintptr_t address)
{
    for (int i = 0; i < MAX_WAITERS && address != 0 && address % sizeof address == 0; i++) {
        if (is_at_an_end(condition, address)) {
            return true;
        }
        waiter copy;
        if (safe_read(memory, &(struct iovec){(void *)address, sizeof copy}, 1, &copy) != 1 ||
            copy.futex != FUTEX_WHILE_WAITING) {
            return false;
        }
        if (is_at_an_end(condition, address)) {
            return true;
        }
        address = copy.older;
    }
    return false;
}

bool condition_owns_futex(safe_reader *memory, const pthread_cond_t *condition, uintptr_t futex)
{
    for (int walk = 0; walk < WALKS && !is_at_an_end(condition, 0); walk++) {
        if (is_listed(memory, condition, futex - offsetof(waiter, futex))) {
            return true;
        }
    }
    return futex - (uintptr_t)condition < sizeof(pthread_cond_t); /* the list's lock */
}
#endif
