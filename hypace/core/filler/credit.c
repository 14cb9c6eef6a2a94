/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Flow control. Credit is an absolute offset, and is stream content: it changes what slots hold,
 * never when they leave.
 *
 * A stream always has credit for two of the largest class, so a part that fits never waits for
 * more. Beyond that its window grows with what it has received, as far as free memory allows.
 */
#include "filler.h"

#define FIRST_EXTRA (240u << 10)
#define MOST_EXTRA (16u << 20)
#define ENTRY_BYTES 8

_Static_assert(2ull * PACER_PART_BYTES_MAX + MOST_EXTRA <= PACER_RING_SPAN, "a window fits a ring");

static uint64_t window_of(const struct hp_filler *filler, const struct hp_stream *stream)
{
	const struct hp_stream_terms *terms = &stream->channel->terms;
	uint64_t class = hp_serves(stream->channel) ? terms->request_bytes : terms->reply_bytes;
	uint64_t least = hp_max(HP_LEAST_CREDIT, 2 * class);
	uint64_t extra = hp_min(FIRST_EXTRA + 4 * stream->got.high, MOST_EXTRA);
	uint64_t share = pacer_pool_free(&filler->rx) / (2 * (filler->open_streams + 1));

	/* A few streams that move many bytes must not be held to an equal share with idle ones. */
	if (stream->bulk)
		share = hp_max(share,
			       pacer_pool_free(&filler->rx) / (4 * (filler->bulk_streams + 1)));
	return hp_max(least, hp_min(least + extra, share * PACER_BLOCK));
}

static bool wants_bytes(const struct hp_stream *stream)
{
	return !hp_stream_deaf(stream) && !stream->ends_got;
}

uint64_t hp_credit_offer(const struct hp_filler *filler, const struct hp_stream *stream)
{
	if (!wants_bytes(stream))
		return stream->granted;
	return hp_max(stream->granted, stream->consumed + window_of(filler, stream));
}

/* The peer has stopped, no slot is bringing it more, and there is a fair amount to give. */
bool hp_credit_needed(const struct hp_filler *filler, const struct hp_stream *stream)
{
	return stream->blocked_at >= stream->promised && stream->blocked_at == stream->got.high &&
	       wants_bytes(stream) &&
	       hp_credit_offer(filler, stream) >= stream->blocked_at + PACER_BLOCK;
}

void hp_credit_consider(struct hp_filler *filler, struct hp_stream *stream)
{
	uint64_t offer = hp_credit_offer(filler, stream);

	if (8 * (offer - stream->granted) > offer - stream->consumed)
		hp_append(&stream->channel->crediting, &stream->crediting);
}

void hp_credit_take(struct hp_filler *filler, struct hp_stream *stream, uint32_t low_bits)
{
	uint64_t credit = hp_expand(low_bits, stream->credit);

	if (credit > stream->credit && credit - stream->sent <= PACER_RING_SPAN) {
		stream->credit = credit;
		hp_stream_touch(filler, stream);
	}
}

void hp_filler_fill_credit(struct hp_filler *filler, uint32_t tunnel, uint8_t *field)
{
	struct hp_list *crediting = &filler->channels[tunnel].crediting;
	uint8_t *end = field + HP_CREDIT_BYTES;

	for (; field < end && crediting->first; field += ENTRY_BYTES) {
		struct hp_stream *stream = hp_pop(crediting, struct hp_stream, crediting);

		stream->granted = hp_credit_offer(filler, stream);
		hp_put32(field, stream->id);
		hp_put32(field + 4, stream->granted);
	}
}

void hp_filler_take_credit(struct hp_filler *filler, uint32_t tunnel, const uint8_t *field)
{
	const uint8_t *end = field + HP_CREDIT_BYTES;

	for (; field < end && hp_get64(field); field += ENTRY_BYTES) {
		struct hp_stream *stream =
			hp_stream_find(filler, &filler->channels[tunnel], hp_get32(field));

		if (stream)
			hp_credit_take(filler, stream, hp_get32(field + 4));
	}
}
