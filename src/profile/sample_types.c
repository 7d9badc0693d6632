#include "profile/sample_types.h"

#define AS_ROW(id, ...) {__VA_ARGS__},
#define AS_CHECK(id, ...) _Static_assert((int)VALUE_##id < VALUES_PER_SAMPLE, "no room for " #id);

const sample_type SAMPLE_TYPES[SAMPLE_TYPE_COUNT] = {SAMPLE_TYPE_ROWS(AS_ROW)};

SAMPLE_TYPE_ROWS(AS_CHECK)
