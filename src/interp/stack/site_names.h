/* site_names.h: spells the expression that an instruction calls, enters or awaits. Private to
 * interp/.
 *
 * `self` and `cls` become the name of the class, and a last `.acquire()` is left out. Arguments and
 * subscripts are never shown: `Pool._lock`, `locks[...]`, `get_lock()`.
 */
#pragma once

#include "interp/stack/value_stack.h"

/* `unit` starts the instruction, whose operands begin at `slot` of the value stack. Returns the
 * size of the name, or 0. */
size_t site_name_spell(snapshot *snap, const code_info *code, const decoded_code *decoded,
                       size_t unit, int slot, char *out, size_t capacity);

/* Whether, of the attributes of those two names that the code loads, the last before `unit` is
 * `release` and the next is `acquire`. */
bool is_between_release_and_acquire(snapshot *snap, const decoded_code *code, size_t unit);
