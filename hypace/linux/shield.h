/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeps a flood of junk from filling a port's queue, where it would crowd out the tunnels' cells.
 *
 * While junk takes a large share of the budget, a socket filter has the kernel pass all packets of
 * the addresses that we send to, and only a sample of the others'. The engine sends only to peers,
 * so they go on as before, while a new client needs more tries. All of this is public.
 */
#ifndef HYPACED_SHIELD_H
#define HYPACED_SHIELD_H

#include <pacer/control.h>

#define HD_SHIELD_WORDS 256
#define HD_SHIELD_TICK_US 200000

struct hd_shield {
	uint32_t keys[2];

	/* Written by the core. */
	uint32_t sent_to[HD_SHIELD_WORDS]; /* a bit for the hash of each address */
	uint64_t junk;			   /* cells of the budget that went on junk */

	/* The link's. */
	uint32_t known[2][HD_SHIELD_WORDS]; /* of this period, and the last */
	uint64_t junk_seen, ticked_ns, aged_ns;
	unsigned int level; /* strangers' packets pass one time in 2^level */
};

/* Returns false, with errno set, on failure. */
bool hd_shield_init(struct hd_shield *shield);

void hd_shield_note(struct hd_shield *shield, const struct pacer_address *peer);

/* Call at least once a tick. `bearable` is how many cells of junk a second do no harm. */
void hd_shield_tick(struct hd_shield *shield, int fd, uint64_t bearable);

#endif
