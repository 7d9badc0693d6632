/* multi_handle.h: makes a libcurl multi handle, and finds the descriptors that it opens in secret.
 *
 * Ownership: the caller owns the handle.
 * Threads:   any thread, inside the library gate.
 * Fork:      the descriptors are added to `ours`, for the child to close.
 * Limits:    they stay unknown if another thread opens a descriptor at the same moment.
 */
#pragma once

#include "os/descriptor.h"

#include <curl/curl.h>

CURLM *multi_handle_new(descriptor_set *ours); /* NULL on failure, with errno set if it is known */
