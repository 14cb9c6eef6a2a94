/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Writes and reads the shaper's headers, which lie inside the encryption. */
#include "transport.h"

#define ACK_LENGTH (HP_ESP_HEAD + 2)
#define ACK_END (HP_ESP_HEAD + 4)
/* A full cell goes on: */
#define SLOT (HP_ESP_HEAD + 8)
#define FLOW (HP_ESP_HEAD + 12)
#define CELLS (HP_ESP_HEAD + 16)
#define PART (HP_ESP_HEAD + 20)
/* A short one, with pairs of a gap's length and a range's: */
#define RANGES (HP_ESP_HEAD + 8)

_Static_assert(RANGES + 4 * (HP_ACK_RANGES - 1) <= HP_CREDIT, "short cell");

static void write_start(uint8_t *cell, uint8_t kind, uint8_t flags, uint64_t start, uint64_t end)
{
	cell[HP_KIND] = kind;
	cell[HP_FLAGS] = flags;
	hp_put16(cell + ACK_LENGTH, end - start);
	hp_put32(cell + ACK_END, end);
}

void hp_wire_write_full(uint8_t *cell, const struct hp_header *header,
			const struct hp_window *packets)
{
	write_start(cell, header->kind, header->flags,
		    hp_max(packets->run, hp_window_floor(packets)), packets->top);
	hp_put32(cell + SLOT, header->slot);
	hp_put32(cell + FLOW, header->flow);
	hp_put32(cell + CELLS, header->cells);
	hp_put16(cell + PART, header->part);
}

void hp_wire_write_short(uint8_t *cell, uint8_t kind, uint8_t flags,
			 const struct hp_window *packets)
{
	uint64_t start = hp_window_descend(packets, hp_min(packets->run, packets->top), true);
	unsigned int i;

	hp_zero(cell, PACER_SHORT_CELL);
	write_start(cell, kind, flags, start, packets->top);
	for (i = 0; i < HP_ACK_RANGES - 1; i++) {
		uint64_t end = hp_window_descend(packets, start, false);

		hp_put16(cell + RANGES + 4 * i, start - end);
		start = hp_window_descend(packets, end, true);
		hp_put16(cell + RANGES + 4 * i + 2, end - start);
	}
}

void hp_wire_read_header(const uint8_t *cell, struct hp_header *header)
{
	header->kind = cell[HP_KIND];
	header->flags = cell[HP_FLAGS];
	header->slot = hp_get32(cell + SLOT);
	header->flow = hp_get32(cell + FLOW);
	header->cells = hp_get32(cell + CELLS);
	header->part = hp_get16(cell + PART);
}

void hp_wire_read_ack(const uint8_t *cell, bool is_short, uint64_t next_packet, struct hp_ack *ack)
{
	uint64_t end = hp_expand(hp_get32(cell + ACK_END), next_packet);
	uint32_t length = hp_get16(cell + ACK_LENGTH);

	ack->whole = is_short;
	for (ack->count = 0; length && length <= end && end <= next_packet;) {
		const uint8_t *next = cell + RANGES + 4 * ack->count;

		ack->ranges[ack->count].start = end - length;
		ack->ranges[ack->count].end = end;
		if (++ack->count == HP_ACK_RANGES || !is_short)
			break;
		end -= length + hp_get16(next);
		length = hp_get16(next + 2);
	}
}
