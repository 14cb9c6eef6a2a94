/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The life of a stream, and what it has to say. */
#include "filler.h"

/* Bounds the work that a tenant can cause with its generations. */
#define MOST_OVERTAKEN 64

static void start(struct hp_filler *filler, struct hp_stream *stream, struct hp_channel *channel,
		  uint32_t generation)
{
	hp_unlink(&stream->member);
	*stream = (struct hp_stream){
		.channel = channel,
		.flow = HP_NO_FLOW,
		.generation = generation,
		.credit = HP_LEAST_CREDIT,
		.granted = HP_LEAST_CREDIT,
		.promised = HP_LEAST_CREDIT,
	};
	channel->streams++;
	filler->open_streams++;
}

static void activate(struct hp_filler *filler, struct hp_stream *stream, uint32_t id)
{
	stream->state = HP_ACTIVE;
	stream->id = id;
	hp_append(&stream->channel->active, &stream->member);
	hp_table_add(&filler->ids, &stream->node, hp_flow_key(stream->channel->index, id));
}

static void set_watched(struct hp_filler *filler, struct hp_stream *stream, bool watched)
{
	uint64_t *word = &filler->stirred[stream->flow / 64], bit = 1ull << stream->flow % 64;

	stream->watched = watched;
	*word = watched ? *word | bit : *word & ~bit;
}

static void detach(struct hp_filler *filler, struct hp_stream *stream)
{
	if (stream->state == HP_ACTIVE)
		hp_table_remove(&filler->ids, &stream->node);
	if (stream->flow != HP_NO_FLOW) {
		set_watched(filler, stream, false);
		filler->by_flow[stream->flow] = NULL;
		filler->served -= hp_serves(stream->channel);
		stream->flow = HP_NO_FLOW;
	}
	hp_unlink(&stream->member);
	hp_unlink(&stream->queued);
	hp_unlink(&stream->crediting);
	stream->state = HP_DETACHED;
	hp_stream_touch(filler, stream);
}

/* A stream whose two directions have ended has all of its bytes, and needs no tunnel. */
static void cut(struct hp_filler *filler, struct hp_stream *stream)
{
	if (!hp_stream_over(stream))
		hp_stream_break(filler, stream, &filler->counters.flows_cut);
	detach(filler, stream);
}

static void cut_all(struct hp_filler *filler, struct hp_list *streams)
{
	while (streams->first)
		cut(filler, hp_first(streams, struct hp_stream, member));
}

void hp_stream_break(struct hp_filler *filler, struct hp_stream *stream, uint64_t *cause)
{
	*cause += !stream->broken;
	stream->broken = true;
	hp_stream_touch(filler, stream);
}

/*
 * Connections wait in the order in which they were made. Rings are read by index, and which of them
 * are read together depends on the client's secret delays.
 */
static void wait_in_order(struct hp_stream *stream)
{
	struct hp_list *waiting = &stream->channel->waiting;
	struct hp_link *previous = waiting->last;
	unsigned int overtaken;

	for (overtaken = 0; previous && overtaken < MOST_OVERTAKEN; overtaken++) {
		const struct hp_stream *other = hp_entry(previous, struct hp_stream, member);

		if ((int32_t)(stream->generation - other->generation) >= 0)
			break;
		previous = previous->previous;
	}
	hp_insert(waiting, previous, &stream->member);
}

void hp_stream_adopt(struct hp_filler *filler, struct hp_stream *stream, uint32_t generation,
		     uint32_t tunnel, uint8_t service)
{
	bool known = tunnel < filler->limits.tunnels;

	start(filler, stream, &filler->channels[known ? tunnel : 0], generation);
	stream->state = HP_WAITING;
	stream->service = service;
	stream->shown = true;
	if (known && stream->channel->role == PACER_ROLE_CLIENT)
		wait_in_order(stream);
	else
		cut(filler, stream);
}

struct hp_stream *hp_stream_begin(struct hp_filler *filler, struct hp_channel *channel, uint32_t id)
{
	struct hp_stream *stream = hp_first(&channel->waiting, struct hp_stream, member);

	activate(filler, stream, id);
	stream->credit = hp_max(HP_LEAST_CREDIT, 2ull * channel->terms.request_bytes);
	return stream;
}

struct hp_stream *hp_stream_accept(struct hp_filler *filler, struct hp_channel *channel,
				   uint32_t id)
{
	struct hp_stream *stream = hp_first(&filler->free, struct hp_stream, member);

	if (!stream)
		return NULL;
	start(filler, stream, channel, stream->generation + 1);
	activate(filler, stream, id);
	stream->granted = channel->first_credit;
	return stream;
}

bool hp_stream_cut(const struct hp_stream *stream)
{
	return stream->broken || (stream->ends_released | stream->ends_sent) & HP_RESET;
}

uint64_t hp_stream_sendable(const struct hp_stream *stream)
{
	return hp_stream_cut(stream) ? 0 : hp_min(stream->head, stream->credit) - stream->sent;
}

/*
 * A reset is answered with a reset unless our direction has ended. So each direction has one end to
 * send, whether a flow is closed or reset, and the two take the same exchanges.
 */
uint8_t hp_stream_ends_due(const struct hp_stream *stream)
{
	if (stream->ends_sent & HP_RESET || hp_stream_over(stream))
		return 0;
	if (hp_stream_cut(stream) || stream->guest_flags & HP_RESET)
		return HP_RESET;
	return stream->sent == stream->head ? stream->guest_flags & ~stream->ends_sent & HP_FIN : 0;
}

bool hp_stream_over(const struct hp_stream *stream)
{
	return stream->ends_sent && stream->ends_released;
}

bool hp_stream_pending(const struct hp_filler *filler, const struct hp_stream *stream)
{
	return hp_stream_sendable(stream) || hp_stream_ends_due(stream) ||
	       hp_credit_needed(filler, stream);
}

void hp_filler_role(struct hp_filler *filler, uint32_t tunnel, uint32_t role)
{
	struct hp_channel *channel = &filler->channels[tunnel];

	hp_filler_abandon(filler, tunnel);
	channel->role = role;
	if (role)
		channel->bytes_sent = channel->bytes_received = channel->padding_sent = 0;
}

void hp_filler_abandon(struct hp_filler *filler, uint32_t tunnel)
{
	cut_all(filler, &filler->channels[tunnel].waiting);
}

void hp_filler_down(struct hp_filler *filler, uint32_t tunnel)
{
	struct hp_channel *channel = &filler->channels[tunnel];

	cut_all(filler, &channel->active);
	channel->next_id = channel->refused = 1;
	channel->first_credit = channel->named = 0;
	channel->moved = false;
}

void hp_filler_open(struct hp_filler *filler, uint32_t tunnel, uint32_t flow, uint32_t id)
{
	struct hp_channel *channel = &filler->channels[tunnel];
	struct hp_stream *stream = hp_serves(channel) ? hp_stream_accept(filler, channel, id)
						      : hp_stream_begin(filler, channel, id);

	filler->by_flow[flow] = stream;
	if (stream) {
		stream->flow = flow;
		filler->served += hp_serves(channel);
		return;
	}
	filler->counters.flows_refused++;
	/* The number of flows is public, so only a refusal short of the limit shows a secret. */
	filler->counters.memory_resets += filler->served < filler->limits.flows;
}

void hp_filler_close(struct hp_filler *filler, uint32_t flow)
{
	if (filler->by_flow[flow])
		cut(filler, filler->by_flow[flow]);
}

void hp_filler_watch(struct hp_filler *filler, uint32_t flow, bool watched)
{
	if (filler->by_flow[flow])
		set_watched(filler, filler->by_flow[flow], watched);
}

/* Under cover no closing exchange frees a stream. A frame that ends one needs no state to resend.
 */
static bool cover_finished(const struct hp_stream *stream)
{
	return stream->ends_released & HP_RESET ||
	       ((stream->ends_sent & HP_RESET || hp_stream_over(stream)) &&
		stream->acked.whole == stream->sent);
}

/* Puts a stream that has changed where the slots and the door will find it. */
static void review(struct hp_filler *filler, struct hp_stream *stream)
{
	struct hp_channel *channel = stream->channel;

	if (stream->state != HP_ACTIVE)
		return;
	hp_credit_consider(filler, stream);
	if (stream->watched)
		set_watched(filler, stream, true);
	if (!channel->terms.cover)
		return;
	if (cover_finished(stream))
		detach(filler, stream);
	else if (hp_stream_pending(filler, stream))
		hp_cover_queue(stream);
	else
		hp_unlink(&stream->queued);
}

void hp_filler_poll(struct hp_filler *filler)
{
	struct hp_link *link;

	hp_region_poll(filler);
	for (link = filler->dirty.first; link; link = link->next)
		review(filler, hp_entry(link, struct hp_stream, dirty));
}

bool hp_filler_flush(struct hp_filler *filler)
{
	struct hp_stream *stream;
	struct hp_link *link;
	bool changed = filler->posted;

	filler->posted = false;
	for (link = filler->dirty.first; link; link = link->next)
		hp_region_prefetch_ring(filler, hp_entry(link, struct hp_stream, dirty));
	while ((stream = hp_first(&filler->dirty, struct hp_stream, dirty))) {
		review(filler, stream);
		hp_unlink(&stream->dirty);
		if (stream->state == HP_DETACHED &&
		    (!stream->shown || stream->guest_flags & PACER_RING_CLOSED))
			stream->state = HP_FREE;
		if (stream->shown || stream->state == HP_FREE)
			hp_region_publish(filler, stream);
		changed |= stream->shown;
		if (stream->state != HP_FREE)
			continue;
		stream->shown = false;
		stream->channel->streams--;
		filler->open_streams--;
		filler->bulk_streams -= stream->bulk;
		if (stream >= filler->streams + filler->limits.flows)
			hp_append(&filler->free, &stream->member);
	}
	return changed;
}
