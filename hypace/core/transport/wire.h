/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The inside of cells. Documentation/protocol.md draws it. */
#ifndef HP_WIRE_H
#define HP_WIRE_H

#include "../handoff.h"
#include "../session/esp.h"
#include "window.h"

#define HP_KIND HP_ESP_HEAD
#define HP_FLAGS (HP_ESP_HEAD + 1)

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

/* Under visits. A client's MORE says that it has more to send, where the server has asked. */
#define HP_OPENS 2    /* a client's: the first part of a visit */
#define HP_LAST 4     /* no round is left after this one */
#define HP_ADDED 8    /* a server's: this round is not in the class */
#define HP_UNNAMED 16 /* a server's: class 0 has run out, and no other was named */

/* Flags of a short cell: what its sender knows of the path. */
#define HP_ASK 2     /* its full cells go unacknowledged, and it asks whether short ones pass */
#define HP_ECHO 4    /* answers that */
#define HP_NARROW 8  /* they do, so the path drops its full cells for their size */
#define HP_SLOWED 16 /* the path can't carry its cover */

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
void hp_wire_write_short(uint8_t *cell, uint8_t kind, uint8_t flags,
			 const struct hp_window *packets);
void hp_wire_read_header(const uint8_t *cell, struct hp_header *header);
/* Leaves out whatever speaks of packets that we have not sent. */
void hp_wire_read_ack(const uint8_t *cell, bool is_short, uint64_t next_packet, struct hp_ack *ack);

#endif
