/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Fills slots. A slot holds one frame of one stream, and zeros after it. */
#include "filler.h"

/*
 * Under cover, light streams go before heavy ones. A stream is heavy once it has had HEAVY_LOAD
 * slots, which is about a web page. It earns one back for each REST_SLOTS that pass while it has
 * nothing to send, so streams that crowd a tunnel all turn heavy, and then share it evenly.
 */
#define HEAVY_LOAD 512
#define REST_SLOTS 16
/* One slot in so many is the heavy streams', however many light ones come. */
#define HEAVY_TURN 16

static void write_body(struct hp_filler *filler, const struct hp_channel *channel,
		       struct hp_stream *stream, struct hp_frame *frame, uint8_t *body)
{
	uint8_t *payload = body + HP_FRAME_BYTES;
	uint32_t length = frame->length;
	uint8_t flags = frame->flags;

	/*
	 * A stream is gone with bytes unacknowledged only if its peer has reset it. One whose ring
	 * has lost them must be reset before the peer can take the hole for data.
	 */
	if (length && !(stream && hp_region_read(filler, stream, frame->offset, payload, length))) {
		if (stream)
			hp_stream_break(filler, stream, &filler->counters.ring_faults);
		length = 0;
		flags = HP_PRESENT | HP_RESET | HP_ABORT;
	}
	hp_put32(body + HP_FRAME_ID, frame->id);
	hp_put32(body + HP_FRAME_OFFSET, frame->offset);
	hp_put32(body + HP_FRAME_CREDIT, stream ? stream->granted : 0);
	hp_put16(body + HP_FRAME_LENGTH, length);
	body[HP_FRAME_FLAGS] = flags;
	body[HP_FRAME_SERVICE] = frame->service;
	hp_zero(payload + length, channel->terms.payload - length);
}

static void take_bytes(struct hp_filler *filler, struct hp_stream *stream, struct hp_frame *frame)
{
	struct hp_channel *channel = stream->channel;

	frame->id = stream->id;
	frame->stream = stream - filler->streams;
	frame->offset = stream->sent;
	frame->length =
		stream->sealed ? 0 : hp_min(hp_stream_sendable(stream), channel->terms.payload);
	frame->flags = HP_PRESENT;
	frame->service = stream->service;
	stream->sent += frame->length;
	if (frame->length && stream->sent == stream->credit)
		frame->flags |= HP_BLOCKED;
	stream->promised = stream->granted = hp_credit_offer(filler, stream);
	channel->moved |= frame->length != 0;
	hp_stream_touch(filler, stream);
}

static void take_ends(struct hp_stream *stream, struct hp_frame *frame)
{
	if (hp_stream_sendable(stream))
		return;
	frame->flags |= hp_stream_ends_due(stream);
	stream->ends_sent |= frame->flags & HP_ENDS;
}

void hp_cover_queue(struct hp_stream *stream)
{
	struct hp_channel *channel = stream->channel;

	if (stream->queued.list)
		return;
	stream->load -= hp_min(stream->load, (channel->slots - stream->served_at) / REST_SLOTS);
	hp_append(stream->load < HEAVY_LOAD ? &channel->light : &channel->heavy, &stream->queued);
}

static struct hp_stream *next_in_turn(const struct hp_channel *channel)
{
	bool heavy =
		!channel->light.first || (channel->heavy.first && !(channel->slots % HEAVY_TURN));

	return hp_first(heavy ? &channel->heavy : &channel->light, struct hp_stream, queued);
}

/* Refusals and new connections go first, so that ids leave in order; then streams take turns. */
static struct hp_stream *fill_cover(struct hp_filler *filler, struct hp_channel *channel,
				    struct hp_frame *frame)
{
	struct hp_stream *stream;

	if (hp_serves(channel) && channel->refused != channel->next_id) {
		frame->id = channel->refused++;
		frame->flags = HP_PRESENT | HP_RESET;
		filler->counters.flows_refused++;
		return NULL;
	}
	if (channel->waiting.first)
		stream = hp_stream_begin(filler, channel, channel->next_id++);
	else
		stream = next_in_turn(channel);
	channel->slots++;
	if (!stream)
		return NULL;
	hp_unlink(&stream->queued);
	stream->load = hp_min(stream->load + 1, 2 * HEAVY_LOAD);
	stream->served_at = channel->slots;
	take_bytes(filler, stream, frame);
	take_ends(stream, frame);
	if (hp_stream_pending(filler, stream))
		hp_cover_queue(stream);
	return stream;
}

/* Counts what a server has waiting that its last reply should have carried. */
void hp_count_lateness(struct hp_filler *filler, const struct hp_stream *stream)
{
	if (stream->overflowed || stream->broken)
		return;
	if (hp_stream_sendable(stream))
		filler->counters.late_writes++;
	else if (hp_stream_ends_due(stream))
		filler->counters.late_closes++;
}

/* The class of the part's exchange was named after the part had been sized. */
static bool misclassed(const struct hp_stream *stream)
{
	return stream->sized_for && stream->indicator >> 32 == stream->sized_for >> 32 &&
	       stream->indicator != stream->sized_for && (uint32_t)stream->indicator;
}

/*
 * If what is left of a part took a reply that has missed its start, or its class, a small reply
 * would fit and a large one would not. So the part is sealed, and the whole class follows it.
 */
static void fill_part(struct hp_filler *filler, struct hp_stream *stream, struct hp_place place,
		      struct hp_frame *frame)
{
	const struct hp_stream_terms *terms = &stream->channel->terms;
	bool sized = stream->sized_for && place.flags & (HP_SLOT_CLASS | HP_SLOT_LATE);

	if (place.flags & HP_SLOT_FIRST) {
		stream->padded = stream->sealed = false;
		if (place.flags & HP_SLOT_LATE)
			hp_count_lateness(filler, stream);
		stream->broken |=
			place.flags & HP_SLOT_LATE && terms->reset && hp_stream_sendable(stream);
	}
	stream->sealed |= misclassed(stream);
	take_bytes(filler, stream, frame);
	filler->counters.slow_writes += stream->padded && frame->length;
	filler->counters.credit_stalls += !!(frame->flags & HP_BLOCKED);
	stream->padded = frame->length < terms->payload;
	stream->sealed |= sized && stream->padded;
	if (place.flags & HP_SLOT_LAST) {
		stream->overflowed =
			stream->head > stream->sent && !hp_stream_cut(stream) && !stream->sealed;
		filler->counters.overflows +=
			stream->overflowed && (sized || place.flags & HP_SLOT_CLASS);
		stream->broken |= stream->overflowed && terms->reset;
		stream->sent_by_part[place.part % HP_PARTS] = stream->sent;
		stream->reserved_end = 0;
	}
	take_ends(stream, frame);
}

void hp_filler_fill(struct hp_filler *filler, struct hp_place place, uint32_t slot, uint8_t *body)
{
	struct hp_channel *channel = &filler->channels[place.tunnel];
	struct hp_frame *frame = &filler->frames[slot];
	struct hp_stream *stream;
	uint32_t padding;

	*frame = (struct hp_frame){ 0 };
	if (place.flow == HP_NO_FLOW) {
		stream = fill_cover(filler, channel, frame);
	} else {
		stream = filler->by_flow[place.flow];
		if (stream)
			fill_part(filler, stream, place, frame);
		else
			frame->flags = HP_PRESENT | HP_RESET;
	}
	write_body(filler, channel, stream, frame, body);
	if (place.flow == HP_NO_FLOW)
		stream = next_in_turn(channel);
	/* A tunnel that has had two slots running is likely to have a third. */
	if (stream && filler->last_filled == channel)
		hp_region_prefetch(filler, stream);
	filler->last_filled = channel;
	padding = channel->terms.payload - frame->length;
	channel->bytes_sent += frame->length;
	channel->padding_sent += padding;
	filler->counters.bytes_sent += frame->length;
	filler->counters.padding_sent += padding;
}

static const struct hp_stream *next_at(const struct hp_filler *filler, struct hp_place place)
{
	if (place.flow != HP_NO_FLOW)
		return filler->by_flow[place.flow];
	return next_in_turn(&filler->channels[place.tunnel]);
}

void hp_filler_foresee(struct hp_filler *filler, const struct hp_place *places, unsigned int count)
{
	const struct hp_stream *streams[HP_FORESIGHT];
	unsigned int found = 0, i;

	for (i = 0; i < count; i++) {
		streams[found] = next_at(filler, places[i]);
		found += streams[found] != NULL;
	}
	for (i = 0; i < found; i++)
		hp_prefetch(streams[i], sizeof(*streams[i]));
	hp_region_foresee(filler, streams, found);
}

void hp_filler_expect(struct hp_filler *filler, struct hp_place place)
{
	const struct hp_stream *stream = next_at(filler, place);

	if (stream)
		hp_region_prefetch(filler, stream);
}

static struct hp_stream *stream_of(const struct hp_filler *filler, uint32_t tunnel,
				   const struct hp_frame *frame)
{
	struct hp_stream *stream = &filler->streams[frame->stream];

	return stream->state == HP_ACTIVE && stream->node.key == hp_flow_key(tunnel, frame->id)
		       ? stream
		       : NULL;
}

void hp_filler_refill(struct hp_filler *filler, uint32_t tunnel, uint32_t slot, uint8_t *body)
{
	struct hp_frame *frame = &filler->frames[slot];

	write_body(filler, &filler->channels[tunnel], stream_of(filler, tunnel, frame), frame,
		   body);
}

void hp_filler_reserve(struct hp_filler *filler, uint32_t flow, uint32_t cells, uint64_t indicator)
{
	struct hp_stream *stream = filler->by_flow[flow];

	if (!stream)
		return;
	stream->sized_for = indicator;
	stream->reserved_end = stream->sent + (uint64_t)cells * stream->channel->terms.payload;
	hp_stream_touch(filler, stream);
}

void hp_filler_part_acked(struct hp_filler *filler, uint32_t flow, uint16_t part)
{
	struct hp_stream *stream = filler->by_flow[flow];

	if (!stream)
		return;
	stream->acked.whole = hp_max(stream->acked.whole, stream->sent_by_part[part % HP_PARTS]);
	hp_stream_touch(filler, stream);
}

void hp_filler_cover_acked(struct hp_filler *filler, uint32_t tunnel, uint32_t slot)
{
	const struct hp_frame *frame = &filler->frames[slot];
	struct hp_stream *stream = frame->length ? stream_of(filler, tunnel, frame) : NULL;

	if (!stream)
		return;
	hp_progress_add(&stream->acked, frame->offset, frame->length);
	hp_stream_touch(filler, stream);
}
