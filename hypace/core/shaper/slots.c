/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The slot generator, and the epoch's batch.
 *
 * The budget is a count of packets. Greetings and short cells take up to half of it first; then
 * tunnels take turns, and within a turn lost slots go first and sources alternate. Whatever does
 * not fit keeps its place for the next epoch.
 */
#include "shaper.h"

/* Cells in a tunnel's turn: few enough to be fair, and enough to make a train. */
#define TURN 44

static void HP_INDIRECT source_due(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_source *source = hp_container(timer, struct hp_source, timer);

	hp_append(&source->tunnel->ready, &source->ready);
	hp_append(&shaper->sending, &source->tunnel->sending);
}

static void source_wait(struct hp_shaper *shaper, struct hp_source *source)
{
	if (source->due <= shaper->now)
		source_due(shaper, &source->timer);
	else
		hp_timer_set(shaper, &source->timer, source->due, source_due);
}

void hp_source_start(struct hp_shaper *shaper, struct hp_source *source, const struct hp_part *part)
{
	source->due = part->start;
	source->left = source->header.cells = part->cells;
	source->spacing_ns = part->spacing_ns;
	source->header.kind = part->kind;
	source_wait(shaper, source);
}

void hp_source_stop(struct hp_shaper *shaper, struct hp_source *source)
{
	hp_timer_stop(shaper, &source->timer);
	hp_unlink(&source->ready);
	source->left = 0;
}

static void source_step(struct hp_shaper *shaper, struct hp_source *source)
{
	uint64_t epoch_ns = shaper->host.epoch_ns;

	/* A slot that was held back shifts the rest: there is no burst to catch up. */
	if (source->due + epoch_ns <= shaper->now)
		source->due = shaper->now - epoch_ns + 1;
	source->due += source->spacing_ns;
	hp_unlink(&source->ready);
	if (--source->left)
		source_wait(shaper, source);
}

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
	slot->flow = source->flow;
	if (carries_stream(kind))
		hp_filler_fill(shaper->filler, place, slot - shaper->slots, cell + HP_BODY);
	else
		write_control(tunnel, &slot->header, cell);
	source_step(shaper, source);
	if (kind == HP_COVER)
		hp_cover_slot_sent(shaper, tunnel);
	else if (kind == HP_REFUSE)
		source->header.flow++;
	else if (source->flow && !source->left)
		slot->header.flags = hp_exchange_part_sent(shaper, source->flow);
}

static void fill_again(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot,
		       uint8_t *cell)
{
	if (carries_stream(slot->header.kind))
		hp_filler_refill(shaper->filler, tunnel->index, slot - shaper->slots,
				 cell + HP_BODY);
	else
		write_control(tunnel, &slot->header, cell);
	shaper->counters.retransmissions++;
}

enum outcome {
	SENT,
	STOPPED, /* until a slot falls due, or an acknowledgement or a probe opens the window */
	NO_SLOT,
};

static enum outcome send_full(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *slot = hp_first(&recovery->lost, struct hp_slot, link);
	struct hp_source *source = hp_first(&tunnel->ready, struct hp_source, ready);
	uint8_t *cell = shaper->batch_end;

	if (!slot && !source)
		return STOPPED;
	if (recovery->in_flight >= recovery->window && !recovery->probe) {
		recovery->limited_end = tunnel->session->next_packet;
		return STOPPED;
	}
	if (slot) {
		fill_again(shaper, tunnel, slot, cell);
	} else {
		slot = hp_recovery_new_slot(shaper, tunnel);
		if (!slot)
			return NO_SLOT;
		fill_new(shaper, source, slot, cell);
	}
	add_packet(shaper, &tunnel->path, tunnel->cell);
	hp_wire_write_full(cell, &slot->header, &tunnel->packets);
	hp_recovery_sent(shaper, tunnel, slot,
			 hp_seal(shaper, tunnel->session, cell, tunnel->cell));
	tunnel->cells_sent++;
	shaper->counters.cells_sent++;
	return SENT;
}

static void send_short(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_session *session = tunnel->leaving ?: tunnel->session;
	uint8_t *cell;

	if (!session)
		return;
	cell = add_packet(shaper, &tunnel->path, PACER_SHORT_CELL);
	hp_wire_write_short(cell, tunnel->leaving ? HP_GOODBYE : HP_ACK, &tunnel->packets);
	if (!tunnel->leaving)
		hp_filler_fill_credit(shaper->filler, tunnel->index, cell + HP_CREDIT);
	hp_seal(shaper, session, cell, PACER_SHORT_CELL);
	shaper->counters.short_cells_sent++;
	if (tunnel->leaving) {
		hp_session_end(shaper, session);
		tunnel->leaving = NULL;
	}
}

static void send_greeting(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_path *path = hp_is_server(tunnel) ? &tunnel->caller : &tunnel->path;

	hp_greeting_write(shaper, tunnel, add_packet(shaper, path, shaper->limits.cell));
}

static void send_overhead(struct hp_shaper *shaper, uint32_t budget)
{
	while (shaper->batch_count < budget && (shaper->greeting.first || shaper->acking.first)) {
		if (shaper->greeting.first)
			send_greeting(shaper,
				      hp_pop(&shaper->greeting, struct hp_tunnel, greeting));
		else
			send_short(shaper, hp_pop(&shaper->acking, struct hp_tunnel, acking));
	}
}

static void send_slots(struct hp_shaper *shaper, uint32_t budget)
{
	struct hp_list starved = { 0 };
	struct hp_tunnel *tunnel;

	while (shaper->batch_count < budget &&
	       (tunnel = hp_first(&shaper->sending, struct hp_tunnel, sending))) {
		enum outcome outcome = SENT;
		bool more;

		for (; outcome == SENT && tunnel->turn < TURN && shaper->batch_count < budget;
		     tunnel->turn++)
			outcome = send_full(shaper, tunnel);
		hp_recovery_arm(shaper, tunnel);
		more = outcome == SENT && (tunnel->ready.first || tunnel->recovery.lost.first);
		/* A turn that the budget cut short goes on in the next epoch. */
		if (more && tunnel->turn < TURN)
			break;
		tunnel->turn = 0;
		hp_unlink(&tunnel->sending);
		if (more || outcome == NO_SLOT)
			hp_append(more ? &shaper->sending : &starved, &tunnel->sending);
	}
	shaper->counters.full_epochs += shaper->sending.first != NULL;
	while (starved.first)
		hp_append(&shaper->sending, starved.first);
}

void hp_batch_build(struct hp_shaper *shaper)
{
	uint32_t budget = shaper->limits.cells_per_epoch;

	send_overhead(shaper, budget / 2);
	send_slots(shaper, budget);
	send_overhead(shaper, budget);
}
