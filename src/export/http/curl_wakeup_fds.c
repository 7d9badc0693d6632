#include "export/http/curl_wakeup_fds.h"

#include "os/hidden_pipe.h"

static bool set_readable(void *multi, bool is_readable)
{
#if CURL_AT_LEAST_VERSION(7, 68, 0)
    return (is_readable ? curl_multi_wakeup(multi) : curl_multi_poll(multi, NULL, 0, 0, NULL)) ==
           CURLM_OK;
#else
    (void)multi, (void)is_readable;
    return false; /* older versions open no wakeup descriptors */
#endif
}

CURLM *multi_init_tracking_fds(descriptor_set *ours)
{
    int ends[2];
    CURLM *multi = hidden_pipe_predict(ends) ? curl_multi_init() : NULL;
    if (multi != NULL) {
        hidden_pipe_adopt(ours, ends, set_readable, multi);
    }
    return multi;
}
