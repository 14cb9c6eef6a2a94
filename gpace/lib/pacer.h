/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* libpacer: traffic indicators for servers. Build with `pkg-config --cflags --libs libpacer`. */
#ifndef PACER_H
#define PACER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum pacer_indication {
	/* Passed on. Pacer counts it if it came late. */
	PACER_INDICATED = 0,
	/* The socket is not the server's end of a tunnel's flow, so nothing shapes the reply. */
	PACER_NO_TUNNEL = 1,
	/* The exchange has had its indicator, or a later exchange has begun. Pacer counts it. */
	PACER_IGNORED = 2,
	/* The tunnel has no exchanges. Cover needs no class; under visits it is passed on. */
	PACER_UNDER_COVER = 3,
};

/*
 * Chooses the class of the reply to what was last read from `socket`. Call it after reading the
 * request, and before writing the reply. Class 0 is the default class.
 *
 * It needs no set-up, keeps no state, and may be called from any thread, and after fork(). It
 * waits for 100 ms at most. Returns an enum pacer_indication, or -1 with errno:
 *
 *   EBADF, ENOTSOCK  `socket` is not open, or not a socket
 *   ENOENT           the schedule lacks the class; Pacer counts it, and the default class runs
 *   ETIMEDOUT        gpaced did not answer in time, and may yet take the indicator
 *
 * or as open(2) or socket(2) sets it, where the process is kept from /dev/gpace, or from AF_NETLINK
 * and AF_UNIX sockets.
 */
int pacer_indicate(int socket, uint32_t class_id);

/*
 * What to indicate for a reply whose body has `bytes`. It gets the smallest of the schedule's size
 * classes that holds so many, or else the largest. Only that class is public.
 */
static inline uint32_t pacer_size_class(uint64_t bytes)
{
	return 4000000000u + (uint32_t)(bytes < 100000000u ? bytes : 100000000u);
}

#ifdef __cplusplus
}
#endif

#endif
