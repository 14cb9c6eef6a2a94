/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The transport: gets each slot to the peer, and says how many may leave. It knows slots only as
 * slots, so a dummy is treated exactly as data is. It sets no timer and calls nothing above it: the
 * shaper asks for its deadline, and is handed back the slots that were acknowledged.
 */
#ifndef HP_TRANSPORT_H
#define HP_TRANSPORT_H

#include "congestion.h"
#include "wire.h"

#define HP_DOUBTS 8

/* A slot, from its first sending until it is acknowledged. */
struct hp_slot {
	struct hp_link link; /* in flight by packet number, lost, acknowledged or free */
	struct hp_link age;  /* by slot number */
	void *owner;	     /* the shaper's */
	uint64_t packet;
	struct hp_stamp stamp;
	struct hp_header header;
};

/* A tenant's tunnels draw their slots from one pool. */
struct hp_slot_pool {
	struct hp_slot *slots;
	struct hp_list free;
	uint32_t touched, used;
};

/* A packet that was taken for lost, and may yet be acknowledged. */
struct hp_doubt {
	uint64_t packet, sent_at;
};

struct hp_transport {
	struct hp_list flight, lost, slots;
	uint64_t next_slot;
	uint64_t largest_acked, largest_told;
	uint64_t progress_at; /* when a slot was last acknowledged, or sent with none outstanding */
	uint64_t rtt, rtt_latest, rtt_variance;
	uint64_t reorder_ns, reordered_at; /* how far packets have been overtaken, and when last */
	uint32_t slot_count, timeouts;
	uint32_t probe;	   /* one packet may pass a closed window */
	uint32_t newest;   /* of the doubts */
	uint64_t doubt_at; /* when that one was added */
	struct hp_congestion path;
	struct hp_doubt probed; /* what the first probe replaced */
	struct hp_doubt doubts[HP_DOUBTS];
};

void hp_transport_start(struct hp_transport *transport, uint64_t now, uint64_t rtt);
void hp_transport_stop(struct hp_transport *transport, struct hp_slot_pool *pool);

/* How many full cells may leave now, of which the first fell due then. */
uint32_t hp_transport_room(struct hp_transport *transport, const struct hp_env *env, uint64_t due);
/* NULL when the peer's window of slots, or this tunnel's share of the pool, is used up. */
struct hp_slot *hp_slot_new(struct hp_transport *transport, struct hp_slot_pool *pool,
			    const struct hp_env *env);
void hp_slot_free(struct hp_slot_pool *pool, struct hp_slot *slot);
void hp_transport_sent(struct hp_transport *transport, const struct hp_env *env,
		       struct hp_slot *slot, uint64_t packet);

/* Moves slots to `acked`, for the caller to free, and to the lost list, to be sent again. */
void hp_transport_ack(struct hp_transport *transport, struct hp_env *env, const struct hp_ack *ack,
		      struct hp_list *acked);
/* When hp_transport_expire() next has a loss or a probe to declare, or HP_NEVER. */
uint64_t hp_transport_deadline(const struct hp_transport *transport, const struct hp_env *env);
void hp_transport_expire(struct hp_transport *transport, struct hp_env *env);
uint64_t hp_probe_timeout(const struct hp_transport *transport);

#endif
