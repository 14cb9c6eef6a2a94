/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef GPACE_DISCOVER_H
#define GPACE_DISCOVER_H

#include <sys/socket.h>
#include <sys/un.h>

#define PACER_DAEMONS_MAX 32

/* The listeners that may be those of a socket's gpaced. */
struct pacer_daemons {
	uid_t owner;
	unsigned int count;
	struct {
		struct sockaddr_un name;
		socklen_t length;
	} listeners[PACER_DAEMONS_MAX];
};

/* Returns 0 or minus errno. -ENOTCONN means that the socket's other end is not on this machine. */
int pacer_discover(int tcp, struct pacer_daemons *daemons) __attribute__((visibility("hidden")));

/* Has the kernel load what discovery needs, which is slow the first time. Returns as that does. */
int pacer_prepare_discovery(void) __attribute__((visibility("hidden")));

#endif
