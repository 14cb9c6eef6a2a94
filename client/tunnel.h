/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* When the tunnel is up, and which way it goes: the client's policy. */
#ifndef CLIENT_TUNNEL_H
#define CLIENT_TUNNEL_H

#include "engine.h"
#include "invitation.h"

enum via {
	VIA_EITHER,
	VIA_UDP,
	VIA_TCP,
};

enum tunnel_state {
	TUNNEL_IDLE,
	TUNNEL_CONNECTING,
	TUNNEL_UP,
	/* The rest need the user, or time. */
	TUNNEL_UNREACHABLE,
	TUNNEL_CAPPED,
	TUNNEL_EXPIRED,
	TUNNEL_REFUSED,
};

struct tunnel_status {
	enum tunnel_state state;
	const char *sentence; /* safe in HTML and JSON */
	bool tcp;
};

/* With an `idle_ms` of 0 it never hangs up for being idle. */
void tunnel_start(const struct invitation *invitation, enum via via, uint64_t idle_ms);
/* Says that something needs the tunnel. */
void tunnel_want(void);
/* Call when the engine rings. */
void tunnel_poll(void);
void tunnel_stop(void);
struct tunnel_status tunnel_status(void);

#endif
