/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The ring ABI: the region that a tenant shares with HyPace. All of it is secret.
 *
 *   header | rings | tx blocks | rx blocks | mailbox, if any
 *
 * A ring holds both byte streams of one flow. Positions are offsets in the stream, and never wrap.
 * A ring owns no memory while it is idle: its writer maps blocks into it, through two levels of
 * tables, as bytes come, and takes them back when they have been used. GPace owns the tx blocks,
 * and the engine the rx blocks.
 *
 * Each side writes only its own half of a ring, then sets the ring's bit in the other side's
 * kicks. GPace never wakes the engine, which looks at public instants.
 *
 * Rings below limits.flows are opened by GPace, for local clients; the others by the engine. The
 * opener fills in its half and then raises its generation. The other side resets its half and then
 * copies the generation; until then, that half means nothing. GPace sets CLOSED when it is done
 * with the socket. The engine then sets CLOSED when it needs no more tx bytes, and the opener may
 * use the ring again. GPace's generations rise across all of its rings, in the order of their
 * connections.
 */
#ifndef PACER_RING_H
#define PACER_RING_H

#ifdef HP_SHAPER
#error "The shaper is public, and must not see rings"
#endif

#include <pacer/mailbox.h>

#define PACER_TABLE_ENTRIES (PACER_BLOCK / 4)
#define PACER_TABLE_SPAN ((uint64_t)PACER_TABLE_ENTRIES * PACER_BLOCK)
#define PACER_RING_TABLES 32
/* The most bytes from the first in use to the last: one table short of the two meeting. */
#define PACER_RING_SPAN ((PACER_RING_TABLES - 1) * PACER_TABLE_SPAN)

#define PACER_RING_FIN 1   /* the writer's stream ends at its head */
#define PACER_RING_RESET 2 /* the flow is cut, after the bytes up to the writer's head */
#define PACER_RING_CLOSED 4
#define PACER_RING_COVER 8   /* engine only: the flow has no exchanges */
#define PACER_RING_VISITS 16 /* with COVER: indicators count, and have their own numbers */

/* Written by GPace. Flags are stored after the heads that they refer to. */
struct pacer_ring_guest {
	uint32_t generation;
	uint32_t flags;
	uint32_t tunnel;      /* if GPace is the opener */
	uint32_t service;     /* if GPace is the opener: which of the server's backends */
	uint64_t tx_head;     /* bytes below are ready to send */
	uint64_t rx_consumed; /* bytes below have gone to the socket */
	uint64_t indicator;   /* exchange << 32 | class: the exchange's first indicator */
	uint64_t reserved[3];
	uint32_t tx_tables[PACER_RING_TABLES];
};

/* Written by the engine. */
struct pacer_ring_engine {
	uint32_t generation;
	uint32_t flags;
	uint16_t tunnel;
	uint16_t service;
	uint32_t exchange;	 /* how many requests, or on a client replies, were released */
	uint64_t exchange_start; /* the rx offset at which that one began */
	uint64_t rx_head;	 /* bytes below are released */
	uint64_t tx_freed;	 /* bytes below are needed no more */
	uint64_t tx_assured;	 /* bytes below have memory reserved */
	uint64_t tx_limit;	 /* bytes below may be read ahead, if memory is plentiful */
	uint64_t reserved;
	uint32_t rx_tables[PACER_RING_TABLES];
};

struct pacer_ring {
	struct pacer_ring_guest guest;
	struct pacer_ring_engine engine;
};

#define PACER_KICK_WORDS (2 * PACER_FLOWS_MAX / 64)

/* A bit a ring, then a bit a word of those. The writer sets them in that order. */
struct pacer_kicks {
	uint64_t rings[PACER_KICK_WORDS];
	uint64_t words[PACER_KICK_WORDS / 64];
};

struct pacer_region {
	/* Written by the engine: tx_assured and tx_limit of a ring that it has not yet seen. */
	uint64_t allowance;
	uint64_t reserved[7];
	struct pacer_kicks to_engine;
	struct pacer_kicks to_guest;
	struct pacer_ring rings[];
};

static inline size_t pacer_tx_offset(const struct pacer_limits *limits)
{
	size_t end = sizeof(struct pacer_region) + 2 * sizeof(struct pacer_ring) * limits->flows;

	return (end + PACER_BLOCK - 1) / PACER_BLOCK * PACER_BLOCK;
}

static inline size_t pacer_rx_offset(const struct pacer_limits *limits)
{
	return pacer_tx_offset(limits) + (size_t)limits->tx_blocks * PACER_BLOCK;
}

static inline size_t pacer_mailbox_offset(const struct pacer_limits *limits)
{
	return pacer_rx_offset(limits) + (size_t)limits->rx_blocks * PACER_BLOCK;
}

/* The region is page-aligned, and starts as zeros. */
static inline size_t pacer_region_size(const struct pacer_limits *limits)
{
	return pacer_mailbox_offset(limits) + pacer_mailbox_size(limits);
}

/* One access each, so that a value can't change between its check and its use. */
#define pacer_load(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define pacer_store(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define pacer_take(field) __atomic_exchange_n(&(field), 0, __ATOMIC_ACQ_REL)

static inline void pacer_kick(struct pacer_kicks *kicks, uint32_t ring)
{
	__atomic_fetch_or(&kicks->rings[ring / 64], 1ull << ring % 64, __ATOMIC_ACQ_REL);
	__atomic_fetch_or(&kicks->words[ring / 4096], 1ull << ring / 64 % 64, __ATOMIC_ACQ_REL);
}

/* A reader's private place in the kicks, so that it can stop at any ring and go on later. */
struct pacer_kick_reader {
	uint64_t rings, words;
	uint32_t word, group;
	uint32_t groups_left; /* set by pacer_kicks_begin(), and bounds a pass */
};

static inline void pacer_kicks_begin(struct pacer_kick_reader *reader, uint32_t rings)
{
	reader->groups_left = (rings + 4095) / 4096;
}

/* Takes the next kick of this pass. The caller checks *ring, which may be past the last ring. */
static inline bool pacer_kicks_next(struct pacer_kicks *kicks, struct pacer_kick_reader *reader,
				    uint32_t rings, uint32_t *ring)
{
	while (!reader->rings) {
		while (!reader->words) {
			if (!reader->groups_left)
				return false;
			reader->groups_left--;
			reader->group = (reader->group + 1) % ((rings + 4095) / 4096);
			if (pacer_load(kicks->words[reader->group]))
				reader->words = pacer_take(kicks->words[reader->group]);
		}
		reader->word = reader->group * 64 + __builtin_ctzll(reader->words);
		reader->words &= reader->words - 1;
		reader->rings = pacer_take(kicks->rings[reader->word]);
	}
	*ring = reader->word * 64 + __builtin_ctzll(reader->rings);
	reader->rings &= reader->rings - 1;
	return true;
}

#endif
