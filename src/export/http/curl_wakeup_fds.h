/* curl_wakeup_fds.h: makes a libcurl multi handle, and finds the wakeup descriptors that it opens.
 *
 * Every multi handle opens them, and libcurl neither reveals them nor lets them be turned off. They
 * would leak into a forked child, and with libcurl 7 across exec too.
 */
#pragma once

#include "os/descriptor.h"

#include <curl/curl.h>

/* Call it inside the curl guard. The descriptors that are found are added to `ours`. NULL on
 * failure, with errno set if the cause is known. */
CURLM *multi_init_tracking_fds(descriptor_set *ours);
