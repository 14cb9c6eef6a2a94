/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The layout of packets. Documentation/protocol.md draws them. */
#ifndef HP_WIRE_H
#define HP_WIRE_H

#include "../handoff.h"
#include "../hypace.h"
#include "window.h"

#define HP_WIRE_VERSION 1

/* ESP: SPI, sequence and IV; then plaintext, its two-byte trailer, and the tag. */
#define HP_ESP_IV 8
#define HP_ESP_HEAD 16
#define HP_ESP_TAIL (2 + HP_TAG_BYTES)
#define HP_ESP_NO_NEXT_HEADER 59

/* An SPI is chosen by its receiver. */
#define HP_SPI_SERVER 0x80000000u
#define HP_SPI_SET 0x40000000u /* keeps it clear of reserved values */
#define HP_SPI_SESSION_SHIFT 22
#define HP_SPI_GENERATION_SHIFT 16
#define HP_SPI_GENERATION 0x003f0000u
#define HP_SPI_TUNNEL 0x0000ffffu

#define HP_GREETING_BYTES 72 /* of a hello or its answer, before the MAC */
#define HP_REKEY_MIN 8
#define HP_REKEY_MAX 30

/* Offsets in a cell of the filler's two fields. */
#define HP_BODY (HP_ESP_HEAD + 22)
#define HP_CREDIT (PACER_SHORT_CELL - HP_ESP_TAIL - HP_CREDIT_BYTES)

_Static_assert(HP_BODY + HP_FRAME_BYTES + HP_ESP_TAIL == PACER_CELL_OVERHEAD, "full cell");

enum hp_kind {
	/* Short cells. */
	HP_ACK = 1,
	HP_GOODBYE = 2,
	/* Slots of the tunnel. */
	HP_PING = 3,
	HP_TERMS = 4,
	HP_COVER = 5,
	/* Slots of a flow's parts. */
	HP_REQUEST = 6,
	HP_REPLY = 7,
	HP_CONTINUATION = 8,
	HP_LATE = 9,
	HP_CLOSE = 10,
	/* A slot of the tunnel again: the server has no room even to reset a flow. */
	HP_REFUSE = 11,
};

#define HP_MORE 1 /* in a client's last slot: a continuation follows, so don't anchor yet */

/* The shaper's header of a full cell. A retransmission has the same one. */
struct hp_header {
	uint32_t slot;	/* per tunnel */
	uint32_t flow;	/* or the step of a burst, or the version of terms */
	uint32_t cells; /* in the part */
	uint16_t part;	/* per flow and direction */
	uint8_t kind;
	uint8_t flags;
};

#define HP_ACK_RANGES 14

/* Packets that arrived, highest first. */
struct hp_ack {
	struct {
		uint64_t start, end;
	} ranges[HP_ACK_RANGES];
	unsigned int count;
	bool whole; /* from a short cell: what it leaves out is missing */
};

void hp_wire_write_full(uint8_t *cell, const struct hp_header *header,
			const struct hp_window *packets);
void hp_wire_write_short(uint8_t *cell, uint8_t kind, const struct hp_window *packets);
void hp_wire_read_header(const uint8_t *cell, struct hp_header *header);
/* Leaves out whatever speaks of packets that we have not sent. */
void hp_wire_read_ack(const uint8_t *cell, bool is_short, uint64_t next_packet, struct hp_ack *ack);

#endif
