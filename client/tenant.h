/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The tenant's side of the engine: GPace's core, the handshake, and flows that await the tunnel. */
#ifndef CLIENT_TENANT_H
#define CLIENT_TENANT_H

#include "gpace/core/gpace.h"
#include "hypace/core/list.h"
#include "invitation.h"

/* The local end of a flow. Part of a connection, or of a sender of datagrams. */
struct end {
	const struct end_ops *ops;
	uint8_t service;
	struct gp_flow *flow; /* from opened() until close() */

	struct hp_link waiting;
	uint64_t deadline;
};

struct end_ops {
	/* One of these two answers tenant_open(), perhaps at once. */
	void (*opened)(struct end *end);
	void (*refused)(struct end *end, const char *sentence);
	/* As in struct gp_ops. */
	long (*read)(struct end *end, const struct gp_span *spans, int count);
	long (*write)(struct end *end, const struct gp_span *spans, int count);
	void (*shutdown)(struct end *end);
	void (*close)(struct end *end, bool reset);
};

void tenant_start(const struct invitation *invitation);
void tenant_stop(void);

/* Asks for a flow, and for the tunnel. To take that back, unlink end->waiting. */
void tenant_open(struct end *end);
/* Answers those that wait, if the tunnel is up, or is not coming, or has taken too long. */
void tenant_admit(bool up, bool coming);
/* As gp_ready(). */
void tenant_ready(struct end *end, unsigned int events);

#endif
