#include "os/capabilities.h"

#include "os/sandbox.h"

#include <string.h>
#include <unistd.h>

/* From linux/capability.h, which a musl system may lack. */
typedef struct {
    uint32_t version;
    int tid; /* 0 for the caller */
} request;

enum {
    VERSION = 0x20080522
};

static bool get(int tid, capabilities *out)
{
    unsigned needed = CALL_CAPGET | CALL_CAPSET;
    *out = (capabilities){0};
    return (sandbox_last_answer().safe_calls & needed) == needed &&
           syscall(SYS_capget, &(request){VERSION, tid}, out) == 0;
}

static bool are_equal(const capabilities *a, const capabilities *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

capabilities capabilities_of_this_thread(void)
{
    capabilities own;
    get(0, &own);
    return own;
}

bool capabilities_follow_main_thread(capabilities *seen)
{
    capabilities theirs;
    capabilities own;
    /* Most processes have none, and can never gain any. */
    if (are_equal(seen, &(capabilities){0}) || !get(getpid(), &theirs) ||
        are_equal(seen, &theirs) || !get(0, &own)) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        own.halves[i].permitted &= theirs.halves[i].permitted;
        own.halves[i].inheritable &= theirs.halves[i].inheritable;
        own.halves[i].effective = own.halves[i].permitted & theirs.halves[i].effective;
    }
    syscall(SYS_capset, &(request){VERSION, 0}, &own);
    *seen = theirs;
    return true;
}
