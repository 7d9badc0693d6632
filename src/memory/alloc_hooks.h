/* alloc_hooks.h: wraps CPython's three allocator domains for as long as anybody listens.
 *
 * Ownership: static. A hook that another library has wrapped since stays in place, and goes inert.
 * Threads:   _settle() needs the GIL. The hooks need it no more than what they wrap does.
 * Fork:      the child calls _forget(), which is async-signal-safe, and later _settle().
 * Limits:    what does not pass through the domains is not seen: free lists, malloc() and mmap().
 */
#pragma once

/* Puts the hooks in, changes their interval or takes them out, as the listeners now need. */
void alloc_hooks_settle(void);
void alloc_hooks_forget(void);

/* From any thread. If the hooks have been thrown out, says so and empties the live heaps, as blocks
 * are now freed unseen. */
void alloc_hooks_watch(void);
