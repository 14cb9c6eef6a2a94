/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tunnels with identities. The tenant does their public-key work, and the engine carries it:
 *
 *   client                                  server
 *   letters.c   a call is posted
 *   replies.c   its reply leaves as a hello   ->  gate.c      admitted, and posted
 *   gate.c      the answer is posted          <-  replies.c   its reply leaves, and offers a
 * session replies.c   its reply is the session tunnel.c    a cell under the new keys     ->
 * tunnel.c    the session is taken up
 *
 * Each reply is looked for once, a fixed time after its letter.
 */
#ifndef HP_IDENTITY_H
#define HP_IDENTITY_H

#include "../session/session.h"

#define HP_CHALLENGES 16 /* in an epoch */
#define HP_NETWORKS_LOG2 10

/* What we remember of a letter, until its reply. */
struct hp_errand {
	uint64_t posted_at;
	uint64_t ticket, name;
	struct hp_path path;
	uint32_t kind, tunnel, spi, cell;
};

/* A client's hello. */
struct hp_call {
	struct hp_node node; /* by ticket, while something may come back */
	uint64_t sent_at;
	uint32_t spi;
	uint32_t renew_ms;
	uint8_t hearings; /* packets that may still come back; 0 when not in the table */
	uint8_t tries;	  /* since the last answer */
	bool has_cookie;
	uint8_t cookie[HP_COOKIE_BYTES];
	uint8_t key[PACER_KEY_BYTES];
};

struct hp_challenge {
	uint64_t ticket;
	struct hp_path path;
};

struct hp_post {
	uint64_t delay_ns;
	uint64_t posted, collected;
	struct hp_errand *errands;
	struct hp_table tickets;
	uint32_t flags; /* PACER_GATE_* */
	uint32_t collected_now;
	void *gate_context, *call_context; /* the cipher's, for envelopes */

	/* A server's defences. */
	uint64_t counting_since, wary_until;
	uint32_t hellos;		      /* since then */
	uint32_t challenged, challenge_count; /* in this epoch, and of those still to send */
	struct hp_challenge challenges[HP_CHALLENGES];
	uint8_t cookie_key[PACER_KEY_BYTES];
	uint8_t waiting[1 << HP_NETWORKS_LOG2]; /* hellos in the mailbox, by a hash of their network
						 */

	/* Too large for Xen's stack. */
	struct pacer_letter letter;
	struct pacer_reply reply;
};

#endif
