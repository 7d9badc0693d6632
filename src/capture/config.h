/* config.h: the settings that decide what a captured stack looks like. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_FRAMES_LIMIT = 4096
};

typedef struct {
    size_t max_frames;
    bool task_markers; /* each task's frames stand on a frame with its name */
    bool stitch;       /* a pool job's frames stand on those of the task that submitted it */
    bool omits_endpoints;
} capture_config;
