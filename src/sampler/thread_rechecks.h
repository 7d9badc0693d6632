/* thread_rechecks.h: what another thread can change about one that sleeps: its name, and whether
 * its span has ended. The threads take turns, in batches, and one that has changed is read again.
 */
#pragma once

#include "sampler/thread_table.h"

void recheck_names(thread_table *table, workbench *bench);
void recheck_spans(thread_table *table, workbench *bench);
