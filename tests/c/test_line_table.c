#include "check.h"
#include "random.h"

#include "interp/stack/line_table.h"

#include <string.h>

#define HEAD(kind, units) (0x80 | ((kind) << 3) | ((units) - 1))

static const uint8_t every_kind[] = {
    HEAD(2, 2),  0x31,                      /* the same line, column 2 * 8 + 3 */
    HEAD(12, 1), 100,  110,                 /* two lines on, column 100 */
    HEAD(15, 1),                            /* nowhere */
    HEAD(13, 8), 0x07,                      /* three lines back, no column */
    HEAD(14, 1), 0x48, 0x03, 0, 0x6D, 4, 1, /* a hundred lines on, column 300 */
    HEAD(14, 1), 0,    0,    0, 0,          /* the same line, no column */
};

static void check_units(size_t from, size_t to, int32_t line, int32_t column)
{
    for (size_t unit = from; unit <= to; unit++) {
        source_position found = line_table_find(every_kind, sizeof every_kind, 10, unit);
        CHECK_EQ(found.line, line);
        CHECK_EQ(found.column, column);
    }
}

static void test_every_kind_of_entry(void)
{
    check_units(0, 1, 10, 19);
    check_units(2, 2, 12, 100);
    check_units(3, 3, 0, 0);
    check_units(4, 11, 9, -1);
    check_units(12, 12, 109, 300);
    check_units(13, 13, 109, -1);
    check_units(14, 20, 0, 0);
}

/* Each table has an allocation of its exact size, so that the sanitizer sees any overrun. */
static void test_no_table_is_read_past_its_end(void)
{
    uint64_t state = 1;
    for (size_t round = 0; round < 20000; round++) {
        size_t size = 1 + (round % sizeof every_kind);
        uint8_t *table = malloc(size);
        CHECK(table != NULL);
        memcpy(table, every_kind, size);
        for (size_t i = 0; round >= sizeof every_kind && i < size; i++) {
            table[i] = (uint8_t)(random_next(&state) | (round % 2 * 0x40));
        }
        CHECK_EQ(line_table_find(table, size, INT32_MAX, 8 * size).line, 0);
        free(table);
    }
}

int main(void)
{
    RUN(test_every_kind_of_entry);
    RUN(test_no_table_is_read_past_its_end);
    return 0;
}
