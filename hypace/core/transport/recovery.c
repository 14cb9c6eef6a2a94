/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Acknowledgements, loss detection and probes, after RFC 9002. Once a path has reordered packets,
 * only time tells a loss, and that time follows the reordering, as in RFC 8985.
 */
#include "transport.h"

#define REORDER_PACKETS 3
#define REORDER_LIFE (60 * HP_SECOND)
/* Hosts stall for tens of milliseconds, and a probe is a slot that the schedule did not have. */
#define PROBE_FLOOR (100 * HP_MS)
#define PROBE_CEILING HP_SECOND
#define PERSISTENT_TIMEOUTS 3
/* A full cell's one range says nothing of older packets, so don't search far among those. */
#define PASSED_OVER_MAX 64
/* The last eighth of a shared pool is for tunnels that hold fewer slots than this. */
#define FEW_SLOTS 16

void hp_transport_start(struct hp_transport *transport, uint64_t now, uint64_t rtt)
{
	/* The time to a peer's first cell includes that of any copies that were lost. */
	rtt = hp_min(rtt, PROBE_CEILING / 3);
	*transport =
		(struct hp_transport){ .rtt = rtt, .rtt_latest = rtt, .rtt_variance = rtt / 2 };
	hp_congestion_reset(&transport->path, now);
}

void hp_slot_free(struct hp_slot_pool *pool, struct hp_slot *slot)
{
	hp_unlink(&slot->age);
	hp_append(&pool->free, &slot->link);
	pool->used--;
}

void hp_transport_stop(struct hp_transport *transport, struct hp_slot_pool *pool)
{
	struct hp_slot *slot;

	while ((slot = hp_first(&transport->slots, struct hp_slot, age)))
		hp_slot_free(pool, slot);
}

struct hp_slot *hp_slot_new(struct hp_transport *transport, struct hp_slot_pool *pool,
			    const struct hp_env *env)
{
	struct hp_slot *oldest = hp_first(&transport->slots, struct hp_slot, age), *slot;
	uint32_t most = env->limits.in_flight;

	if (env->limits.tunnels > 1 && transport->slot_count >= FEW_SLOTS)
		most -= most / 8;
	/* The peer must still remember the oldest, to tell it from a copy. */
	if (pool->used >= most ||
	    (oldest && (uint32_t)transport->next_slot - oldest->header.slot >= HP_WINDOW))
		return NULL;
	slot = hp_entry(pool->free.last, struct hp_slot, link) ?: &pool->slots[pool->touched++];
	if (!oldest)
		transport->progress_at = env->now;
	pool->used++;
	transport->slot_count++;
	hp_unlink(&slot->link);
	hp_append(&transport->slots, &slot->age);
	slot->header.slot = transport->next_slot++;
	return slot;
}

uint32_t hp_transport_room(struct hp_transport *transport, const struct hp_env *env, uint64_t due)
{
	return hp_max(hp_congestion_room(&transport->path, env, due), transport->probe);
}

void hp_transport_sent(struct hp_transport *transport, const struct hp_env *env,
		       struct hp_slot *slot, uint64_t packet)
{
	slot->packet = packet;
	hp_congestion_sent(&transport->path, env, &slot->stamp);
	hp_append(&transport->flight, &slot->link);
	transport->probe = false;
}

uint64_t hp_probe_timeout(const struct hp_transport *transport)
{
	return transport->rtt + hp_max(4 * transport->rtt_variance, PROBE_FLOOR);
}

static uint64_t lost_at(const struct hp_transport *transport, const struct hp_env *env,
			const struct hp_slot *slot)
{
	return slot->stamp.sent_at + hp_max(transport->rtt, transport->rtt_latest) * 9 / 8 +
	       transport->reorder_ns + env->host.epoch_ns;
}

static void detect_losses(struct hp_transport *transport, const struct hp_env *env)
{
	struct hp_slot *slot;

	if (env->now - transport->reordered_at > REORDER_LIFE)
		transport->reorder_ns = 0;
	while ((slot = hp_first(&transport->flight, struct hp_slot, link)) &&
	       slot->packet < transport->largest_acked &&
	       ((!transport->reorder_ns &&
		 slot->packet + REORDER_PACKETS <= transport->largest_acked) ||
		lost_at(transport, env, slot) <= env->now)) {
		transport->newest = (transport->newest + 1) % HP_DOUBTS;
		transport->doubts[transport->newest] =
			(struct hp_doubt){ slot->packet, slot->stamp.sent_at };
		transport->doubt_at = env->now;
		hp_congestion_lost(&transport->path, slot->stamp.sent_at);
		hp_append(&transport->lost, &slot->link);
	}
}

uint64_t hp_transport_deadline(const struct hp_transport *transport, const struct hp_env *env)
{
	const struct hp_slot *oldest = hp_entry(transport->flight.first, struct hp_slot, link);
	const struct hp_slot *newest = hp_entry(transport->flight.last, struct hp_slot, link);
	uint64_t timeout = hp_probe_timeout(transport);

	if (!oldest || transport->probe)
		return HP_NEVER;
	if (oldest->packet < transport->largest_acked)
		return lost_at(transport, env, oldest);
	return newest->stamp.sent_at +
	       hp_min(timeout << hp_min(transport->timeouts, 8), hp_max(timeout, PROBE_CEILING));
}

void hp_transport_expire(struct hp_transport *transport, struct hp_env *env)
{
	struct hp_slot *oldest = hp_first(&transport->flight, struct hp_slot, link);

	if (hp_transport_deadline(transport, env) > env->now)
		return;
	if (oldest->packet < transport->largest_acked) {
		detect_losses(transport, env);
		return;
	}
	if (!transport->timeouts)
		transport->probed = (struct hp_doubt){ oldest->packet, oldest->stamp.sent_at };
	if (++transport->timeouts == PERSISTENT_TIMEOUTS) {
		hp_congestion_collapse(&transport->path, env->now);
		env->counters.congestion_events++;
	}
	transport->probe = true;
	hp_congestion_lost(&transport->path, oldest->stamp.sent_at);
	hp_append(&transport->lost, &oldest->link);
	env->counters.probes++;
}

static void sample_rtt(struct hp_transport *transport, uint64_t sample)
{
	uint64_t error = hp_max(sample, transport->rtt) - hp_min(sample, transport->rtt);

	transport->rtt_latest = sample;
	transport->rtt_variance = (3 * transport->rtt_variance + error) / 4;
	transport->rtt = (7 * transport->rtt + sample) / 8;
}

static void overtaken(struct hp_transport *transport, uint64_t now, uint64_t sent_at)
{
	uint64_t by = now - hp_min(now, sent_at + transport->rtt);

	by = hp_min(by * 5 / 4 + 1, hp_max(transport->rtt, PROBE_FLOOR / 2));
	transport->reorder_ns = hp_max(transport->reorder_ns, by);
	transport->reordered_at = now;
}

static bool covers(const struct hp_ack *ack, uint64_t packet)
{
	unsigned int i;

	for (i = 0; i < ack->count && packet < ack->ranges[i].end; i++) {
		if (packet >= ack->ranges[i].start)
			return true;
	}
	return false;
}

static void settle_doubts(struct hp_transport *transport, uint64_t now, const struct hp_ack *ack)
{
	struct hp_doubt *doubt;

	if (!transport->doubt_at || now - transport->doubt_at > PROBE_CEILING)
		return;
	for (doubt = transport->doubts; doubt < transport->doubts + HP_DOUBTS; doubt++) {
		if (!doubt->packet || !covers(ack, doubt->packet))
			continue;
		overtaken(transport, now, doubt->sent_at);
		hp_congestion_found(&transport->path, doubt->sent_at);
		doubt->packet = 0;
	}
}

/* Returns how many slots it moved. The newest is the last in the list. */
static uint32_t take_ranges(struct hp_transport *transport, uint64_t now, const struct hp_ack *ack,
			    struct hp_list *acked)
{
	struct hp_slot *slot = hp_first(&transport->flight, struct hp_slot, link), *next;
	unsigned int range = ack->count - 1, passed_over = 0, count = 0;

	for (; slot && slot->packet < ack->ranges[0].end; slot = next) {
		next = hp_entry(slot->link.next, struct hp_slot, link);
		while (slot->packet >= ack->ranges[range].end)
			range--;
		if (slot->packet >= ack->ranges[range].start) {
			if (slot->packet < transport->largest_acked)
				overtaken(transport, now, slot->stamp.sent_at);
			hp_append(acked, &slot->link);
			count++;
		} else if (!ack->whole && ++passed_over == PASSED_OVER_MAX) {
			break;
		}
	}
	return count;
}

void hp_transport_ack(struct hp_transport *transport, struct hp_env *env, const struct hp_ack *ack,
		      struct hp_list *acked)
{
	struct hp_doubt *probed = &transport->probed;
	uint64_t largest;
	uint32_t count;

	if (!ack->count)
		return;
	largest = ack->ranges[0].end - 1;
	if (!ack->whole && largest <= transport->largest_told)
		return;
	transport->largest_told = hp_max(transport->largest_told, largest);
	count = take_ranges(transport, env->now, ack, acked);
	settle_doubts(transport, env->now, ack);
	if (count) {
		const struct hp_stamp *stamp = &hp_entry(acked->last, struct hp_slot, link)->stamp;

		sample_rtt(transport, env->now - stamp->sent_at);
		hp_congestion_acked(&transport->path, env, count, stamp);
		transport->slot_count -= count;
		transport->progress_at = env->now;
		probed->packet = transport->timeouts = 0;
	} else if (probed->packet && covers(ack, probed->packet)) {
		/* The path has slowed. Unless we learn that, every probe outruns its answer. */
		sample_rtt(transport, hp_min(env->now - probed->sent_at, 2 * PROBE_CEILING));
		probed->packet = 0;
	}
	if (ack->whole) {
		transport->largest_acked = hp_max(transport->largest_acked, largest);
		detect_losses(transport, env);
	}
}
