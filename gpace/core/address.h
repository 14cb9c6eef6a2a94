/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Between the ABI's addresses and Linux's, whose structs are the same in the kernel and out. */
#ifndef GPACE_ADDRESS_H
#define GPACE_ADDRESS_H

#ifdef __KERNEL__
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/socket.h>
#else
#include <netinet/in.h>
#endif

#include <pacer/control.h>

union gp_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline bool gp_is_ipv4(const struct pacer_address *address)
{
	return !__builtin_memcmp(address->ip, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

/* Returns its length. */
static inline int gp_to_sockaddr(const struct pacer_address *address, union gp_sockaddr *name)
{
	__builtin_memset(name, 0, sizeof(*name));
	if (gp_is_ipv4(address)) {
		name->v4.sin_family = AF_INET;
		name->v4.sin_port = htons(address->port);
		__builtin_memcpy(&name->v4.sin_addr, address->ip + 12, 4);
		return sizeof(name->v4);
	}
	name->v6.sin6_family = AF_INET6;
	name->v6.sin6_port = htons(address->port);
	name->v6.sin6_scope_id = address->scope;
	__builtin_memcpy(&name->v6.sin6_addr, address->ip, 16);
	return sizeof(name->v6);
}

/* An IPv4 address comes out the same from an IPv4 socket and from an IPv6 one. */
static inline bool gp_from_sockaddr(const union gp_sockaddr *name, struct pacer_address *address)
{
	__builtin_memset(address, 0, sizeof(*address));
	if (name->any.sa_family == AF_INET) {
		address->ip[10] = address->ip[11] = 0xff;
		__builtin_memcpy(address->ip + 12, &name->v4.sin_addr, 4);
		address->port = ntohs(name->v4.sin_port);
	} else if (name->any.sa_family == AF_INET6) {
		__builtin_memcpy(address->ip, &name->v6.sin6_addr, 16);
		address->port = ntohs(name->v6.sin6_port);
		address->scope = name->v6.sin6_scope_id;
	}
	return name->any.sa_family == AF_INET || name->any.sa_family == AF_INET6;
}

#endif
