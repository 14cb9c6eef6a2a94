/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The one door from secret to public. door.h says when each value is read. */
#include "filler.h"

#define MOST_TALKERS 64

uint32_t hp_door_class(struct hp_filler *filler, uint32_t flow)
{
	struct hp_stream *stream = filler->by_flow[flow];

	if (!stream)
		return 0;
	stream->deciding = false;
	return stream->indicator >> 32 == stream->exchange ? stream->indicator : 0;
}

bool hp_door_new(struct hp_filler *filler, uint32_t tunnel)
{
	return filler->channels[tunnel].waiting.first;
}

bool hp_door_pending(struct hp_filler *filler, uint32_t flow)
{
	return filler->by_flow[flow] && hp_stream_pending(filler, filler->by_flow[flow]);
}

bool hp_door_late(struct hp_filler *filler, uint32_t flow)
{
	const struct hp_stream *stream = filler->by_flow[flow];

	return stream && stream->sealed && hp_stream_sendable(stream);
}

bool hp_door_done(struct hp_filler *filler, uint32_t flow)
{
	return hp_stream_over(filler->by_flow[flow]);
}

/* In the order of the shaper's own indices: the order in which applications wrote is secret. */
uint32_t hp_door_next(struct hp_filler *filler, uint32_t tunnel, uint32_t flow)
{
	const struct hp_channel *channel = &filler->channels[tunnel];

	while (flow < hp_flow_count(&filler->limits)) {
		uint64_t bits = filler->stirred[flow / 64] >> flow % 64;
		const struct hp_stream *stream;

		if (!bits) {
			flow = (flow | 63) + 1;
			continue;
		}
		flow += __builtin_ctzll(bits);
		stream = filler->by_flow[flow];
		if (stream->channel == channel) {
			if (hp_stream_pending(filler, stream) ||
			    (!hp_serves(channel) && hp_stream_over(stream)))
				return flow;
			filler->stirred[flow / 64] &= ~(1ull << flow % 64);
		}
		flow++;
	}
	return HP_NO_FLOW;
}

bool hp_door_burst(struct hp_filler *filler, uint32_t tunnel)
{
	const struct hp_channel *channel = &filler->channels[tunnel];

	if (channel->light.first || channel->heavy.first)
		return true;
	if (hp_serves(channel))
		return channel->refused != channel->next_id;
	return channel->waiting.first || channel->moved;
}

uint32_t hp_door_named(struct hp_filler *filler, uint32_t tunnel)
{
	uint32_t id = filler->channels[tunnel].named;

	filler->channels[tunnel].named = 0;
	return id;
}

/* A client's request must begin a visit. Anything else may wait for one cell, if it fits that. */
static bool wants_a_part(const struct hp_filler *filler, const struct hp_stream *stream)
{
	bool may_ask = !hp_serves(stream->channel) && !(stream->guest_flags & HP_ENDS);

	return hp_stream_sendable(stream) >
		       (may_ask ? HP_SMALL_TALK : stream->channel->terms.payload) ||
	       hp_credit_needed(filler, stream);
}

/* Talk on more flows than can be looked at is not small. */
bool hp_door_wanted(struct hp_filler *filler, uint32_t tunnel)
{
	const struct hp_channel *channel = &filler->channels[tunnel];
	const struct hp_list *queues[] = { &channel->light, &channel->heavy };
	unsigned int i, left = MOST_TALKERS;
	struct hp_link *link;

	for (link = channel->waiting.first; link; link = link->next) {
		if (!left-- || wants_a_part(filler, hp_entry(link, struct hp_stream, member)))
			return true;
	}
	for (i = 0; i < 2; i++) {
		for (link = queues[i]->first; link; link = link->next) {
			if (!left-- ||
			    wants_a_part(filler, hp_entry(link, struct hp_stream, queued)))
				return true;
		}
	}
	return false;
}
