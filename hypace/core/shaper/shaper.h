/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The shaper: decides when cells leave, to whom, and their size and number. Its files are declared
 * below from the bottom up, and each calls only those before it.
 *
 * Times are nanoseconds from epoch 0. `env.now` is the boundary of the epoch at hand, so something
 * is done in the first epoch whose boundary is not before its time. The timers are:
 *
 *   tunnel.tick    hellos, keep-alives, health and giving up              tunnel.c
 *   tunnel.wake    the transport's losses, probes and pace                flight.c
 *   tunnel.ack_by  a delayed acknowledgement; in a queue, not the heap    flight.c
 *   tunnel.grid    grid points; a server's look at idle flows             exchange.c, cover.c
 *                  a server's `decide` under visits                       visit.c
 *   source.timer   the next slot of a part, of cover, or of a message     source.c
 *   flow.timer     a server's `decide`, then its looks for late bytes     exchange.c
 *   turn.end       the reply is due, and its exchange leaves its place    load.c
 *   line.timer     the next request may be admitted                       load.c
 *   rounds.timer   the next step of an exchange's rounds with backends    rounds.c
 */
#ifndef HP_SHAPER_H
#define HP_SHAPER_H

#include "../door.h"
#include "../session/session.h"
#include "../transport/transport.h"
#include "api.h"
#include "identity.h"

#define HP_TIMERS_PER_TUNNEL 7
#define HP_TIMERS_PER_FLOW 4

/* Without an acknowledgement for this long, a tunnel is silent. */
#define HP_SILENCE (2 * HP_SECOND)

struct hp_timer;
typedef void hp_fire(struct hp_shaper *shaper, struct hp_timer *timer);

struct hp_timer {
	uint64_t when;
	hp_fire *fire;
	uint32_t place; /* in the heap, from 1; 0 when not armed */
};

/* The heap has its own copy of the time, so that to order it touches no tunnel or flow. */
struct hp_alarm {
	uint64_t when;
	struct hp_timer *timer;
};

/* Makes slots at even spacing: of a part, of cover, or the one of a control message. */
struct hp_source {
	struct hp_timer timer; /* armed until the next slot is due */
	struct hp_link ready;  /* then in the tunnel's queue */
	struct hp_tunnel *tunnel;
	struct hp_flow *flow;
	uint64_t due;
	uint32_t left;
	uint32_t spacing_ns;
	struct hp_header header; /* what its slots have in common */
};

struct hp_part {
	uint64_t start;
	uint64_t indicator; /* the exchange and the class that it was sized for, or 0 */
	uint32_t cells;	    /* 0 for none */
	uint32_t spacing_ns;
	uint32_t lead_us; /* that it needs between its reservation and its start */
	uint32_t kind;	  /* leaves no padding, which the taint test would take for a secret */
};

/* Parts wait for memory in two lines, so that a small one need not wait for a large one. */
enum hp_lane {
	HP_LARGE,
	HP_SMALL,
	HP_LANES,
};

/* What the running parts of a tunnel, or of a whole tenant, have reserved. */
struct hp_memory {
	uint64_t reserved[HP_LANES];
	uint64_t wanted[HP_LANES]; /* by the part that has stopped a line, or 0 */
	struct hp_list waiting[HP_LANES];
};

/* The requests of one shape that wait for its server, and the count of those that it has. */
struct hp_line {
	struct hp_list tunnels;
	struct hp_timer timer;
	uint64_t next_at;
	uint32_t running;
};

/* A flow's way through a line. */
struct hp_turn {
	struct hp_timer end;
	struct hp_line *line; /* while it has a place */
	uint64_t since, cost; /* while it waits */
	bool on_time;	      /* from its admission until a part of its reply is late */
};

/* What is left of the rounds that a server's exchange has earned. */
struct hp_rounds {
	struct hp_timer timer;
	struct pacer_rounds plan;
	uint64_t start; /* of the present one */
	bool asked;	/* its order is next */
};

struct hp_flow {
	struct hp_node node;
	struct hp_link member;	/* of the tunnel's flows, or free */
	struct hp_link waiting; /* for memory */
	struct hp_link held;	/* has parts to release */
	struct hp_source source;
	struct hp_timer timer;
	struct hp_turn turn;
	struct hp_rounds rounds;
	struct hp_part next; /* runs when the source is free and memory is reserved */
	struct {
		uint32_t unacked, cost;
	} out[HP_PARTS];
	struct {
		uint32_t got, cells;
		uint8_t kind, flags;
	} in[HP_PARTS];
	uint16_t parts_begun, parts_acked, parts_arrived;
	uint64_t anchor;
	uint64_t indicator; /* of the part that was last begun */
	uint32_t exchange;  /* from 1 */
	bool answering;	    /* server: from a request's arrival to its reply's last slot */
	bool turned;  /* the next release anchors a reply (server), or ends the exchange (client) */
	bool closing; /* the peer's closing part has arrived */
};

/* What a client must know of its server's shape. Sent as words, in this order. */
struct hp_terms {
	uint32_t mode, flags, grid_us, max_part;
	uint32_t first_cells, first_spacing_ns, usual_cells, usual_spacing_ns; /* of requests */
	uint32_t reply_cells, closest_ns; /* over all classes */
	uint32_t down_ns, up_ns, burst_us;
};

struct hp_shape {
	struct pacer_shape given;
	struct hp_terms terms;
	struct pacer_load_limit load;
	struct pacer_rounds rounds;
	uint32_t first_class, classes;
};

struct hp_schedule {
	struct hp_shape shapes[PACER_SHAPES_MAX];
	struct pacer_class *classes;
	uint32_t shape_count, class_count;
	uint32_t visit_cells[2]; /* down and up, of the class that is being staged */
};

/* What is wrong with a tunnel's path. */
struct hp_health {
	uint64_t full_at;	   /* when a full cell last arrived */
	uint64_t shifted_ns;	   /* by how much cover has been shifted, */
	uint64_t shifts_from;	   /* since then */
	uint8_t slow_seconds;	   /* in a row */
	uint8_t echoes;		   /* since our cells were last acknowledged */
	uint8_t to_say, peer_says; /* flags of short cells */
};

/* Where a tunnel stands under visits. */
struct hp_visit {
	uint64_t idle_at;	/* client: when it sends a round of one cell */
	uint32_t got, cells;	/* of the peer's part: so far, and in its last whole one */
	uint32_t class, rounds; /* server: the class that is running, and how far it has got */
	bool listed;		/* it has not run out */
	uint8_t heard;		/* the flags of that part */
};

struct hp_tunnel {
	struct hp_node node; /* a server's, by key id */
	struct hp_link sending, acking, greeting, releasing, waiting[HP_LANES];
	struct hp_list ready, flows, held;
	struct hp_link in_line;
	struct hp_list requests; /* flows that wait in line, by their `held` */
	struct hp_path path;
	uint32_t index, role, cell;
	uint32_t turn;	 /* cells sent in its present turn */
	bool up;	 /* it has a session, and terms */
	uint8_t unacked; /* cells whose acknowledgement is being delayed, */
	uint64_t ack_by; /* until then at the most */
	uint64_t heard_at, cells_sent, cells_received;
	/* When the network last let its slots go on. HP_NEVER while they wait for the peer. */
	uint64_t resumed_at;
	struct hp_health health;
	struct hp_timer tick, wake, grid;
	struct hp_source cover;
	struct hp_terms terms;
	struct hp_transport transport;
	struct hp_sessions sessions;

	struct hp_source control, refusals, rounds;
	struct hp_link anchored;
	uint32_t terms_version;
	uint64_t grid_at;
	struct hp_memory memory;	   /* its lines hold flows */
	uint64_t held_cost, released_cost; /* client: of parts since, and at, the last grid point */
	uint32_t last_flow_id;
	uint32_t next_to_look; /* client: the flow at which a grid point's work ran out */
	uint64_t burst_ended_at;
	struct hp_visit visit;

	struct pacer_peer peer; /* as commanded, less the key, with stock values filled in */
	struct hp_handshake handshake;
	struct hp_path caller;
	uint64_t next_hello_at, down_at;
	uint32_t hellos, refusal;
	bool identity;	       /* its sessions come through the mailbox */
	uint64_t first_letter; /* replies to earlier ones don't count for it */
	struct hp_call call;

	struct hp_window packets, slots;
};

struct hp_shaper {
	struct hp_env env;
	struct hp_filler *filler;
	uint64_t epoch;
	uint64_t next_epoch, due_epoch;
	uint64_t overdue_epoch; /* does the work of epochs that an uncounted stall passed over */

	struct hp_tunnel *tunnels;
	struct hp_flow *flows;
	struct hp_slot_pool pool;
	struct hp_table key_ids, flow_ids;
	struct hp_list free_flows;
	struct hp_alarm *heap;
	uint32_t timers;
	struct hp_schedule schedules[2], *live, *staged;

	/* Tunnels with slots, a short cell or a greeting to send, and with parts to release. */
	struct hp_list sending, acking, greeting, releasing;
	struct hp_list delaying; /* a short cell, by ack_by */
	struct hp_memory memory; /* its lines hold tunnels */
	uint64_t holding; /* as a client: the sum of its tunnels' held_cost and released_cost */
	uint64_t heard_at, starved_at; /* of any tunnel: a cell, and want of a slot */
	uint32_t flow_work;	       /* flows that may still be opened or stirred in this epoch */
	bool memory_freed;
	struct hp_list anchored;   /* tunnels to backends that take orders */
	uint64_t to_ask, to_order; /* cells for each of them, in this epoch */
	struct hp_line lines[PACER_SHAPES_MAX];
	uint64_t in_line; /* the cost of the requests in them */

	struct hp_packet *batch;
	uint8_t *batch_end;
	uint32_t batch_count;

	struct hp_post post;
};

static inline bool hp_is_server(const struct hp_tunnel *tunnel)
{
	return tunnel->role == PACER_ROLE_SERVER;
}

static inline uint32_t hp_flow_index(const struct hp_shaper *shaper, const struct hp_flow *flow)
{
	return flow ? (uint32_t)(flow - shaper->flows) : HP_NO_FLOW;
}

static inline uint64_t hp_part_cost(uint32_t cells, uint32_t cell)
{
	return (uint64_t)cells * cell + PACER_PART_SLACK;
}

/* How long slots have been outstanding with none acknowledged. */
static inline uint64_t hp_stuck_for(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	return tunnel->transport.slots.first ? shaper->env.now - tunnel->transport.progress_at : 0;
}

static inline bool hp_tunnel_silent(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	return hp_stuck_for(shaper, tunnel) >= HP_SILENCE;
}

/* What every cell needs of a tunnel, its session aside. */
static inline void hp_tunnel_prefetch(const struct hp_tunnel *tunnel)
{
	hp_prefetch(tunnel, (const char *)&tunnel->sessions.places - (const char *)tunnel);
	hp_prefetch(&tunnel->packets, 1);
}

/* timer.c */
void hp_timer_set(struct hp_shaper *shaper, struct hp_timer *timer, uint64_t when, hp_fire *fire);
void hp_timer_stop(struct hp_shaper *shaper, struct hp_timer *timer);
void hp_timers_run(struct hp_shaper *shaper);
/* When the first will fire, or HP_NEVER. */
uint64_t hp_timers_due(const struct hp_shaper *shaper);

/* schedule.c */
enum pacer_result hp_schedule_command(struct hp_shaper *shaper,
				      const struct pacer_command *command);
const struct pacer_class *hp_schedule_find(const struct hp_schedule *schedule,
					   const struct hp_shape *shape, uint32_t id);
uint32_t hp_terms_request_cells(const struct hp_terms *terms);
uint32_t hp_terms_part_cells(const struct hp_terms *terms);
enum pacer_refusal hp_terms_check(const struct hp_shaper *shaper, const struct hp_terms *terms,
				  uint32_t cell, bool server);
void hp_terms_write(const struct hp_terms *terms, uint8_t *body);
void hp_terms_read(struct hp_terms *terms, const uint8_t *body);

/* source.c */
void hp_source_start(struct hp_shaper *shaper, struct hp_source *source,
		     const struct hp_part *part);
void hp_source_stop(struct hp_shaper *shaper, struct hp_source *source);
/* A slot has left. Those that follow count from `floor`, if it was due before that. */
void hp_source_step(struct hp_shaper *shaper, struct hp_source *source, uint64_t floor);
uint64_t hp_source_floor(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel);
/* A public wait is over, and what fell due in it is not to be made up. */
void hp_sources_resume(const struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* The first of a tunnel's grid points that is after `time`. */
uint64_t hp_grid_after(const struct hp_tunnel *tunnel, uint64_t time);

/* memory.c */
/* Reserves for the flow's next part, or puts the flow in a line. */
bool hp_memory_ask(struct hp_shaper *shaper, struct hp_flow *flow);
/* A flow that has waited and has its memory now, or NULL. */
struct hp_flow *hp_memory_next(struct hp_shaper *shaper);
void hp_memory_return(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t cost);
void hp_memory_cancel(struct hp_shaper *shaper, struct hp_flow *flow);

/* rounds.c */
void hp_rounds_apply_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_rounds_stop(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* Call at an anchor, with no cells, and again when the class has been read. */
void hp_rounds_begin(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t from,
		     uint32_t class_cells);
void hp_rounds_send(struct hp_shaper *shaper);
void hp_rounds_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t ordered);

/* load.c */
bool hp_load_limits(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel);
void hp_load_wait(struct hp_shaper *shaper, struct hp_flow *flow, uint32_t cost);
/* A flow whose turn has come, or NULL. Follow with hp_load_hold_until(), if it is anchored. */
struct hp_flow *hp_load_next(struct hp_shaper *shaper);
void hp_load_hold_until(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t due);
void hp_load_late(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t delay);
void hp_load_cancel(struct hp_shaper *shaper, struct hp_flow *flow);

/* part.c */
struct hp_flow *hp_flow_open(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id);
void hp_flow_refused(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id);
void hp_flow_free(struct hp_shaper *shaper, struct hp_flow *flow);
void hp_flow_free_if_closed(struct hp_shaper *shaper, struct hp_flow *flow);
/* Server: opens or refuses the flows up to an id. False if that is too much for this epoch. */
bool hp_flows_open_up_to(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id);
void hp_part_queue(struct hp_shaper *shaper, struct hp_flow *flow, struct hp_part part);
/* What the next part waited for may have happened. */
void hp_part_advance(struct hp_shaper *shaper, struct hp_flow *flow);
void hp_parts_admit(struct hp_shaper *shaper);
void hp_part_slot_acked(struct hp_shaper *shaper, struct hp_flow *flow, uint16_t part);
/* Returns the flow that took the slot, or NULL if none wants it. */
struct hp_flow *hp_part_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			     const struct hp_header *header, const uint8_t *body);

/* exchange.c */
void hp_exchanges_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* After a part's last slot is filled. Returns the flags for that slot's header. */
uint8_t hp_exchange_part_sent(struct hp_shaper *shaper, struct hp_flow *flow);
/* False leaves the cell unacknowledged. */
bool hp_exchange_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		      const struct hp_header *header, const uint8_t *body);
/* Returns whether it released anything. */
bool hp_exchanges_release(struct hp_shaper *shaper);

/* visit.c */
void hp_visits_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
uint8_t hp_visit_slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_visit_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		    const struct hp_header *header);

/* cover.c */
void hp_cover_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* Returns flags to add to that slot's header. */
uint8_t hp_cover_slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_cover_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		    const struct hp_header *header);

/* flight.c */
uint32_t hp_flight_room(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* Slots wait, and the transport has no room for them. */
void hp_flight_hold(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_flight_arm(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* A full cell has come, after a gap or not. */
void hp_flight_owe_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, bool in_order);
/* Ends the delays that are over, and returns when the next will be, or HP_NEVER. */
uint64_t hp_flight_acks_due(struct hp_shaper *shaper);
void hp_flight_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const struct hp_ack *ack);

/* health.c */
void hp_health_tick(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* The flags of a short cell, going out and coming in. */
uint8_t hp_health_say(const struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_health_hear(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t flags);
void hp_health_full_cell(const struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* PACER_TROUBLE_* */
uint32_t hp_health_trouble(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel);

/* letters.c */
/* With no `post`, only measures. */
void hp_letters_carve(struct hp_post *post, struct hp_arena *arena,
		      const struct pacer_limits *limits, const struct hp_cipher *cipher);
/* `packet` is an open envelope, or NULL. False if the mailbox is full. */
bool hp_letter_post(struct hp_shaper *shaper, struct hp_errand errand, const uint8_t *packet);
struct hp_errand *hp_errand_of(const struct hp_shaper *shaper, uint64_t number);
/* When the next reply is to be looked for, or HP_NEVER. */
uint64_t hp_letters_due(const struct hp_shaper *shaper);
void hp_letters_cancel(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_name_publish(struct hp_shaper *shaper, const struct hp_tunnel *tunnel);
void hp_call_begin(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_call_close(struct hp_shaper *shaper, struct hp_tunnel *tunnel);

/* gate.c */
enum pacer_result hp_gate_command(struct hp_shaper *shaper, const struct pacer_gate *gate);
void hp_gate_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
		  size_t length);
uint8_t *hp_gate_waiting(struct hp_shaper *shaper, const struct pacer_address *address);
/* Returns whether it wrote a short packet, and for whom. */
bool hp_challenge_write(struct hp_shaper *shaper, struct hp_path *path, uint8_t *packet);

/* tunnel.c */
/* `renew_ms` is 0 for a shared key. */
enum pacer_result hp_tunnel_configure(struct hp_shaper *shaper, const struct pacer_peer *peer,
				      uint32_t renew_ms);
/* Makes it the server of a client with an identity, for as long as it has a session or an offer. */
void hp_tunnel_expect(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t shape,
		      uint32_t timeout_ms);
/* Begins a session, or moves on to one that continues. `elapsed` is what its handshake took. */
void hp_tunnel_take_up(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		       struct hp_session *session, uint64_t elapsed);
void hp_tunnel_remove(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_tunnel_activate(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			struct hp_session *session, uint64_t rtt);
void hp_tunnel_down(struct hp_shaper *shaper, struct hp_tunnel *tunnel, bool goodbye);
void hp_tunnel_refuse(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t refusal);
void hp_tunnel_reshape(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_tunnel_take_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t version,
			  const uint8_t *body);
void hp_tunnel_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		     const struct hp_session *session);
void hp_tunnel_pinged(struct hp_shaper *shaper, struct hp_tunnel *tunnel);

/* status.c */
void hp_tunnel_status(const struct hp_shaper *shaper, struct pacer_tunnel_status *status);

/* greeting.c */
void hp_greeting_write(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t *packet);
void hp_greeting_read(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *packet,
		      size_t length);

/* replies.c */
/* Takes the replies that are due, until one makes a full packet. Returns whether one did. */
bool hp_reply_write(struct hp_shaper *shaper, struct hp_path *path, uint8_t *packet);

/* batch.c */
void hp_batch_build(struct hp_shaper *shaper);

/* receive.c */
void hp_packet_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
		    size_t length);

#endif
