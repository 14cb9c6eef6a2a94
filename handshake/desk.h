/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The tenant's side of the mailbox: it takes an engine's letters, one at a time, and replies. Who
 * may have a tunnel is the caller's to say. A session's secret goes straight into the mailbox, so
 * the caller never holds one.
 *
 *   while (hs_desk_take(desk))
 *           by desk->letter.kind:
 *           a call     hs_desk_call()
 *           an answer  hs_desk_read_answer()
 *           a hello    hs_desk_read_hello(), and then hs_desk_admit() or nothing
 *
 * A letter that has had no reply when the next is taken is turned down.
 */
#ifndef HS_DESK_H
#define HS_DESK_H

#include <pacer/mailbox.h>

#include "handshake.h"

/* One end's keys, and its handshake in progress. A server has one, and a client one a tunnel. */
struct hs_party {
	const struct hs_identity *identity;
	enum hs_policy policy;
	uint8_t preshared[HS_KEY]; /* zeros for none */
	uint8_t server[HS_KEY];	   /* client */
	uint64_t device;	   /* client: random */

	struct hs_terms terms; /* of the last greeting that was read or written */
	uint64_t serial;
	struct hs_greeting greeting;
};

struct hs_desk {
	struct pacer_mailbox *mailbox;
	struct pacer_limits limits;

	uint64_t taken;
	bool open;		    /* the letter has had no reply */
	struct pacer_letter letter; /* a copy, since the engine may use its place again */
};

bool hs_desk_take(struct hs_desk *desk);

enum hs_result hs_desk_call(struct hs_desk *desk, struct hs_party *client);
enum hs_result hs_desk_read_answer(struct hs_desk *desk, struct hs_party *client);

/* Then server->greeting.noise.peer and server->terms say who calls. */
enum hs_result hs_desk_read_hello(struct hs_desk *desk, struct hs_party *server);
/* The tunnel's flows go on, if they are those that the client still has. */
enum hs_result hs_desk_admit(struct hs_desk *desk, struct hs_party *server, uint32_t tunnel,
			     uint32_t shape, uint32_t timeout_ms);

#endif
