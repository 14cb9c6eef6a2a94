/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs a tunnel's transport: keeps its time, and passes on what it learns of slots. */
#include "shaper.h"

#define CELLS_PER_ACK 4
#define ACK_DELAY (16 * HP_MS)

/* The transport may have room again, or a slot to send again. */
static void stir(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (!tunnel->ready.first && !tunnel->transport.lost.first)
		return;
	if (tunnel->resumed_at == HP_NEVER)
		tunnel->resumed_at = shaper->env.now;
	hp_append(&shaper->sending, &tunnel->sending);
}

static void HP_INDIRECT wake(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, wake);

	hp_transport_expire(&tunnel->transport, &shaper->env);
	stir(shaper, tunnel);
	hp_flight_arm(shaper, tunnel);
}

/* Deadlines mostly recede. A timer that fires early costs less than moving it for each cell. */
static void wake_by(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t when)
{
	if (when < (tunnel->wake.place ? tunnel->wake.when : HP_NEVER))
		hp_timer_set(shaper, &tunnel->wake, when, wake);
}

void hp_flight_arm(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	wake_by(shaper, tunnel, hp_transport_deadline(&tunnel->transport, &shaper->env));
}

uint32_t hp_flight_room(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_source *source = hp_first(&tunnel->ready, struct hp_source, ready);
	uint64_t due = source ? hp_max(source->due, hp_source_floor(shaper, tunnel)) : HP_NEVER;

	return hp_transport_room(&tunnel->transport, &shaper->env, due);
}

void hp_flight_hold(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	tunnel->resumed_at = hp_congestion_hold(&tunnel->transport.path, shaper->env.now);
	wake_by(shaper, tunnel, tunnel->resumed_at);
}

/* Slow cover would otherwise cost its sender a second packet for each cell. */
static bool may_delay(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	const struct hp_terms *terms = &tunnel->terms;
	uint64_t spacing = hp_is_server(tunnel) ? terms->up_ns : terms->down_ns;

	return terms->mode == PACER_MODE_COVER && !terms->burst_us &&
	       spacing >= shaper->env.host.epoch_ns && spacing * CELLS_PER_ACK <= ACK_DELAY;
}

void hp_flight_owe_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, bool in_order)
{
	bool delay =
		in_order && tunnel->acking.list != &shaper->acking && may_delay(shaper, tunnel);

	if (!tunnel->acking.list) {
		tunnel->unacked = 0;
		tunnel->ack_by = shaper->env.now + ACK_DELAY;
	}
	delay = delay && ++tunnel->unacked < CELLS_PER_ACK;
	hp_append(delay ? &shaper->delaying : &shaper->acking, &tunnel->acking);
}

uint64_t hp_flight_acks_due(struct hp_shaper *shaper)
{
	struct hp_tunnel *tunnel;

	while ((tunnel = hp_first(&shaper->delaying, struct hp_tunnel, acking))) {
		if (tunnel->ack_by > shaper->env.now)
			return tunnel->ack_by;
		hp_append(&shaper->acking, &tunnel->acking);
	}
	return HP_NEVER;
}

void hp_flight_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const struct hp_ack *ack)
{
	struct hp_list acked = { 0 };
	struct hp_slot *slot;
	bool progress;

	hp_transport_ack(&tunnel->transport, &shaper->env, ack, &acked);
	progress = acked.first;
	while ((slot = hp_pop(&acked, struct hp_slot, link))) {
		hp_slot_free(&shaper->pool, slot);
		if (slot->header.kind == HP_COVER)
			hp_filler_cover_acked(shaper->filler, tunnel->index,
					      slot - shaper->pool.slots);
		else if (slot->owner)
			hp_part_slot_acked(shaper, slot->owner, slot->header.part);
	}
	if (progress)
		tunnel->hellos = tunnel->health.echoes = 0;
	if (progress || tunnel->transport.lost.first)
		stir(shaper, tunnel);
	if (progress || ack->whole)
		hp_flight_arm(shaper, tunnel);
}
