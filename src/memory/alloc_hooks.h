/* alloc_hooks.h: wraps CPython's three allocator domains for as long as there is a listener.
 *
 * Ownership: static. A hook that another library has wrapped since stays in place, and goes inert.
 * Threads:   _update() needs the GIL. A hook needs it only if what it wraps does.
 * Fork:      the child calls _forget(), which is async-signal-safe, and later _update().
 * Limits:    what does not pass through the domains is not seen: free lists, malloc() and mmap().
 *            Eight different allocators can be wrapped in each domain, in the life of a process.
 */
#pragma once

/* Puts the hooks in, changes their interval or takes them out, as the listeners now need. */
void alloc_hooks_update(void);
void alloc_hooks_forget(void);

/* From any thread. If another library has removed the hooks, logs that and empties the live heaps,
 * as we no longer see blocks being freed. */
void alloc_hooks_watch(void);
