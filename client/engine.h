/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The engine's thread: a host for the epoch driver. The main thread is the tenant, whose work takes
 * a secret time, so the engine never waits for it. They share the region, an order and a view.
 */
#ifndef CLIENT_ENGINE_H
#define CLIENT_ENGINE_H

#include "wire.h"

/* As of the last epoch. */
struct view {
	bool current; /* the last order has been carried out */
	struct wire_report wire;
	struct pacer_tunnel_status tunnel;
	struct pacer_counters counters;
};

/* `key` is the server's for envelopes. `bell` rings for the rings, the mailbox and a new state. */
void engine_start(const struct pacer_limits *limits, void *region, const uint8_t *key,
		  uv_async_t *bell);
/* Calls the server this way. The flows of a tunnel that was up on another go on. */
void engine_call(const struct way *way);
/* Tells the server, resets all flows, and then neither sends nor wakes. */
void engine_hang_up(void);
/* Hangs up, and returns when the thread has ended. */
void engine_stop(void);
struct view engine_view(void);

#endif
