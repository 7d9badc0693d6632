#include "export/destination.h"

#include <stdio.h>

void destination_describe_errno(int error, char cause[CAUSE_BYTES])
{
    char space[CAUSE_BYTES] = "unknown error";
    const char *words = space;
#ifdef __GLIBC__ /* whose strerror_r() may return a string of its own instead */
    words = strerror_r(error, space, sizeof space);
#else
    (void)strerror_r(error, space, sizeof space);
#endif
    (void)snprintf(cause, CAUSE_BYTES, "%s", words);
}
