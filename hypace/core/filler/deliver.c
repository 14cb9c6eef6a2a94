/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Takes the frames that arrive, and releases their bytes to the tenant. */
#include "filler.h"

/*
 * Under cover an id opens all below it, so a frame for an old id that is not found belongs to a
 * stream that has ended. Past the limit we refuse a run of ids, and go on refusing until each has
 * had its reset: one run needs no memory, however long.
 */
static struct hp_stream *cover_stream(struct hp_filler *filler, struct hp_channel *channel,
				      uint32_t id)
{
	if (hp_serves(channel) && id - channel->next_id < HP_IDS_AHEAD) {
		while (channel->refused == channel->next_id && channel->next_id != id + 1 &&
		       hp_stream_accept(filler, channel, channel->next_id))
			channel->refused = ++channel->next_id;
		channel->next_id = id + 1;
	}
	return hp_stream_find(filler, channel, id);
}

static void release(struct hp_filler *filler, struct hp_stream *stream)
{
	/* Bytes that a deaf stream threw away must not be shown. */
	if (!hp_stream_deaf(stream))
		stream->released = stream->held;
	stream->ends_released = stream->ends_held;
	stream->shown_exchange = stream->exchange;
	stream->shown_start = stream->exchange_start;
	stream->shown = true;
	hp_stream_touch(filler, stream);
}

/* Returns where the frame ends. One that breaks the rules breaks its stream, and adds nothing. */
static uint64_t store(struct hp_filler *filler, struct hp_stream *stream, const uint8_t *body)
{
	struct hp_channel *channel = stream->channel;
	uint64_t high = stream->got.high; /* blocks are given back up to here, and no further */
	uint64_t offset = hp_expand(hp_get32(body + HP_FRAME_OFFSET), high);
	uint32_t length = hp_get16(body + HP_FRAME_LENGTH);

	if (body[HP_FRAME_FLAGS] & HP_ABORT) {
		stream->broken = true;
		return 0;
	}
	if (length > channel->terms.payload || offset > stream->granted ||
	    offset + length > stream->granted || (length && offset < stream->held) ||
	    (offset < high && offset + length > high)) {
		hp_stream_break(filler, stream, &filler->counters.peer_faults);
		return 0;
	}
	hp_progress_add(&stream->got, offset, length);
	if (!stream->bulk && stream->got.high >= HP_BULK_BYTES) {
		stream->bulk = true;
		filler->bulk_streams++;
	}
	if (!hp_stream_deaf(stream) &&
	    !hp_region_write(filler, stream, offset, body + HP_FRAME_BYTES, length))
		hp_stream_break(filler, stream, &filler->counters.memory_resets);
	channel->moved |= length != 0;
	channel->bytes_received += length;
	filler->counters.bytes_received += length;
	return offset + length;
}

void hp_filler_take(struct hp_filler *filler, struct hp_place place, const uint8_t *body)
{
	struct hp_channel *channel = &filler->channels[place.tunnel];
	uint8_t flags = body[HP_FRAME_FLAGS];
	bool cover = place.flow == HP_NO_FLOW;
	struct hp_stream *stream;
	uint64_t end;

	if (!(flags & HP_PRESENT))
		return;
	stream = cover ? cover_stream(filler, channel, hp_get32(body + HP_FRAME_ID))
		       : filler->by_flow[place.flow];
	if (!stream)
		return;
	if (!stream->shown)
		stream->service = body[HP_FRAME_SERVICE];
	hp_credit_take(filler, stream, hp_get32(body + HP_FRAME_CREDIT));
	end = store(filler, stream, body);
	stream->ends_got |= flags & HP_ENDS;
	if (flags & HP_BLOCKED) {
		stream->blocked_at = hp_max(stream->blocked_at, end);
		filler->counters.credit_stalls += !cover;
	}
	if (cover) {
		/* A frame that ends a stream is its highest. */
		stream->held = stream->got.whole;
		if (stream->held == stream->got.high || stream->broken)
			stream->ends_held = stream->ends_got;
		release(filler, stream);
	} else {
		unsigned int part = place.part % HP_PARTS;

		stream->got_by_part[part] = hp_max(stream->got_by_part[part], end);
		stream->ends_by_part[part] |= flags & HP_ENDS;
		hp_credit_consider(filler, stream);
	}
}

void hp_filler_part_arrived(struct hp_filler *filler, uint32_t flow, uint16_t part, bool opens)
{
	struct hp_stream *stream = filler->by_flow[flow];

	if (!stream)
		return;
	if (opens) {
		if (hp_serves(stream->channel))
			hp_count_lateness(filler, stream);
		stream->exchange++;
		stream->exchange_start = stream->held;
		stream->deciding = true;
	}
	stream->held = hp_max(stream->held, stream->got_by_part[part % HP_PARTS]);
	stream->ends_held |= stream->ends_by_part[part % HP_PARTS];
	stream->got_by_part[part % HP_PARTS] = 0;
	stream->ends_by_part[part % HP_PARTS] = 0;
}

void hp_filler_release(struct hp_filler *filler, uint32_t flow)
{
	if (filler->by_flow[flow])
		release(filler, filler->by_flow[flow]);
}
