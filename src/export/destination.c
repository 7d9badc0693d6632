#include "export/destination.h"

#include <stdio.h>

void destination_describe_errno(int error, char cause[CAUSE_BYTES])
{
    char space[CAUSE_BYTES] = "unknown error";
#ifdef __GLIBC__ /* whose strerror_r() may return a string of its own instead */
    const char *words = strerror_r(error, space, sizeof space);
#else
    const char *words = space;
    (void)strerror_r(error, space, sizeof space);
#endif
    snprintf(cause, CAUSE_BYTES, "%s", words);
}
