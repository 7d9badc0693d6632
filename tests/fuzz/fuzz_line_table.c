/* The decoders that take plain bytes: line tables and bytecode. */
#include "interp/stack/bytecode.h"
#include "interp/stack/line_table.h"

#include <stdlib.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    for (size_t unit = 0; unit <= 8 * size; unit = (2 * unit) + 1) {
        line_table_find(input, size, INT32_MAX, unit);
    }
    if (line_table_find(input, size, 1, 8 * size).line != 0) {
        abort(); /* an entry covers at most 8 units */
    }
    size_t units = size / 2;
    uint8_t *kinds = units > 0 ? malloc(units) : NULL;
    if (kinds != NULL) {
        bytecode_classify(input, units, kinds);
        for (size_t i = 0; i < units; i++) {
            if (kinds[i] > INSTRUCTION_AWAITS) {
                abort();
            }
        }
    }
    free(kinds);
    return 0;
}
