/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Datagrams in a stream of bytes, for the bridge and the portable client. It does no I/O.
 *
 * The end that opened the stream first sends six bytes that name its kind. Then each datagram
 * follows its length, in 16 bits, big-endian, that count themselves too. For cells this is RFC
 * 9329.
 *
 * A flow has megabytes of buffers, and a datagram that waited in them all would be of no use. So in
 * a stream of a service's datagrams, a length of 0 is a receipt for FRAMES_RECEIPT bytes, and a
 * sender that has FRAMES_WINDOW bytes without one drops what comes, as a full router would.
 */
#ifndef BRIDGE_FRAMES_H
#define BRIDGE_FRAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAMES_DATAGRAM_MAX 65533
#define FRAMES_RECEIPT (16 << 10)
#define FRAMES_WINDOW (256 << 10)
#define FRAMES_BUFFER (128 << 10)
/* With a flow each. A new one ends that which has been silent longest. */
#define FRAMES_SENDERS 64

/* Results of frames_take(), besides a length. */
#define FRAMES_NONE (-1)
#define FRAMES_BAD (-2)

enum frames_kind {
	FRAMES_CELLS,
	FRAMES_SERVICE,
};

struct frames_buffer {
	size_t start, end;
	uint8_t bytes[FRAMES_BUFFER];
};

struct frames {
	enum frames_kind kind;
	bool awaits_name;
	size_t unconfirmed, untold; /* bytes sent and taken since the last receipts */
	struct frames_buffer in, out;
};

void frames_start(struct frames *frames, enum frames_kind kind, bool opener);

/* False if there is no room, and the datagram is dropped whole. */
bool frames_put(struct frames *frames, const void *datagram, size_t length);
/* What waits to be written to the stream, and how much of it was. */
size_t frames_output(struct frames *frames, uint8_t **bytes);
void frames_written(struct frames *frames, size_t length);

/* Where to read the stream into, and how much was. There is room once all has been taken. */
size_t frames_room(struct frames *frames, uint8_t **bytes);
void frames_read(struct frames *frames, size_t length);
/* The next datagram, which stays where it is until frames_room(). */
long frames_take(struct frames *frames, uint8_t **datagram);

#endif
