/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Acknowledgements, loss detection and probes, after RFC 9002. It knows slots only as slots, so a
 * dummy is treated exactly as data is.
 */
#include "shaper.h"

#define REORDER_PACKETS 3
/* Hosts stall for tens of milliseconds, and a probe is a slot that the schedule did not have. */
#define PROBE_FLOOR (100 * HP_MS)
#define PROBE_CEILING HP_SECOND
#define PERSISTENT_TIMEOUTS 3
/* A full cell's one range says nothing of older packets, so don't search far among those. */
#define PASSED_OVER_MAX 64

void hp_recovery_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t rtt)
{
	/* The time to a peer's first cell includes that of any copies that were lost. */
	rtt = hp_min(rtt, PROBE_CEILING / 3);
	tunnel->recovery =
		(struct hp_recovery){ .rtt = rtt, .rtt_latest = rtt, .rtt_variance = rtt / 2 };
	hp_congestion_reset(&tunnel->recovery);
}

static void free_slot(struct hp_shaper *shaper, struct hp_slot *slot)
{
	hp_unlink(&slot->age);
	hp_append(&shaper->free_slots, &slot->link);
}

void hp_recovery_stop(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_slot *slot;

	while ((slot = hp_first(&tunnel->recovery.slots, struct hp_slot, age)))
		free_slot(shaper, slot);
	hp_timer_stop(shaper, &tunnel->loss);
}

struct hp_slot *hp_recovery_new_slot(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *oldest = hp_first(&recovery->slots, struct hp_slot, age);
	struct hp_slot *slot = hp_entry(shaper->free_slots.last, struct hp_slot, link);

	/* The peer must still remember the oldest, to tell it from a copy. */
	if (oldest && (uint32_t)recovery->next_slot - oldest->header.slot >= HP_WINDOW)
		return NULL;
	if (!slot) {
		if (shaper->slots_touched == shaper->limits.in_flight)
			return NULL;
		slot = &shaper->slots[shaper->slots_touched++];
	}
	if (!oldest)
		recovery->progress_at = shaper->now;
	hp_unlink(&slot->link);
	hp_append(&recovery->slots, &slot->age);
	slot->header.slot = recovery->next_slot++;
	return slot;
}

void hp_recovery_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot,
		      uint64_t packet)
{
	slot->packet = packet;
	slot->sent_at = shaper->now;
	hp_append(&tunnel->recovery.flight, &slot->link);
	tunnel->recovery.in_flight++;
	tunnel->recovery.probe = false;
}

uint64_t hp_probe_timeout(const struct hp_recovery *recovery)
{
	return recovery->rtt + hp_max(4 * recovery->rtt_variance, PROBE_FLOOR);
}

static uint64_t lost_at(const struct hp_shaper *shaper, const struct hp_recovery *recovery,
			const struct hp_slot *slot)
{
	return slot->sent_at + hp_max(recovery->rtt, recovery->rtt_latest) * 9 / 8 +
	       shaper->host.epoch_ns;
}

static void send_again(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot)
{
	tunnel->recovery.in_flight--;
	hp_append(&tunnel->recovery.lost, &slot->link);
	hp_append(&shaper->sending, &tunnel->sending);
}

static void detect_losses(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *slot;

	while ((slot = hp_first(&recovery->flight, struct hp_slot, link)) &&
	       slot->packet < recovery->largest_acked &&
	       (slot->packet + REORDER_PACKETS <= recovery->largest_acked ||
		lost_at(shaper, recovery, slot) <= shaper->now)) {
		shaper->counters.congestion_events +=
			hp_congestion_lost(recovery, slot->packet, tunnel->session->next_packet);
		send_again(shaper, tunnel, slot);
	}
}

static void HP_INDIRECT timed_out(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, loss);
	struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *oldest = hp_first(&recovery->flight, struct hp_slot, link);

	if (oldest->packet < recovery->largest_acked) {
		detect_losses(shaper, tunnel);
		hp_recovery_arm(shaper, tunnel);
		return;
	}
	if (!recovery->timeouts) {
		recovery->doubted = oldest->packet;
		recovery->doubted_at = oldest->sent_at;
	}
	if (++recovery->timeouts == PERSISTENT_TIMEOUTS)
		hp_congestion_collapse(recovery, tunnel->session->next_packet);
	/* Sending the probe arms the timer again. */
	recovery->probe = true;
	send_again(shaper, tunnel, oldest);
	shaper->counters.probes++;
}

void hp_recovery_arm(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *oldest = hp_first(&recovery->flight, struct hp_slot, link);
	struct hp_slot *newest = hp_entry(recovery->flight.last, struct hp_slot, link);
	uint64_t timeout = hp_probe_timeout(recovery);

	timeout = hp_min(timeout << hp_min(recovery->timeouts, 8), hp_max(timeout, PROBE_CEILING));
	if (!oldest)
		hp_timer_stop(shaper, &tunnel->loss);
	else if (oldest->packet < recovery->largest_acked)
		hp_timer_set(shaper, &tunnel->loss, lost_at(shaper, recovery, oldest), timed_out);
	else
		hp_timer_set(shaper, &tunnel->loss, newest->sent_at + timeout, timed_out);
}

static void sample_rtt(struct hp_recovery *recovery, uint64_t sample)
{
	uint64_t error = hp_max(sample, recovery->rtt) - hp_min(sample, recovery->rtt);

	recovery->rtt_latest = sample;
	recovery->rtt_variance = (3 * recovery->rtt_variance + error) / 4;
	recovery->rtt = (7 * recovery->rtt + sample) / 8;
}

static void slot_acked(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_slot *slot)
{
	tunnel->recovery.in_flight--;
	hp_congestion_acked(&tunnel->recovery, slot->packet);
	free_slot(shaper, slot);
	if (slot->header.kind == HP_COVER)
		hp_filler_cover_acked(shaper->filler, tunnel->index, slot - shaper->slots);
	else if (slot->flow)
		hp_part_slot_acked(shaper, slot->flow, slot->header.part);
}

void hp_recovery_ack(struct hp_shaper *shaper, struct hp_tunnel *tunnel, const struct hp_ack *ack)
{
	struct hp_recovery *recovery = &tunnel->recovery;
	struct hp_slot *slot = hp_first(&recovery->flight, struct hp_slot, link), *next;
	unsigned int range = ack->count - 1, passed_over = 0;
	uint64_t largest, sent_at = HP_NEVER;

	if (!ack->count)
		return;
	largest = ack->ranges[0].end - 1;
	if (!ack->whole && largest <= recovery->largest_told)
		return;
	recovery->largest_told = hp_max(recovery->largest_told, largest);
	for (; slot && slot->packet <= largest; slot = next) {
		next = hp_entry(slot->link.next, struct hp_slot, link);
		while (slot->packet >= ack->ranges[range].end)
			range--;
		if (slot->packet >= ack->ranges[range].start) {
			sent_at = slot->sent_at;
			slot_acked(shaper, tunnel, slot);
		} else if (!ack->whole && ++passed_over == PASSED_OVER_MAX) {
			break;
		}
	}
	if (sent_at != HP_NEVER) {
		sample_rtt(recovery, shaper->now - sent_at);
		recovery->doubted = recovery->timeouts = 0;
		recovery->progress_at = shaper->now;
		tunnel->hellos = 0;
		if (tunnel->ready.first || recovery->lost.first)
			hp_append(&shaper->sending, &tunnel->sending);
	} else if (recovery->doubted && recovery->doubted <= largest &&
		   recovery->doubted >= ack->ranges[0].start) {
		/* The path has slowed. Unless we learn that, every probe outruns its answer. */
		sample_rtt(recovery, hp_min(shaper->now - recovery->doubted_at, 2 * PROBE_CEILING));
		recovery->doubted = 0;
	}
	if (ack->whole) {
		recovery->largest_acked = hp_max(recovery->largest_acked, largest);
		detect_losses(shaper, tunnel);
	}
	hp_recovery_arm(shaper, tunnel);
}
