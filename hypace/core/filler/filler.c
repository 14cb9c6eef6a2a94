/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The filler's memory, its tunnels' terms, and its answers to the tenant. */
#include "filler.h"

struct hp_filler *hp_filler_create(struct hp_arena *arena, const struct pacer_limits *limits,
				   void *region, uint64_t multiplier)
{
	struct hp_filler *filler = hp_carve(arena, 1, sizeof(*filler));
	struct hp_stream *streams = hp_carve(arena, 2 * limits->flows, sizeof(*streams));
	struct hp_channel *channels = hp_carve(arena, limits->tunnels, sizeof(*channels));
	struct hp_frame *frames = hp_carve(arena, limits->in_flight, sizeof(*frames));
	struct hp_stream **by_flow = hp_carve(arena, hp_flow_count(limits), sizeof(*by_flow));
	uint64_t *stirred = hp_carve(arena, hp_flow_count(limits) / 64 + 1, sizeof(*stirred));
	uint32_t *stack = hp_carve(arena, limits->rx_blocks, sizeof(*stack)), i;
	struct hp_table ids = { .multiplier = multiplier };

	hp_table_carve(&ids, arena, 2 * limits->flows);
	if (!filler)
		return NULL;
	filler->limits = *limits;
	filler->region = region;
	filler->tx.base = (uint8_t *)region + pacer_tx_offset(limits);
	filler->tx.count = limits->tx_blocks;
	filler->rx.base = (uint8_t *)region + pacer_rx_offset(limits);
	filler->rx.count = limits->rx_blocks;
	filler->rx.stack = stack;
	filler->streams = streams;
	filler->channels = channels;
	filler->frames = frames;
	filler->by_flow = by_flow;
	filler->stirred = stirred;
	filler->ids = ids;
	filler->allowance = HP_LEAST_CREDIT;
	for (i = 0; i < limits->flows; i++)
		hp_append(&filler->free, &streams[limits->flows + i].member);
	for (i = 0; i < limits->tunnels; i++) {
		channels[i].index = i;
		hp_filler_down(filler, i);
	}
	hp_region_allow(filler);
	return filler;
}

void hp_filler_terms(struct hp_filler *filler, uint32_t tunnel, const struct hp_stream_terms *terms)
{
	struct hp_channel *channel = &filler->channels[tunnel];
	struct hp_link *link;

	channel->terms = *terms;
	/* A client may still go by older terms, so this only grows. */
	channel->first_credit =
		hp_max(channel->first_credit, hp_max(HP_LEAST_CREDIT, 2ull * terms->request_bytes));
	if (hp_serves(channel) || terms->request_bytes < filler->allowance)
		return;
	filler->allowance = terms->request_bytes + 1ull;
	hp_region_allow(filler);
	for (link = channel->waiting.first; link; link = link->next)
		hp_stream_touch(filler, hp_entry(link, struct hp_stream, member));
}

void hp_filler_forget(struct hp_filler *filler, uint32_t tunnel)
{
	filler->channels[tunnel].moved = false;
}

void hp_filler_counters(struct hp_filler *filler, struct pacer_counters *counters)
{
	counters->secret = filler->counters;
	counters->rx_blocks_used = filler->rx.count - pacer_pool_free(&filler->rx);
}

void hp_filler_status(struct hp_filler *filler, struct pacer_tunnel_status *status)
{
	const struct hp_channel *channel = &filler->channels[status->tunnel];

	status->flows = channel->streams;
	status->bytes_sent = channel->bytes_sent;
	status->bytes_received = channel->bytes_received;
	status->padding_sent = channel->padding_sent;
}
