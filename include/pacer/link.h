/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The link ABI: how a tenant reaches hypaced. A link is a connected AF_UNIX SOCK_SEQPACKET socket,
 * and has one engine behind it.
 *
 * 1. The tenant sends a struct pacer_attach, with one descriptor (SCM_RIGHTS): its region, of at
 *    least pacer_region_size() bytes. That is a memfd with F_SEAL_SHRINK, or an open control node
 *    of gpace.ko (PACER_LINK_DEVICE), and hypaced maps it from offset 0.
 * 2. hypaced returns the struct, with result set. With PACER_OK comes one descriptor, the bell.
 *    With any other result, hypaced closes the link.
 * 3. The tenant sends a struct pacer_command and gets it back, answered, any number of times.
 *    Commands may be sent ahead, 32 at most, and are answered in order. A message of another size,
 *    or answers that pile up unread, end the link.
 * 4. Closing the link detaches: hypaced runs PACER_OP_STOP, sends one more batch to tell the peers,
 *    and frees the engine. A tenant that wants to see the end calls shutdown(SHUT_WR) and reads
 *    until end of file.
 *
 * The bell is an AF_UNIX stream socket, on which hypaced sends a byte when the rings have changed.
 * The tenant polls it, reads all that is there, and only then takes its kicks. End of file means
 * that the engine is gone. It is not an eventfd, because whoever shares one of those can make a
 * write to it block.
 */
#ifndef PACER_LINK_H
#define PACER_LINK_H

#include <pacer/control.h>

#define PACER_LINK_VERSION 1
#define PACER_LINK_COMMANDS_AHEAD 32
/* The name of gpace.ko's control node in /sys/class/misc. No other device is mapped. */
#define PACER_LINK_DEVICE "gpace-control"

struct pacer_attach {
	uint32_t version;    /* PACER_LINK_VERSION; back: hypaced's own */
	uint32_t result;     /* back: enum pacer_result */
	uint32_t host_errno; /* back: with PACER_HOST_ERROR */
	uint32_t core;	     /* which of hypaced's cores, from 1, or 0 for the least reserved */
	struct pacer_limits limits;
	/* Back: the most that this tenant could have had, which explains PACER_OVERSUBSCRIBED. */
	uint64_t memory_left;
	uint64_t flows_left;
	uint64_t cells_per_epoch_left;
	uint64_t memory;      /* back: what the limits cost, the region included */
	uint64_t epoch_ns;    /* back */
	uint64_t reserved[4]; /* 0 */
};

_Static_assert(sizeof(struct pacer_attach) == 128, "an attach message has a fixed size");

#endif
