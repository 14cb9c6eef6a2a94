/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The shaper's memory, its commands, and the order of work in an epoch. */
#include "shaper.h"

#define FLOW_WORK_LEAST 64

struct hp_shaper *hp_shaper_create(struct hp_arena *arena, const struct pacer_limits *limits,
				   const struct hp_host *host)
{
	struct hp_shaper *shaper = hp_carve(arena, 1, sizeof(*shaper));
	size_t session_size = HP_CONTEXTS_PER_SESSION * hp_align(host->cipher->context_size);
	uint32_t flow_count = hp_flow_count(limits), i;
	uint32_t timers = HP_TIMERS_PER_TUNNEL * limits->tunnels + HP_TIMERS_PER_FLOW * flow_count;
	struct hp_tunnel *tunnels = hp_carve(arena, limits->tunnels, sizeof(*tunnels));
	uint8_t *contexts = hp_carve(arena, 2 * limits->tunnels, session_size);
	struct hp_flow *flows = hp_carve(arena, flow_count, sizeof(*flows));
	struct hp_slot *slots = hp_carve(arena, limits->in_flight, sizeof(*slots));
	struct hp_alarm *heap = hp_carve(arena, 1 + timers + PACER_SHAPES_MAX, sizeof(*heap));
	struct pacer_class *classes = hp_carve(arena, 2 * limits->classes, sizeof(*classes));
	struct hp_table key_ids, flow_ids, spis;

	hp_table_carve(&key_ids, arena, limits->tunnels);
	hp_table_carve(&flow_ids, arena, flow_count);
	hp_table_carve(&spis, arena, 2 * limits->tunnels);
	hp_letters_carve(shaper ? &shaper->post : NULL, arena, limits, host->cipher);
	if (!shaper)
		return NULL;
	shaper->env.limits = *limits;
	shaper->env.host = *host;
	shaper->next_epoch = shaper->overdue_epoch = HP_NEVER;
	shaper->tunnels = tunnels;
	shaper->flows = flows;
	shaper->pool.slots = slots;
	shaper->heap = heap;
	key_ids.multiplier = flow_ids.multiplier = hp_shaper_multiplier(shaper);
	spis.multiplier = shaper->post.tickets.multiplier = key_ids.multiplier;
	shaper->env.spis = spis;
	shaper->key_ids = key_ids;
	shaper->flow_ids = flow_ids;
	shaper->schedules[0].classes = classes;
	shaper->schedules[1].classes = classes + limits->classes;
	shaper->live = &shaper->schedules[0];
	for (i = 0; i < limits->tunnels; i++) {
		tunnels[i].index = tunnels[i].handshake.index = i;
		tunnels[i].control.tunnel = tunnels[i].cover.tunnel = &tunnels[i];
		tunnels[i].refusals.tunnel = &tunnels[i];
		tunnels[i].sessions.places[0].contexts = contexts + 2 * i * session_size;
		tunnels[i].sessions.places[1].contexts = contexts + (2 * i + 1) * session_size;
	}
	for (i = 0; i < flow_count; i++)
		hp_append(&shaper->free_flows, &flows[i].member);
	return shaper;
}

uint64_t hp_shaper_multiplier(struct hp_shaper *shaper)
{
	uint8_t random[8];

	hp_random(&shaper->env, random, sizeof(random));
	return hp_get64(random) | 1;
}

void hp_shaper_join(struct hp_shaper *shaper, struct hp_filler *filler)
{
	shaper->filler = filler;
}

void hp_shaper_destroy(struct hp_shaper *shaper)
{
	uint32_t i;

	for (i = 0; i < shaper->env.limits.tunnels; i++) {
		struct hp_sessions *sessions = &shaper->tunnels[i].sessions;

		hp_session_end(&shaper->env, &sessions->active);
		hp_session_place(&shaper->env, sessions);
	}
	shaper->env.host.cipher->clear(shaper->post.gate_context);
	shaper->env.host.cipher->clear(shaper->post.call_context);
	hp_wipe(shaper->tunnels, shaper->env.limits.tunnels * sizeof(*shaper->tunnels));
	hp_wipe(shaper->env.host.seed, sizeof(shaper->env.host.seed));
}

/* Opening a flow costs several cells' time, so an epoch has a count for that too. */
static void allow_flow_work(struct hp_shaper *shaper)
{
	shaper->flow_work = hp_max(shaper->env.limits.cells_per_epoch, FLOW_WORK_LEAST);
}

static enum pacer_result commit(struct hp_shaper *shaper, const struct pacer_command *command)
{
	enum pacer_result result = hp_schedule_command(shaper, command);
	uint32_t i;

	for (i = 0; result == PACER_OK && i < shaper->env.limits.tunnels; i++) {
		if (hp_is_server(&shaper->tunnels[i]))
			hp_tunnel_reshape(shaper, &shaper->tunnels[i]);
	}
	return result;
}

static enum pacer_result dial(struct hp_shaper *shaper, const struct pacer_dial *given)
{
	if (!shaper->post.delay_ns)
		return PACER_BAD_COMMAND;
	if (given->peer.role != PACER_ROLE_CLIENT || !given->renew_ms ||
	    given->renew_ms > PACER_RENEW_MS_MAX)
		return PACER_BAD_VALUE;
	return hp_tunnel_configure(shaper, &given->peer, given->renew_ms);
}

static void set_time(struct hp_shaper *shaper, uint64_t epoch)
{
	shaper->epoch = hp_max(shaper->epoch, epoch);
	shaper->env.now = shaper->epoch * shaper->env.host.epoch_ns;
}

enum pacer_result hp_shaper_command(struct hp_shaper *shaper, uint64_t epoch,
				    struct pacer_command *command)
{
	uint32_t i;

	/* Asking for figures changes nothing, so it may be done at any time. */
	if (command->op == PACER_OP_COUNTERS) {
		hp_zero(command->body, sizeof(command->body));
		command->counters.open = shaper->env.counters;
		return PACER_OK;
	}
	if (command->op == PACER_OP_TUNNEL) {
		if (command->tunnel.tunnel >= shaper->env.limits.tunnels)
			return PACER_BAD_VALUE;
		hp_tunnel_status(shaper, &command->tunnel);
		return PACER_OK;
	}
	set_time(shaper, epoch);
	hp_shaper_owe(shaper, shaper->epoch);
	switch (command->op) {
	case PACER_OP_BEGIN:
	case PACER_OP_SHAPE:
	case PACER_OP_CLASSES:
	case PACER_OP_LOAD:
	case PACER_OP_ROUNDS:
		return hp_schedule_command(shaper, command);
	case PACER_OP_COMMIT:
		return commit(shaper, command);
	case PACER_OP_PEER:
		return hp_tunnel_configure(shaper, &command->peer, 0);
	case PACER_OP_GATE:
		return hp_gate_command(shaper, &command->gate);
	case PACER_OP_DIAL:
		return dial(shaper, &command->dial);
	case PACER_OP_STOP:
		shaper->post.flags = 0;
		for (i = 0; i < shaper->env.limits.tunnels; i++)
			hp_tunnel_remove(shaper, &shaper->tunnels[i]);
		return PACER_OK;
	default:
		return PACER_BAD_COMMAND;
	}
}

void hp_shaper_receive(struct hp_shaper *shaper, uint64_t epoch, const struct hp_path *path,
		       uint8_t *packet, size_t length)
{
	set_time(shaper, epoch);
	hp_packet_take(shaper, path, packet, length);
}

unsigned int hp_shaper_prepare(struct hp_shaper *shaper, uint64_t epoch, struct hp_packet *packets,
			       uint8_t *buffer)
{
	set_time(shaper, epoch);
	shaper->due_epoch = hp_min(shaper->next_epoch, shaper->epoch);
	shaper->batch = packets;
	shaper->batch_end = buffer;
	shaper->batch_count = 0;
	hp_filler_poll(shaper->filler);
	hp_timers_run(shaper);
	hp_flight_acks_due(shaper);
	hp_rounds_send(shaper);
	hp_parts_admit(shaper);
	hp_batch_build(shaper);
	return shaper->batch_count;
}

void hp_shaper_finish(struct hp_shaper *shaper, uint64_t epoch)
{
	uint64_t next, prepared = shaper->epoch;

	set_time(shaper, epoch);
	/* A late release moves later cells just as a late batch does. */
	if (hp_exchanges_release(shaper) || shaper->batch_count)
		shaper->env.counters.late_batches +=
			shaper->epoch > shaper->due_epoch || prepared == shaper->overdue_epoch;
	else if (shaper->epoch > prepared)
		shaper->overdue_epoch = shaper->epoch + 1;
	shaper->env.counters.batches += shaper->batch_count != 0;
	shaper->batch_count = 0;
	allow_flow_work(shaper);
	next = hp_min(hp_min(hp_flight_acks_due(shaper), hp_letters_due(shaper)),
		      hp_timers_due(shaper));
	if (shaper->sending.first || shaper->acking.first || shaper->greeting.first)
		next = 0;
	else if (next != HP_NEVER)
		next = (next + shaper->env.host.epoch_ns - 1) / shaper->env.host.epoch_ns;
	shaper->next_epoch = hp_max(next, shaper->epoch + 1);
}

uint64_t hp_shaper_next_epoch(const struct hp_shaper *shaper)
{
	return shaper->next_epoch;
}

void hp_shaper_owe(struct hp_shaper *shaper, uint64_t epoch)
{
	shaper->next_epoch = hp_min(shaper->next_epoch, epoch);
}

const struct pacer_public_counters *hp_shaper_counters(const struct hp_shaper *shaper)
{
	return &shaper->env.counters;
}
