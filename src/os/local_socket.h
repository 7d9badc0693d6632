/* local_socket.h: Unix sockets in the abstract namespace, which need no file.
 *
 * Ownership: the caller closes each socket with descriptor_close().
 * Threads:   one of ours, which each socket wakes from io_wait_until(). No call blocks.
 * Fork:      see descriptor.h.
 * Limits:    the thread needs CALLS_FOR_CONTROL. 128 clients can wait to be accepted.
 */
#pragma once

#include "os/descriptor.h"

/* Any thread may call this one. Returns ENOTSUP if sockets are refused, ENOPROTOOPT if the kernel
 * does not tell the truth about who a client is, and otherwise 0. */
int local_socket_find_obstacle(void);

/* Each returns 0 or an errno value. That is EAGAIN if it would have to wait, and EBADF if the
 * application has closed the socket. */
int local_socket_listen(const char *name, known_descriptor *out);
int local_socket_accept(const known_descriptor *listener, known_descriptor *out);

/* These add what they have moved to *done, which must be less than `size`. EPIPE if the client has
 * gone. */
int local_socket_send(const known_descriptor *client, const void *bytes, size_t size, size_t *done);
int local_socket_receive(const known_descriptor *client, void *bytes, size_t size, size_t *done);

/* Whether the client is root, or the one user that this process is now. */
bool local_socket_is_trusted(const known_descriptor *client);
