/* line_table.h: decodes co_linetable. Any bytes are safe to pass. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As co_positions() gives them, with 0 for None. A line that has no column has -1 for it. */
typedef struct {
    int32_t line;
    int32_t column;
} source_position;

source_position line_table_find(const uint8_t *table, size_t size, int32_t first_line,
                                size_t code_unit);
