/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The shaper: decides when cells leave, to whom, and their size and number. All of its state, keys
 * aside, is public: a function of its commands, the packets that arrive, and what passes the door.
 *
 * Times are nanoseconds from epoch 0. `now` is the boundary of the epoch at hand, so something is
 * done in the first epoch whose boundary is not before its time. The timers are:
 *
 *   tunnel.tick     hellos, keep-alives and giving up          tunnel.c
 *   tunnel.loss     loss detection and probes                  recovery.c
 *   tunnel.grid     grid points; a server's look at idle flows exchange.c, cover.c
 *   source.timer    the next slot of a part, of cover, or of a control message   slots.c
 *   flow.timer      a server's `decide`, then its looks for late bytes           exchange.c
 */
#ifndef HP_SHAPER_H
#define HP_SHAPER_H

#if defined(PACER_RING_H) || defined(HP_PLANES_H)
#error "The shaper is public, and must not see the filler or the rings"
#endif
#define HP_SHAPER

#include "../door.h"
#include "../list.h"
#include "api.h"
#include "keys.h"
#include "window.h"
#include "wire.h"

#define HP_TIMERS_PER_TUNNEL 6
#define HP_TIMERS_PER_FLOW 2
#define HP_CONTEXTS_PER_SESSION 4

struct hp_timer;
typedef void hp_fire(struct hp_shaper *shaper, struct hp_timer *timer);

struct hp_timer {
	uint64_t when;
	hp_fire *fire;
	uint32_t place; /* in the heap, from 1; 0 when not armed */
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

/* A slot, from its first sending until it is acknowledged. */
struct hp_slot {
	struct hp_link link; /* in flight by packet number, lost, or free */
	struct hp_link age;  /* by slot number */
	struct hp_flow *flow;
	uint64_t packet;
	uint64_t sent_at;
	struct hp_header header;
};

struct hp_part {
	uint64_t start;
	uint32_t cells; /* 0 for none */
	uint32_t spacing_ns;
	uint32_t lead_us; /* that it needs between its reservation and its start */
	uint32_t kind;	  /* leaves no padding, which the taint test would take for a secret */
};

struct hp_flow {
	struct hp_node node;
	struct hp_link member;	/* of the tunnel's flows, or free */
	struct hp_link waiting; /* for memory */
	struct hp_link held;	/* has parts to release */
	struct hp_source source;
	struct hp_timer timer;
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
	uint32_t class_cells;
	bool used;	/* its first exchange has had its shape */
	bool answering; /* server: from a request's arrival to its reply's last slot */
	bool turned;  /* the next release anchors a reply (server), or ends the exchange (client) */
	bool closing; /* the peer's closing part has arrived */
};

/* One set of keys. A server has two while a client that may be new proves itself. */
struct hp_session {
	uint8_t secret[PACER_KEY_BYTES];
	uint8_t salts[HP_CONTEXTS_PER_SESSION][HP_SALT_BYTES];
	uint8_t *contexts; /* one to seal; three to open the last, this and the next generation */
	uint64_t name;	   /* what a hello calls it */
	uint64_t made_at;
	uint64_t next_packet;
	uint64_t generation_out, generation_in;
	uint32_t spi_in, spi_out;
	uint32_t room; /* bytes of running parts that the peer has memory for */
	uint8_t rekey_log2;
	bool server;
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
	uint32_t first_class, classes;
};

struct hp_schedule {
	struct hp_shape shapes[PACER_SHAPES_MAX];
	struct pacer_class *classes;
	uint32_t shape_count, class_count;
};

struct hp_recovery {
	struct hp_list flight, lost, slots;
	uint64_t next_slot;
	uint64_t largest_acked, largest_told;
	uint64_t progress_at; /* when a slot was last acknowledged, or sent with none outstanding */
	uint64_t rtt, rtt_latest, rtt_variance;
	uint64_t doubted, doubted_at; /* the packet that the first probe replaced, or 0 */
	uint32_t in_flight, timeouts;
	bool probe; /* one packet may pass a closed window */

	uint32_t window, threshold, credit;
	uint64_t recovery_end; /* packets below were sent before the last reduction */
	uint64_t limited_end;  /* packets below were sent before the window last held one back */
};

struct hp_tunnel {
	struct hp_node node; /* a server's, by key id */
	struct hp_link sending, acking, greeting, waiting_link, releasing;
	struct hp_list ready, flows, waiting, held;
	struct hp_session *session, *offered, *leaving;
	struct hp_path path;
	uint32_t index, role, cell;
	uint32_t turn; /* cells sent in its present turn */
	bool up;       /* it has a session, and terms */
	uint64_t heard_at, cells_sent, cells_received;
	struct hp_recovery recovery;
	struct hp_timer tick, loss, grid;
	struct hp_source control, cover, refusals;

	struct hp_terms terms;
	uint32_t terms_version;
	uint64_t grid_at;
	uint64_t reserved;		   /* bytes of running parts */
	uint64_t held_cost, released_cost; /* client: of parts since, and at, the last grid point */
	uint32_t last_flow_id;
	uint64_t burst_ended_at;

	struct pacer_peer peer; /* as commanded, less the key, with stock values filled in */
	uint8_t handshake_key[PACER_KEY_BYTES], master_key[PACER_KEY_BYTES];
	uint64_t key_id;
	uint8_t transcript[2 * HP_GREETING_BYTES];
	struct hp_path caller;
	uint64_t timestamp; /* of the last hello sent or accepted */
	uint64_t hello_at, next_hello_at, down_at;
	uint32_t hellos, refusal;
	bool hello_open; /* the transcript's hello may still be answered */

	struct hp_session sessions[2];
	struct hp_window packets, slots;
};

struct hp_shaper {
	struct hp_filler *filler;
	struct pacer_limits limits;
	struct hp_host host;
	struct pacer_public_counters counters;
	uint64_t epoch, now;
	uint64_t next_epoch, due_epoch, draws;
	uint64_t overdue_epoch; /* does the work of epochs that an uncounted stall passed over */

	struct hp_tunnel *tunnels;
	struct hp_flow *flows;
	struct hp_slot *slots;
	struct hp_table key_ids, flow_ids;
	struct hp_list free_flows, free_slots;
	uint32_t slots_touched;
	struct hp_timer **heap;
	uint32_t timers;
	struct hp_schedule schedules[2], *live, *staged;

	/* Tunnels with slots, a short cell or a greeting to send; with parts that wait or are held.
	 */
	struct hp_list sending, acking, greeting, waiting, releasing;
	uint64_t reserved;
	uint64_t holding; /* as a client: the sum of its tunnels' held_cost and released_cost */
	bool memory_short, memory_freed;

	struct hp_packet *batch;
	uint8_t *batch_end;
	uint32_t batch_count;
};

static inline bool hp_is_server(const struct hp_tunnel *tunnel)
{
	return tunnel->role == PACER_ROLE_SERVER;
}

static inline uint32_t hp_flow_index(const struct hp_shaper *shaper, const struct hp_flow *flow)
{
	return flow ? (uint32_t)(flow - shaper->flows) : HP_NO_FLOW;
}

/* Running parts may take half of a pool. */
static inline uint64_t hp_room(uint32_t blocks)
{
	return (uint64_t)blocks * PACER_BLOCK / 2;
}

static inline uint64_t hp_part_cost(uint32_t cells, uint32_t cell)
{
	return (uint64_t)cells * cell + PACER_PART_SLACK;
}

/* timer.c */
void hp_timer_set(struct hp_shaper *shaper, struct hp_timer *timer, uint64_t when, hp_fire *fire);
void hp_timer_stop(struct hp_shaper *shaper, struct hp_timer *timer);
void hp_timers_run(struct hp_shaper *shaper);

/* keys.c */
void hp_random(struct hp_shaper *shaper, uint8_t *out, size_t length);
void hp_session_start(struct hp_shaper *shaper, struct hp_session *session);
void hp_session_end(struct hp_shaper *shaper, struct hp_session *session);
/* Frames and seals a cell whose plaintext is in place. Returns its packet number. */
uint64_t hp_seal(struct hp_shaper *shaper, struct hp_session *session, uint8_t *cell,
		 size_t length);
bool hp_open(struct hp_shaper *shaper, struct hp_session *session, uint8_t *cell, size_t length);

/* handshake.c */
void hp_greeting_write(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t *packet);
void hp_greeting_read(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *packet,
		      size_t length);

/* receive.c */
void hp_packet_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
		    size_t length);

/* tunnel.c */
enum pacer_result hp_tunnel_configure(struct hp_shaper *shaper, const struct pacer_peer *peer);
void hp_tunnel_remove(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_tunnel_activate(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			struct hp_session *session, uint64_t rtt);
void hp_tunnel_down(struct hp_shaper *shaper, struct hp_tunnel *tunnel, bool goodbye);
void hp_tunnel_refuse(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t refusal);
void hp_tunnel_reshape(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_tunnel_take_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t version,
			  const uint8_t *body);
bool hp_tunnel_silent(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel);
void hp_tunnel_status(const struct hp_shaper *shaper, struct pacer_tunnel_status *status);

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

/* slots.c */
void hp_source_start(struct hp_shaper *shaper, struct hp_source *source,
		     const struct hp_part *part);
void hp_source_stop(struct hp_shaper *shaper, struct hp_source *source);
void hp_batch_build(struct hp_shaper *shaper);

/* recovery.c */
void hp_recovery_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t rtt);
void hp_recovery_stop(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* NULL when the peer's window of slots, or the tenant's pool of them, is used up. */
struct hp_slot *hp_recovery_new_slot(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_recovery_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot,
		      uint64_t packet);
void hp_recovery_arm(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_recovery_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const struct hp_ack *ack);
uint64_t hp_probe_timeout(const struct hp_recovery *recovery);

/* congestion.c */
void hp_congestion_reset(struct hp_recovery *recovery);
void hp_congestion_acked(struct hp_recovery *recovery, uint64_t packet);
bool hp_congestion_lost(struct hp_recovery *recovery, uint64_t packet, uint64_t next_packet);
void hp_congestion_collapse(struct hp_recovery *recovery, uint64_t next_packet);

/* part.c */
struct hp_flow *hp_flow_open(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id);
void hp_flow_refused(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id);
void hp_flow_free(struct hp_shaper *shaper, struct hp_flow *flow);
void hp_part_queue(struct hp_shaper *shaper, struct hp_flow *flow, struct hp_part part);
void hp_part_advance(struct hp_shaper *shaper, struct hp_flow *flow);
void hp_parts_admit(struct hp_shaper *shaper);
void hp_part_slot_acked(struct hp_shaper *shaper, struct hp_flow *flow, uint16_t part);
/* False leaves the cell unacknowledged. */
bool hp_part_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		  const struct hp_header *header, const uint8_t *body);

/* exchange.c */
void hp_exchanges_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
/* After a part's last slot is filled. Returns the flags for that slot's header. */
uint8_t hp_exchange_part_sent(struct hp_shaper *shaper, struct hp_flow *flow);
void hp_exchange_part_arrived(struct hp_shaper *shaper, struct hp_flow *flow, uint8_t kind,
			      uint8_t flags);
/* Returns whether it released anything. */
bool hp_exchanges_release(struct hp_shaper *shaper);
/* The first of a tunnel's grid points that is after `time`. */
uint64_t hp_grid_after(const struct hp_tunnel *tunnel, uint64_t time);

/* cover.c */
void hp_cover_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_cover_slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel);
void hp_cover_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t step);

#endif
