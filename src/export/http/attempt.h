/* attempt.h: the state of one attempt to deliver a profile. The file destination uses it too. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CAUSE_BYTES 400

typedef enum {
    ATTEMPT_PROGRESSING, /* under way: call again at once */
    ATTEMPT_WAITING,     /* under way: call again soon */
    ATTEMPT_DELIVERED,
    ATTEMPT_FAILED,  /* a retry may succeed */
    ATTEMPT_REFUSED, /* a retry would not */
} attempt_state;

typedef struct {
    char cause[CAUSE_BYTES]; /* of a failure or a long wait; or a warning from the receiver */
    int64_t retry_after_ns;  /* from the receiver's Retry-After header, or 0 */
} attempt_details;

static inline bool attempt_is_over(attempt_state state)
{
    return state != ATTEMPT_PROGRESSING && state != ATTEMPT_WAITING;
}
