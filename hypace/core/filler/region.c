/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * All that touches the tenant's memory. The tenant may write anything there at any time: each value
 * is loaded once, checked, and kept in the stream. A ring that lies costs only its own flow.
 */
#include "filler.h"

/* Read ahead of what is sent, so that slots don't wait for GPace. */
#define READ_AHEAD (2u << 20)
#define GUEST_FLAGS (PACER_RING_FIN | PACER_RING_RESET | PACER_RING_CLOSED)

static struct pacer_ring *ring_of(const struct hp_filler *filler, const struct hp_stream *stream)
{
	return &filler->region->rings[stream - filler->streams];
}

static void take_indicator(struct hp_filler *filler, struct hp_stream *stream, uint64_t indicator)
{
	if (indicator == stream->indicator)
		return;
	stream->indicator = indicator;
	if (stream->channel->terms.visits) {
		stream->channel->named = indicator;
		filler->counters.indicators++;
	} else if (stream->deciding && indicator >> 32 == stream->exchange) {
		stream->deciding = false;
		filler->counters.indicators++;
	} else {
		filler->counters.late_indicators++;
	}
}

static void read_ring(struct hp_filler *filler, struct hp_stream *stream)
{
	struct pacer_ring *ring = ring_of(filler, stream);
	uint32_t generation = pacer_load(ring->guest.generation), flags;
	uint64_t head, consumed;

	if (stream->state == HP_FREE && generation != stream->generation &&
	    stream < filler->streams + filler->limits.flows)
		hp_stream_adopt(filler, stream, generation, pacer_load(ring->guest.tunnel),
				pacer_load(ring->guest.service));
	if (!stream->shown || generation != stream->generation ||
	    stream->guest_flags & PACER_RING_CLOSED)
		return;
	flags = pacer_load(ring->guest.flags) & GUEST_FLAGS;
	head = pacer_load(ring->guest.tx_head);
	consumed = pacer_load(ring->guest.rx_consumed);
	hp_stream_touch(filler, stream);
	if (head < stream->head || head - stream->acked.whole > PACER_RING_SPAN ||
	    (stream->guest_flags & HP_ENDS && head != stream->head) ||
	    consumed < stream->consumed || consumed > stream->released) {
		hp_stream_break(filler, stream, &filler->counters.ring_faults);
		head = stream->head;
		consumed = stream->consumed;
	}
	if (flags & PACER_RING_CLOSED && !(flags & PACER_RING_FIN))
		flags |= PACER_RING_RESET;
	stream->guest_flags |= flags;
	stream->head = head;
	take_indicator(filler, stream, pacer_load(ring->guest.indicator));
	if (flags & PACER_RING_CLOSED)
		pacer_unmap(&filler->rx, ring->engine.rx_tables, stream->consumed, stream->got.high,
			    true);
	else if (consumed != stream->consumed)
		pacer_unmap(&filler->rx, ring->engine.rx_tables, stream->consumed, consumed,
			    consumed == stream->got.high);
	stream->consumed = consumed;
}

/* Reads a number of rings that the tenant's reservation fixes, however many it has kicked. */
void hp_region_poll(struct hp_filler *filler)
{
	uint32_t rings = 2 * filler->limits.flows, ring;
	uint32_t budget = 256 + 4 * filler->limits.cells_per_epoch;

	pacer_kicks_begin(&filler->kicks, rings);
	while (pacer_kicks_next(&filler->region->to_engine, &filler->kicks, rings, &ring)) {
		if (ring < rings)
			read_ring(filler, &filler->streams[ring]);
		if (!--budget) {
			filler->counters.ring_backlogs++;
			break;
		}
	}
}

void hp_region_allow(struct hp_filler *filler)
{
	pacer_store(filler->region->allowance, filler->allowance);
}

void hp_region_publish(struct hp_filler *filler, struct hp_stream *stream)
{
	struct pacer_ring_engine *ours = &ring_of(filler, stream)->engine;
	const struct hp_stream_terms *terms = &stream->channel->terms;
	bool server = stream >= filler->streams + filler->limits.flows;
	/* One byte past a part shows whether the stream ends there, or overflows. */
	uint64_t assured = hp_max(stream->sent + (server ? HP_LEAST_CREDIT : filler->allowance),
				  stream->reserved_end + 1);
	uint64_t ahead = stream->sent + hp_max(READ_AHEAD, server ? terms->reply_bytes + 1 : 0);
	uint32_t flags = stream->ends_released | (stream->broken ? PACER_RING_RESET : 0) |
			 (terms->cover ? PACER_RING_COVER : 0) |
			 (terms->visits ? PACER_RING_VISITS : 0) |
			 (stream->state == HP_FREE ? PACER_RING_CLOSED : 0);

	if (!stream->shown) {
		pacer_unmap(&filler->rx, ours->rx_tables, 0, stream->got.high, true);
		return;
	}
	pacer_store(ours->tunnel, stream->channel->index);
	pacer_store(ours->service, stream->service);
	pacer_store(ours->tx_freed, stream->acked.whole);
	pacer_store(ours->tx_assured, assured);
	pacer_store(ours->tx_limit, hp_max(assured, hp_min(ahead, stream->credit + 1)));
	pacer_store(ours->exchange_start, stream->shown_start);
	pacer_store(ours->exchange, stream->shown_exchange);
	pacer_store(ours->rx_head, stream->released);
	pacer_store(ours->flags, flags);
	pacer_store(ours->generation, stream->generation);
	pacer_kick(&filler->region->to_guest, stream - filler->streams);
}

static uint32_t in_block(uint64_t offset, uint32_t length)
{
	uint32_t piece = hp_min(length, PACER_BLOCK - offset % PACER_BLOCK);

	/* If it sees this bound, GCC copies with `rep movsq`, which is slow when unaligned. */
	__asm__("" : "+r"(piece));
	return piece;
}

bool hp_region_read(struct hp_filler *filler, const struct hp_stream *stream, uint64_t offset,
		    uint8_t *to, uint32_t length)
{
	uint32_t *tables = ring_of(filler, stream)->guest.tx_tables, piece;

	for (; length; offset += piece, to += piece, length -= piece) {
		const uint8_t *from = pacer_find(&filler->tx, tables, offset);

		if (!from)
			return false;
		piece = in_block(offset, length);
		hp_copy(to, from, piece);
	}
	return true;
}

void hp_region_foresee(const struct hp_filler *filler, const struct hp_stream *const *streams,
		       unsigned int count)
{
	uint8_t *tables[HP_FORESIGHT];
	uint32_t blocks[HP_FORESIGHT];
	unsigned int i;

	for (i = 0; i < count; i++)
		blocks[i] = pacer_load(*pacer_table_slot(
			ring_of(filler, streams[i])->guest.tx_tables, streams[i]->sent));
	for (i = 0; i < count; i++)
		tables[i] = pacer_block(&filler->tx, blocks[i]);
	for (i = 0; i < count; i++)
		blocks[i] =
			tables[i] ? pacer_load(*pacer_block_slot(tables[i], streams[i]->sent)) : 0;
	for (i = 0; i < count; i++)
		__builtin_prefetch(pacer_block(&filler->tx, blocks[i]), 0, 2);
}

void hp_region_prefetch(const struct hp_filler *filler, const struct hp_stream *stream)
{
	uint32_t *tables = ring_of(filler, stream)->guest.tx_tables, piece;
	uint32_t length = hp_min(stream->head - stream->sent, stream->channel->terms.payload);
	uint64_t offset = stream->sent;
	const uint8_t *from;

	for (; length && (from = pacer_find(&filler->tx, tables, offset));
	     offset += piece, length -= piece) {
		piece = in_block(offset, length);
		hp_prefetch(from, piece);
	}
}

void hp_region_prefetch_ring(const struct hp_filler *filler, const struct hp_stream *stream)
{
	__builtin_prefetch(&ring_of(filler, stream)->engine, 1);
}

/* New blocks are zeroed, so that a peer that leaves a hole can't be shown another flow's bytes. */
bool hp_region_write(struct hp_filler *filler, const struct hp_stream *stream, uint64_t offset,
		     const uint8_t *from, uint32_t length)
{
	uint32_t *tables = ring_of(filler, stream)->engine.rx_tables, piece;

	for (; length; offset += piece, from += piece, length -= piece) {
		uint8_t *to = pacer_map(&filler->rx, tables, offset, true);

		if (!to)
			return false;
		piece = in_block(offset, length);
		hp_copy(to, from, piece);
	}
	return true;
}
