/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The epoch's batch.
 *
 * The budget is a count of packets. Greetings and short cells take up to half of it first; then
 * tunnels take turns, and within a turn lost slots go first and sources alternate. Whatever does
 * not fit keeps its place for the next epoch.
 */
#include "shaper.h"

/* Cells in a tunnel's turn: few enough to be fair, and enough to make a train. */
#define TURN 44

static uint8_t *add_packet(struct hp_shaper *shaper, const struct hp_path *path, uint32_t length)
{
	uint8_t *data = shaper->batch_end;

	shaper->batch[shaper->batch_count++] =
		(struct hp_packet){ .path = *path, .length = length, .data = data };
	shaper->batch_end += length;
	return data;
}

static bool carries_stream(uint8_t kind)
{
	return kind >= HP_COVER && kind < HP_CLOSE;
}

static void write_control(const struct hp_tunnel *tunnel, struct hp_header *header, uint8_t *cell)
{
	hp_zero(cell, tunnel->cell);
	if (header->kind == HP_TERMS) {
		header->flow = tunnel->terms_version;
		hp_terms_write(&tunnel->terms, cell + HP_BODY);
	}
}

static void fill_new(struct hp_shaper *shaper, struct hp_source *source, struct hp_slot *slot,
		     uint8_t *cell)
{
	struct hp_tunnel *tunnel = source->tunnel;
	uint32_t number = slot->header.slot;
	uint8_t kind = source->header.kind;
	uint64_t floor = hp_source_floor(shaper, tunnel);
	struct hp_place place = {
		.tunnel = tunnel->index,
		.flow = hp_flow_index(shaper, source->flow),
		.part = source->header.part,
		.flags = (source->left == source->header.cells ? HP_SLOT_FIRST : 0) |
			 (source->left == 1 ? HP_SLOT_LAST : 0) |
			 (kind == HP_REQUEST || kind == HP_REPLY ? HP_SLOT_CLASS : 0) |
			 (kind == HP_LATE ? HP_SLOT_LATE : 0),
	};

	slot->header = source->header;
	slot->header.slot = number;
	slot->owner = source->flow;
	if (carries_stream(kind))
		hp_filler_fill(shaper->filler, place, slot - shaper->pool.slots, cell + HP_BODY);
	else
		write_control(tunnel, &slot->header, cell);
	if (kind == HP_COVER && !(place.flags & HP_SLOT_FIRST))
		tunnel->health.shifted_ns += floor - hp_min(floor, source->due);
	hp_source_step(shaper, source, floor);
	if (kind == HP_COVER)
		slot->header.flags |= hp_cover_slot_sent(shaper, tunnel);
	else if (kind == HP_REFUSE)
		source->header.flow++;
	else if (source->flow && !source->left)
		slot->header.flags = hp_exchange_part_sent(shaper, source->flow);
}

static void fill_again(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot,
		       uint8_t *cell)
{
	if (carries_stream(slot->header.kind))
		hp_filler_refill(shaper->filler, tunnel->index, slot - shaper->pool.slots,
				 cell + HP_BODY);
	else
		write_control(tunnel, &slot->header, cell);
	shaper->env.counters.retransmissions++;
}

/* False if the tunnel may have no more slots. */
static bool send_full(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_transport *transport = &tunnel->transport;
	struct hp_slot *slot = hp_first(&transport->lost, struct hp_slot, link);
	uint8_t *cell = shaper->batch_end;

	if (slot) {
		fill_again(shaper, tunnel, slot, cell);
	} else {
		slot = hp_slot_new(transport, &shaper->pool, &shaper->env);
		if (!slot)
			return false;
		fill_new(shaper, hp_first(&tunnel->ready, struct hp_source, ready), slot, cell);
	}
	add_packet(shaper, &tunnel->path, tunnel->cell);
	hp_wire_write_full(cell, &slot->header, &tunnel->packets);
	hp_transport_sent(transport, &shaper->env, slot,
			  hp_seal(&shaper->env, tunnel->sessions.active, cell, tunnel->cell));
	tunnel->cells_sent++;
	shaper->env.counters.cells_sent++;
	return true;
}

static void send_short(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_sessions *sessions = &tunnel->sessions;
	uint8_t *cell;

	if (!sessions->leaving && !sessions->active)
		return;
	cell = add_packet(shaper, &tunnel->path, PACER_SHORT_CELL);
	if (sessions->leaving) {
		hp_wire_write_short(cell, HP_GOODBYE, 0, &tunnel->packets);
	} else {
		hp_wire_write_short(cell, HP_ACK, hp_health_say(shaper, tunnel), &tunnel->packets);
		hp_filler_fill_credit(shaper->filler, tunnel->index, cell + HP_CREDIT);
	}
	hp_seal(&shaper->env, sessions->leaving ?: sessions->active, cell, PACER_SHORT_CELL);
	hp_session_end(&shaper->env, &sessions->leaving);
	shaper->env.counters.short_cells_sent++;
}

static void send_greeting(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_path *path = hp_is_server(tunnel) ? &tunnel->caller : &tunnel->path;

	hp_greeting_write(shaper, tunnel, add_packet(shaper, path, shaper->env.limits.cell));
}

static void send_overhead(struct hp_shaper *shaper, uint32_t budget)
{
	struct hp_path path;

	while (shaper->batch_count < budget && hp_reply_write(shaper, &path, shaper->batch_end))
		add_packet(shaper, &path, shaper->env.limits.cell);
	while (shaper->batch_count < budget && (shaper->greeting.first || shaper->acking.first)) {
		if (shaper->greeting.first)
			send_greeting(shaper,
				      hp_pop(&shaper->greeting, struct hp_tunnel, greeting));
		else
			send_short(shaper, hp_pop(&shaper->acking, struct hp_tunnel, acking));
	}
}

static void send_challenges(struct hp_shaper *shaper, uint32_t budget)
{
	struct hp_path path;

	while (shaper->batch_count < budget && hp_challenge_write(shaper, &path, shaper->batch_end))
		add_packet(shaper, &path, PACER_SHORT_CELL);
}

enum outcome {
	MORE,
	STOPPED, /* until a slot falls due, or the transport has room again */
	NO_SLOT,
};

static enum outcome take_turn(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t budget)
{
	uint32_t room = hp_flight_room(shaper, tunnel);

	for (; tunnel->ready.first || tunnel->transport.lost.first; room--, tunnel->turn++) {
		if (!room) {
			hp_flight_hold(shaper, tunnel);
			break;
		}
		if (tunnel->turn == TURN || shaper->batch_count == budget)
			return MORE;
		if (!send_full(shaper, tunnel))
			return NO_SLOT;
	}
	return STOPPED;
}

static struct hp_place next_place(const struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_source *source = hp_first(&tunnel->ready, struct hp_source, ready);

	return (struct hp_place){ .tunnel = tunnel - shaper->tunnels,
				  .flow = hp_flow_index(shaper, source ? source->flow : NULL) };
}

/* With many tunnels, a cell would otherwise spend most of its time waiting for memory. */
static void look_ahead(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t turns)
{
	struct hp_tunnel *next = hp_entry(tunnel->sending.next, struct hp_tunnel, sending);
	struct hp_place places[HP_FORESIGHT];
	unsigned int count = 0;

	if (!next)
		return;
	if (turns % HP_FORESIGHT == 0) {
		for (tunnel = next; tunnel && count < HP_FORESIGHT;
		     tunnel = hp_entry(tunnel->sending.next, struct hp_tunnel, sending)) {
			places[count++] = next_place(shaper, tunnel);
			hp_tunnel_prefetch(tunnel);
			hp_prefetch(tunnel->sessions.active, sizeof(struct hp_session));
		}
		hp_filler_foresee(shaper->filler, places, count);
	}
	hp_filler_expect(shaper->filler, next_place(shaper, next));
	hp_session_prefetch(&shaper->env, next->sessions.active, true);
}

static void send_slots(struct hp_shaper *shaper, uint32_t budget)
{
	struct hp_list starved = { 0 };
	uint32_t turns = 0;
	struct hp_tunnel *tunnel;

	while (shaper->batch_count < budget &&
	       (tunnel = hp_first(&shaper->sending, struct hp_tunnel, sending))) {
		enum outcome outcome;

		look_ahead(shaper, tunnel, turns++);
		outcome = take_turn(shaper, tunnel, budget);
		hp_flight_arm(shaper, tunnel);
		/* A turn that the budget cut short goes on in the next epoch. */
		if (outcome == MORE && tunnel->turn < TURN)
			break;
		tunnel->turn = 0;
		hp_unlink(&tunnel->sending);
		if (outcome == MORE)
			hp_append(&shaper->sending, &tunnel->sending);
		if (outcome == NO_SLOT) {
			shaper->starved_at = shaper->env.now;
			tunnel->resumed_at = shaper->env.now + shaper->env.host.epoch_ns;
			hp_append(&starved, &tunnel->sending);
		}
	}
	shaper->env.counters.full_epochs += shaper->sending.first != NULL;
	while (starved.first)
		hp_append(&shaper->sending, starved.first);
}

void hp_batch_build(struct hp_shaper *shaper)
{
	uint32_t budget = shaper->env.limits.cells_per_epoch;

	send_overhead(shaper, budget / 2);
	/* A flood's cookies take one place from tunnels, and otherwise only what those leave. */
	send_challenges(shaper, hp_min(shaper->batch_count + 1, budget - 1));
	send_slots(shaper, budget);
	send_overhead(shaper, budget);
	send_challenges(shaper, budget);
	shaper->env.counters.hellos_turned_away += shaper->post.challenge_count;
	shaper->post.challenged = shaper->post.challenge_count = shaper->post.collected_now = 0;
}
