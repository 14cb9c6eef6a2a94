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
	uint32_t flows; /* busy ones */
	uint32_t idle_flows;
	uint32_t reply; /* cells; the busy flows take turns to ask for one. 0 means cover. */
	uint32_t both;	/* under cover, the client sends as much as the server */
};

struct end {
	const struct load *load;
	struct hd_tenant tenant;
	struct gp_core *guest;
	bool server;
	uint64_t *owed;		  /* for each ring, the bytes that the application has to send */
	struct gp_flow **stirred; /* flows to report as ready */
	uint32_t stirred_count;
	uint64_t bytes_received;

	/* A client's. */
	struct gp_flow **busy;
	bool asking;
	uint64_t epochs, requests;
};

/* These exit on failure. */
void start_ends(struct end *server, struct end *client, const struct load *load);
void open_flows(struct end *client);

/* Once an epoch. */
void serve_guest(struct end *end);

#endif
