/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The public plane has three layers, and each calls only those below it:
 *
 *   shaper/      when cells leave: exchanges, cover, parts and slots
 *   transport/   packets: acknowledgements, loss and congestion
 *   session/     keys and the handshake
 *
 * All of their state, keys aside, is a function of the commands, the packets that arrive, and what
 * passes the door. Every file of theirs includes this one, and so can't see a secret.
 */
#ifndef HP_PUBLIC_H
#define HP_PUBLIC_H

#if defined(PACER_RING_H) || defined(HP_PLANES_H)
#error "The shaper is public, and must not see the filler or the rings"
#endif
#define HP_SHAPER

#include "hypace.h"
#include "list.h"

/* What the layers share. */
struct hp_env {
	/* The boundary of the epoch at hand, in nanoseconds from epoch 0. */
	uint64_t now;
	uint64_t draws; /* of random bytes */
	struct pacer_limits limits;
	struct hp_host host;
	struct pacer_public_counters counters;
	struct hp_table spis; /* the sessions of identities */
};

/* Running parts may take half of a pool. */
static inline uint64_t hp_room(uint32_t blocks)
{
	return (uint64_t)blocks * PACER_BLOCK / 2;
}

#endif
