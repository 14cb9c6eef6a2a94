/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What differs between systems, and libuv does not cover. Its streams own their buffers, but
 * GPace's core reads and writes the rings in place, so sockets are the system's own.
 */
#ifndef CLIENT_SYSTEM_H
#define CLIENT_SYSTEM_H

#include <uv.h>
#ifndef _WIN32
#include <sys/select.h>
#endif

#include "gpace/core/gpace.h"

#define NO_SOCKET ((uv_os_sock_t)-1)

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Returns the arguments in UTF-8. */
char **system_start(int *count, char **arguments);
/* A window that was opened for this program alone would take its last words with it. */
void system_keep_window(void);
/* Asks for timers that are good to a millisecond or better, which cost power, or gives them up. */
void system_precise_timers(bool wanted);
/* A path below the folder that a variable of the environment names, or NULL if it is not set. */
char *system_path(const char *variable, const char *rest);
/* Where a user's programs keep their state, or NULL. */
char *system_state_folder(void);

/* No socket blocks, or passes to a child. These return NO_SOCKET if they fail. */
uv_os_sock_t socket_connect(int type, const union address *address);
uv_os_sock_t socket_accept(uv_os_sock_t listener);
/* On 127.0.0.1. Port 0 asks for any, and comes back as the one that was taken. */
uv_os_sock_t socket_listen(int type, uint16_t *port);
void socket_close(uv_os_sock_t socket);

void socket_set(uv_os_sock_t socket, int level, int name, int value);
void socket_reset_on_close(uv_os_sock_t socket, bool reset);

/* As in struct gp_ops. */
long socket_readv(uv_os_sock_t socket, const struct gp_span *spans, int count);
long socket_writev(uv_os_sock_t socket, const struct gp_span *spans, int count);

static inline long socket_read(uv_os_sock_t socket, void *bytes, size_t length)
{
	return socket_readv(socket, &(struct gp_span){ bytes, length }, 1);
}

static inline long socket_write(uv_os_sock_t socket, const void *bytes, size_t length)
{
	return socket_writev(socket, &(struct gp_span){ (void *)bytes, length }, 1);
}

#endif
