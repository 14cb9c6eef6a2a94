/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One end of the meter's tunnels: a tenant as hypaced runs it, and GPace's core over no sockets. */
#ifndef METER_END_H
#define METER_END_H

#include "gpace.h"
#include "tenant.h"

struct load {
	uint32_t cell;
	uint32_t cells; /* an epoch, over all tunnels */
	uint32_t tunnels;
	uint32_t flows; /* that always have bytes to send */
	uint32_t idle_flows;
	bool both;	/* the client sends as much as the server */
	bool exchanges; /* in place of cover */
};

struct end {
	struct hd_tenant tenant;
	struct gp_core *guest;
	bool server, sends;
	struct gp_flow **connected; /* since the guest was last served */
	uint32_t connecting;
	uint64_t bytes_received;
};

/* Time is virtual. With the origin at infinity, every arrival belongs to the next epoch. */
extern const struct hd_timing virtual_time;

/* These exit on failure. */
void start_ends(struct end *server, struct end *client, const struct load *load);
void open_flows(struct end *client, const struct load *load);

void serve_guest(struct end *end);

#endif
