/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * From public to secret: what the shaper tells the filler. None of it returns a value.
 *
 * Tunnels, flows and slots are named by their indices in the shaper's tables. The shaper gives
 * each slot's body to the far filler exactly once, though in any order.
 */
#ifndef HP_HANDOFF_H
#define HP_HANDOFF_H

#include "base.h"

#define HP_NO_FLOW (~0u)   /* for cover, whose slots serve all flows */
#define HP_PARTS 4	   /* of one flow and direction that may be unacknowledged */
#define HP_FRAME_BYTES 16  /* the filler's own header, at the start of a body */
#define HP_CREDIT_BYTES 32 /* the filler's field in a short cell */

/* The shaper's flows outnumber the filler's, so that a flow past the limit can carry a reset. */
static inline uint32_t hp_flow_count(const struct pacer_limits *limits)
{
	return 2 * limits->flows + 64;
}

struct hp_filler;

struct hp_stream_terms {
	uint32_t payload;	/* stream bytes in a slot */
	uint32_t request_bytes; /* of the largest class; 0 under cover */
	uint32_t reply_bytes;
	bool cover;  /* slots serve all flows */
	bool visits; /* and an indicator names the class of them all */
	bool reset;  /* overflow resets the flow */
};

/* Tunnels. */
void hp_filler_role(struct hp_filler *filler, uint32_t tunnel, uint32_t role);
void hp_filler_terms(struct hp_filler *filler, uint32_t tunnel,
		     const struct hp_stream_terms *terms);
/* Cuts the flows that have begun. */
void hp_filler_down(struct hp_filler *filler, uint32_t tunnel);
/* Cuts the connections that wait for the tunnel. */
void hp_filler_abandon(struct hp_filler *filler, uint32_t tunnel);
/* The last half of a burst's step begins. */
void hp_filler_forget(struct hp_filler *filler, uint32_t tunnel);

/* The mailbox. Letters are numbered from 0, and each is collected once, in order. */
void hp_filler_post(struct hp_filler *filler, uint64_t number, const struct pacer_letter *letter);
void hp_filler_collected(struct hp_filler *filler, uint64_t number);
void hp_filler_name(struct hp_filler *filler, uint32_t tunnel, uint64_t name);

/* Reads the rings. What the door and the slots show of the tenant is as of this call. */
void hp_filler_poll(struct hp_filler *filler);

/* Flows under exchanges. On a client, a flow takes the connection that has waited longest. */
void hp_filler_open(struct hp_filler *filler, uint32_t tunnel, uint32_t flow, uint32_t id);
void hp_filler_close(struct hp_filler *filler, uint32_t flow);
void hp_filler_watch(struct hp_filler *filler, uint32_t flow, bool watched);
/*
 * Memory is reserved for a part that is about to run. A server's part may have been sized for the
 * class of an exchange, which `indicator` then gives as a ring would; else that is 0.
 */
void hp_filler_reserve(struct hp_filler *filler, uint32_t flow, uint32_t cells, uint64_t indicator);
/* These two come in the order of the parts. `opens` is for a request, or on a client a reply. */
void hp_filler_part_acked(struct hp_filler *filler, uint32_t flow, uint16_t part);
void hp_filler_part_arrived(struct hp_filler *filler, uint32_t flow, uint16_t part, bool opens);
/* Hands the parts that have arrived to the tenant. */
void hp_filler_release(struct hp_filler *filler, uint32_t flow);

/* Where a slot stands. */
#define HP_SLOT_FIRST 1
#define HP_SLOT_LAST 2
#define HP_SLOT_CLASS 4 /* of a request or reply, not a continuation */
#define HP_SLOT_LATE 8

struct hp_place {
	uint32_t tunnel;
	uint32_t flow;
	uint16_t part;
	uint16_t flags;
};

/* Slots. A body is HP_FRAME_BYTES and then the payload. */
void hp_filler_fill(struct hp_filler *filler, struct hp_place place, uint32_t slot, uint8_t *body);
/*
 * A hint: slots are likely to be filled at these places soon. The way to a slot's bytes leads
 * through memory that is seldom in the cache, and the ways to several can be taken side by side.
 */
#define HP_FORESIGHT 16
void hp_filler_foresee(struct hp_filler *filler, const struct hp_place *places, unsigned int count);
/* A hint: the slot after this one is likely to be filled there. */
void hp_filler_expect(struct hp_filler *filler, struct hp_place place);
void hp_filler_refill(struct hp_filler *filler, uint32_t tunnel, uint32_t slot, uint8_t *body);
void hp_filler_cover_acked(struct hp_filler *filler, uint32_t tunnel, uint32_t slot);
void hp_filler_take(struct hp_filler *filler, struct hp_place place, const uint8_t *body);

/* Short cells, which may be lost. */
void hp_filler_fill_credit(struct hp_filler *filler, uint32_t tunnel, uint8_t *field);
void hp_filler_take_credit(struct hp_filler *filler, uint32_t tunnel, const uint8_t *field);

#endif
