/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A tenant's UDP port, and the packets that were taken from it and wait for their epoch.
 *
 * A packet's epoch follows from the time at which the kernel stamped it, never from the time at
 * which it was read. So reading early or late, for whatever secret reason, moves nothing.
 */
#ifndef HYPACED_ENDPOINT_H
#define HYPACED_ENDPOINT_H

#include "clock.h"
#include "shield.h"
#include "udp.h"

/* One datagram, or several that GRO joined. */
struct hd_train {
	struct hd_arrival arrival; /* with its time moved to HD_CLOCK */
	uint32_t offset, length;
	uint32_t cost; /* in cells */
};

struct hd_endpoint {
	struct hd_socket socket;
	struct hd_shield shield;
	uint32_t index;
	uint32_t cell;
	uint32_t budget; /* reading stops when this many cells wait */
	uint32_t waiting;
	uint32_t first, count; /* trains[first..count) wait */
	struct hd_train *trains;
	uint8_t *bytes;
	size_t used, mapped;
};

/* How many cells a tenant may receive in an epoch, over all of its endpoints. */
uint32_t hd_receive_budget(const struct pacer_limits *limits);

/* Returns NULL, with errno set, on failure. */
struct hd_endpoint *hd_endpoint_open(const struct pacer_bind *bind,
				     const struct pacer_limits *limits);
void hd_endpoint_close(struct hd_endpoint *endpoint);

/* Takes what the kernel has, up to the budget. It looks at no payload. */
void hd_endpoint_read(struct hd_endpoint *endpoint);

/* When the oldest train that waits arrived, or HP_NEVER. The endpoint may be NULL. */
uint64_t hd_endpoint_arrival(const struct hd_endpoint *endpoint);

/* Hands that train to the engine, and returns its cost. */
uint32_t hd_endpoint_deliver(struct hd_endpoint *endpoint, struct hp_engine *engine,
			     uint64_t epoch);

#endif
