// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "frames.h"

#include <string.h>

#define NAME 6
#define HEADER 2

static const char names[][NAME + 1] = { [FRAMES_CELLS] = "IKETCP", [FRAMES_SERVICE] = "UDP/1\n" };

static size_t held(const struct frames_buffer *buffer)
{
	return buffer->end - buffer->start;
}

static void compact(struct frames_buffer *buffer)
{
	if (buffer->start)
		memmove(buffer->bytes, buffer->bytes + buffer->start, held(buffer));
	buffer->end = held(buffer);
	buffer->start = 0;
}

static bool append(struct frames_buffer *out, size_t header, const void *bytes, size_t length)
{
	if (held(out) + HEADER + length > FRAMES_BUFFER)
		return false;
	if (!held(out) || out->end + HEADER + length > FRAMES_BUFFER)
		compact(out);
	out->bytes[out->end] = header >> 8;
	out->bytes[out->end + 1] = header;
	memcpy(out->bytes + out->end + HEADER, bytes, length);
	out->end += HEADER + length;
	return true;
}

/* It leaves the buffers untouched, so that they take memory only as they fill. */
void frames_start(struct frames *frames, enum frames_kind kind, bool opener)
{
	frames->kind = kind;
	frames->awaits_name = !opener;
	frames->unconfirmed = frames->untold = 0;
	frames->in.start = frames->in.end = frames->out.start = 0;
	frames->out.end = opener ? NAME : 0;
	memcpy(frames->out.bytes, names[kind], NAME);
}

bool frames_put(struct frames *frames, const void *datagram, size_t length)
{
	if (length > FRAMES_DATAGRAM_MAX || frames->unconfirmed >= FRAMES_WINDOW ||
	    !append(&frames->out, HEADER + length, datagram, length))
		return false;
	if (frames->kind == FRAMES_SERVICE)
		frames->unconfirmed += HEADER + length;
	return true;
}

size_t frames_output(struct frames *frames, uint8_t **bytes)
{
	while (frames->untold >= FRAMES_RECEIPT && append(&frames->out, 0, "", 0))
		frames->untold -= FRAMES_RECEIPT;
	*bytes = frames->out.bytes + frames->out.start;
	return held(&frames->out);
}

void frames_written(struct frames *frames, size_t length)
{
	frames->out.start += length;
}

size_t frames_room(struct frames *frames, uint8_t **bytes)
{
	compact(&frames->in);
	*bytes = frames->in.bytes + frames->in.end;
	return FRAMES_BUFFER - frames->in.end;
}

void frames_read(struct frames *frames, size_t length)
{
	frames->in.end += length;
}

long frames_take(struct frames *frames, uint8_t **datagram)
{
	struct frames_buffer *in = &frames->in;

	if (frames->awaits_name) {
		if (held(in) < NAME)
			return FRAMES_NONE;
		if (memcmp(in->bytes + in->start, names[frames->kind], NAME) != 0)
			return FRAMES_BAD;
		in->start += NAME;
		frames->awaits_name = false;
	}
	while (held(in) >= HEADER) {
		size_t length = in->bytes[in->start] << 8 | in->bytes[in->start + 1];

		if (!length && frames->unconfirmed >= FRAMES_RECEIPT) {
			frames->unconfirmed -= FRAMES_RECEIPT;
			in->start += HEADER;
			continue;
		}
		if (length < HEADER)
			return FRAMES_BAD;
		if (held(in) < length)
			break;
		*datagram = in->bytes + in->start + HEADER;
		in->start += length;
		if (frames->kind == FRAMES_SERVICE)
			frames->untold += length;
		return length - HEADER;
	}
	return FRAMES_NONE;
}
