#include "interp/stack/line_table.h"

/* An entry's first byte is 1KKKKUUU: its kind, and the number of code units it covers minus one.
 * Kinds below KIND_ONE_LINE keep the same line, and hold the upper bits of the column. */
enum {
    KIND_ONE_LINE = 10, /* 10 to 12: the line advances by 0 to 2 */
    KIND_NO_COLUMNS = 13,
    KIND_LONG = 14,
    KIND_NO_POSITION = 15,
};

typedef struct {
    const uint8_t *next;
    const uint8_t *end;
} cursor;

static uint32_t take_byte(cursor *c)
{
    return c->next < c->end ? *c->next++ : 0;
}

static uint32_t take_varint(cursor *c)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 6) {
        uint32_t byte = take_byte(c);
        value |= (byte & 0x3F) << shift;
        if (!(byte & 0x40)) {
            break;
        }
    }
    return value;
}

/* Unsigned, so that a hostile table wraps around instead of overflowing. */
static uint32_t take_line_step(cursor *c)
{
    uint32_t value = take_varint(c);
    return value & 1 ? 0 - (value >> 1) : value >> 1;
}

source_position line_table_find(const uint8_t *table, size_t size, int32_t first_line,
                                size_t code_unit)
{
    cursor c = {table, table + size};
    uint32_t line = (uint32_t)first_line;
    for (size_t covered = 0; c.next < c.end;) {
        uint32_t head = take_byte(&c);
        uint32_t kind = (head >> 3) & 15;
        uint32_t column = UINT32_MAX;
        if (kind < KIND_ONE_LINE) {
            column = (kind << 3) | ((take_byte(&c) >> 4) & 7);
        } else if (kind < KIND_NO_COLUMNS) {
            line += kind - KIND_ONE_LINE;
            column = take_byte(&c);
            take_byte(&c); /* the end column */
        } else if (kind != KIND_NO_POSITION) {
            line += take_line_step(&c);
        }
        if (kind == KIND_LONG) {
            take_varint(&c); /* the end line */
            column = take_varint(&c) - 1;
            take_varint(&c); /* the end column */
        }
        covered += (head & 7) + 1;
        if (covered > code_unit) {
            return kind == KIND_NO_POSITION ? (source_position){0}
                                            : (source_position){(int32_t)line, (int32_t)column};
        }
    }
    return (source_position){0};
}
