/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The filler: fills the slots that it is handed with stream bytes, credit, FIN, reset or padding,
 * and delivers those that arrive. All of its state is secret. It calls nothing in the shaper.
 *
 * A stream is the filler's side of a flow, and has the ring of the same index. It may outlive the
 * flow, while the tenant reads what is left.
 */
#ifndef HP_FILLER_H
#define HP_FILLER_H

#include <pacer/blocks.h>

#include "../door.h"
#include "../list.h"
#include "../planes.h"
#include "progress.h"

/* A frame: stream id, offset, credit (the low 32 bits of each), length, flags, service. */
#define HP_FRAME_ID 0
#define HP_FRAME_OFFSET 4
#define HP_FRAME_CREDIT 8
#define HP_FRAME_LENGTH 12
#define HP_FRAME_FLAGS 14
#define HP_FRAME_SERVICE 15

#define HP_FIN PACER_RING_FIN
#define HP_RESET PACER_RING_RESET
#define HP_ENDS (HP_FIN | HP_RESET)
#define HP_BLOCKED 4 /* the frame used the last of its credit */
#define HP_PRESENT 8 /* else the slot is all padding */
#define HP_ABORT 16  /* with HP_RESET: bytes are lost for good, so release no more */

/* What a stream may send before it has heard from its peer, at the least. */
#define HP_LEAST_CREDIT 16384
#define HP_BULK_BYTES 65536
/* Holds an HTTP/2 ping or goodbye in TLS, and no request. */
#define HP_SMALL_TALK 48
/* Ids leave in order, so a genuine one is no further ahead than the slots in flight. */
#define HP_IDS_AHEAD 8192

enum hp_stream_state {
	HP_FREE,
	HP_WAITING,  /* a client's connection that has no id yet */
	HP_ACTIVE,   /* found by its id */
	HP_DETACHED, /* the tunnel is done with it, and the tenant is not */
};

struct hp_stream {
	struct hp_node node;
	struct hp_link member;	  /* of its channel's waiting or active streams, or free */
	struct hp_link queued;	  /* under cover: has something to send */
	struct hp_link crediting; /* has credit for a short cell */
	struct hp_link dirty;	  /* its ring is to be updated */
	struct hp_channel *channel;
	uint32_t id, flow, generation;
	uint8_t state, service;
	bool shown;  /* the tenant knows of it */
	bool broken; /* cut here, by a fault or for want of a tunnel */
	bool watched;
	bool bulk; /* it has received HP_BULK_BYTES */

	/* The tenant's half of the ring, as last read and checked. */
	uint8_t guest_flags;
	uint64_t head, consumed, indicator;

	/* Sending. */
	uint64_t sent, credit, reserved_end, sent_by_part[HP_PARTS];
	struct hp_progress acked;
	uint8_t ends_sent;
	uint64_t sized_for; /* the indicator that the running part assumes, or 0 */
	bool padded, overflowed;
	bool sealed; /* that part takes no more bytes */
	/* Under cover: the slots that it has had of late, and its channel's count at the last. */
	uint32_t load, served_at;

	/* Receiving. Bytes and ends arrive, are held when their part is whole, and are released. */
	struct hp_progress got;
	uint64_t got_by_part[HP_PARTS], held, released;
	uint8_t ends_by_part[HP_PARTS], ends_got, ends_held, ends_released;
	uint64_t granted;    /* the most credit that the peer may have */
	uint64_t promised;   /* the most that it is sure to get: short cells may be lost */
	uint64_t blocked_at; /* where it last said that it had none left */

	/* The latest exchange to arrive, and the latest to be released. */
	uint64_t exchange_start, shown_start;
	uint32_t exchange, shown_exchange;
	bool deciding;
};

/* The filler's side of a tunnel. */
struct hp_channel {
	struct hp_list waiting, active, light, heavy, crediting;
	struct hp_stream_terms terms;
	uint32_t index, role, streams;
	uint32_t first_credit; /* a client's, before any reply */
	/* Under cover. Ids are used in order, and those from `refused` up are still to be reset. */
	uint32_t next_id, refused;
	uint32_t slots;
	uint32_t named; /* under visits: a class that the door has yet to pass */
	bool moved;	/* bytes, either way */
	uint64_t bytes_sent, bytes_received, padding_sent;
};

/* What a slot was filled with, so that it can be filled the same again. */
struct hp_frame {
	uint64_t offset;
	uint32_t id;
	uint32_t stream; /* its index, which another may have by now */
	uint16_t length;
	uint8_t flags, service;
};

struct hp_filler {
	struct pacer_limits limits;
	struct pacer_secret_counters counters;
	struct pacer_region *region;
	struct pacer_pool tx, rx;
	struct pacer_kick_reader kicks;
	struct hp_stream *streams;
	struct hp_channel *channels;
	struct hp_frame *frames;
	struct hp_stream **by_flow; /* NULL for a flow that was refused */
	uint64_t *stirred;	    /* a bit for each watched flow that may be pending or done */
	struct hp_table ids;
	struct hp_list free, dirty;
	const struct hp_channel *last_filled;
	uint32_t open_streams, bulk_streams;
	uint32_t served; /* a server's streams that have a flow under exchanges */
	uint64_t allowance;
	bool posted; /* a letter, since the tenant was last woken */
};

static inline bool hp_serves(const struct hp_channel *channel)
{
	return channel->role == PACER_ROLE_SERVER;
}

static inline struct hp_stream *hp_stream_find(const struct hp_filler *filler,
					       const struct hp_channel *channel, uint32_t id)
{
	return hp_table_find(&filler->ids, hp_flow_key(channel->index, id));
}

static inline void hp_stream_touch(struct hp_filler *filler, struct hp_stream *stream)
{
	hp_append(&filler->dirty, &stream->dirty);
}

/* Nobody will read what arrives. */
static inline bool hp_stream_deaf(const struct hp_stream *stream)
{
	return stream->broken || stream->guest_flags & (PACER_RING_RESET | PACER_RING_CLOSED);
}

/* region.c: all that touches the tenant's memory. */
void hp_region_poll(struct hp_filler *filler);
void hp_region_publish(struct hp_filler *filler, struct hp_stream *stream);
void hp_region_allow(struct hp_filler *filler);
/* These start to fetch the way to the bytes of the streams' next slots, and those bytes. */
void hp_region_foresee(const struct hp_filler *filler, const struct hp_stream *const *streams,
		       unsigned int count);
void hp_region_prefetch(const struct hp_filler *filler, const struct hp_stream *stream);
/* Before hp_region_publish(). */
void hp_region_prefetch_ring(const struct hp_filler *filler, const struct hp_stream *stream);
/* Both return false if a block is missing. */
bool hp_region_read(struct hp_filler *filler, const struct hp_stream *stream, uint64_t offset,
		    uint8_t *to, uint32_t length);
bool hp_region_write(struct hp_filler *filler, const struct hp_stream *stream, uint64_t offset,
		     const uint8_t *from, uint32_t length);

/* stream.c */
void hp_stream_adopt(struct hp_filler *filler, struct hp_stream *stream, uint32_t generation,
		     uint32_t tunnel, uint8_t service);
/* A server's new stream, or NULL past the limit. */
struct hp_stream *hp_stream_accept(struct hp_filler *filler, struct hp_channel *channel,
				   uint32_t id);
/* Gives an id to the connection that has waited longest. */
struct hp_stream *hp_stream_begin(struct hp_filler *filler, struct hp_channel *channel,
				  uint32_t id);
/* Counts the cause, unless the stream is broken already. */
void hp_stream_break(struct hp_filler *filler, struct hp_stream *stream, uint64_t *cause);
/* It will send no more bytes. */
bool hp_stream_cut(const struct hp_stream *stream);
uint64_t hp_stream_sendable(const struct hp_stream *stream);
/* The FIN or reset that the next frame would carry, once there are no more bytes for it. */
uint8_t hp_stream_ends_due(const struct hp_stream *stream);
bool hp_stream_over(const struct hp_stream *stream);
bool hp_stream_pending(const struct hp_filler *filler, const struct hp_stream *stream);

/* credit.c */
uint64_t hp_credit_offer(const struct hp_filler *filler, const struct hp_stream *stream);
bool hp_credit_needed(const struct hp_filler *filler, const struct hp_stream *stream);
void hp_credit_consider(struct hp_filler *filler, struct hp_stream *stream);
void hp_credit_take(struct hp_filler *filler, struct hp_stream *stream, uint32_t low_bits);

/* fill.c */
/* Under cover: the stream has something to send. If it is queued already, it keeps its place. */
void hp_cover_queue(struct hp_stream *stream);
void hp_count_lateness(struct hp_filler *filler, const struct hp_stream *stream);

#endif
