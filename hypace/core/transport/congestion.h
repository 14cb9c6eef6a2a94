/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Congestion control, after BBR (draft-ietf-ccwg-bbr), counted in full cells. It sees only when
 * packets leave, are acknowledged and are lost, and says when the next may leave.
 */
#ifndef HP_CONGESTION_H
#define HP_CONGESTION_H

#include "../public.h"

#define HP_RATE_ROUNDS 10

enum hp_congestion_state {
	HP_FREE_RUNNING, /* the schedule sets the pace, for as long as the path carries it */
	HP_DRAIN,	 /* of the queue that finding the limit has built */
	HP_PROBE_UP,
	HP_PROBE_DOWN,
	HP_CRUISE,
	HP_PROBE_RTT,
};

/* Kept with each packet: how delivery stood when it left. */
struct hp_stamp {
	uint64_t sent_at, first_sent_at, delivered_at, delivered;
};

/* A round trip, or a few of them if they are very short. */
struct hp_round {
	uint64_t began_at, delivered_before;
	uint64_t least_rtt;
	uint64_t held_ns; /* for which the window or the pace kept slots waiting */
	uint32_t rate;	  /* the best sample, in cells a second */
	uint32_t lost;
};

/* Acknowledgements that come faster than the path's rate, because the peer or the path held them.
 */
struct hp_lumps {
	uint64_t began_at, acked; /* of the present one */
	uint64_t turned_at;
	uint32_t excess[2]; /* the most, in cells: since `turned_at`, and in the time before */
};

struct hp_congestion {
	uint32_t window, in_flight;
	uint32_t spacing_ns; /* 0 until the path has been found full */
	enum hp_congestion_state state;
	uint64_t pace_at; /* when the next packet may leave */
	uint64_t held_at; /* since when slots have waited for us, or HP_NEVER */
	uint64_t delivered, delivered_at, first_sent_at;
	uint64_t min_rtt, min_rtt_at;
	uint64_t state_at;
	uint64_t reduced_at; /* losses of what left before this have had their answer */
	struct hp_round round;
	struct hp_lumps lumps;
	uint32_t rate;	  /* the path's, in cells a second: the highest of `rates` */
	uint32_t plateau; /* the rate that growth is measured against */
	uint32_t rounds;  /* in this state; when running free, without growth */
	/* The rate before the last reduction, which is undone if so many losses prove false. */
	uint32_t undo_rate, undo_losses;
	uint32_t newest, rates[HP_RATE_ROUNDS];
};

/* Keeps the count of packets in flight. */
void hp_congestion_reset(struct hp_congestion *path, uint64_t now);
/* Nothing has been acknowledged for so long that the model is void. */
void hp_congestion_collapse(struct hp_congestion *path, uint64_t now);
/* How many packets may leave now. A host that was on time would have sent the first at `due`. */
uint32_t hp_congestion_room(struct hp_congestion *path, const struct hp_env *env, uint64_t due);
void hp_congestion_sent(struct hp_congestion *path, const struct hp_env *env,
			struct hp_stamp *stamp);
/* Slots wait, and have no room. Returns when they will, or HP_NEVER if that is up to the peer. */
uint64_t hp_congestion_hold(struct hp_congestion *path, uint64_t now);
/* Once for an acknowledgement, with the newest of the packets that it covers. */
void hp_congestion_acked(struct hp_congestion *path, struct hp_env *env, uint32_t count,
			 const struct hp_stamp *stamp);
void hp_congestion_lost(struct hp_congestion *path, uint64_t sent_at);
/* A packet that was taken for lost has arrived after all. */
void hp_congestion_found(struct hp_congestion *path, uint64_t sent_at);

#endif
