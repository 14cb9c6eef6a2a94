// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Records cells as plaintext, and what the model takes from the transport as given: when a tunnel
 * comes up, when a part is acknowledged, how many cells the window allows, and how far a slot
 * that was held back shifts the rest.
 */
#include "shaper/shaper.h"

#include "record.h"

/* The filler's frame, as Documentation/protocol.md draws it. */
#define FRAME_OFFSET 4
#define FRAME_LENGTH 12
#define FRAME_FLAGS 14
#define FRAME_FIN 1
#define FRAME_PRESENT 8

/* Less than the time after which a client resets the connections that wait. */
#define SLOW_HANDSHAKE (5 * HP_SECOND)

static struct hp_shaper *receiver;
static bool opened, sealed;

__typeof__(hp_open) __wrap_hp_open, __real_hp_open;
__typeof__(hp_packet_take) __wrap_hp_packet_take, __real_hp_packet_take;
__typeof__(hp_filler_part_acked) __wrap_hp_filler_part_acked, __real_hp_filler_part_acked;
__typeof__(hp_batch_build) __wrap_hp_batch_build, __real_hp_batch_build;
__typeof__(hp_reply_write) __wrap_hp_reply_write, __real_hp_reply_write;
__typeof__(hp_source_step) __wrap_hp_source_step, __real_hp_source_step;
__typeof__(hp_seal) __wrap_hp_seal, __real_hp_seal;

bool __wrap_hp_open(struct hp_env *env, struct hp_session *session, uint8_t *cell, size_t length)
{
	return opened = __real_hp_open(env, session, cell, length);
}

void __wrap_hp_packet_take(struct hp_shaper *shaper, const struct hp_path *path, uint8_t *packet,
			   size_t length)
{
	const struct hp_tunnel *tunnel = shaper->tunnels;
	bool was_up = tunnel->up;
	struct hp_header header;

	receiver = shaper;
	opened = false;
	__real_hp_packet_take(shaper, path, packet, length);
	if (shaper->env.counters.handshakes > 1)
		record_stop();
	if (tunnel->up && !was_up)
		SAY("up", hp_is_server(tunnel), shaper->env.now);
	if (!opened || !tunnel->up || length == PACER_SHORT_CELL)
		return;
	hp_wire_read_header(packet, &header);
	if (header.kind >= HP_COVER)
		SAY("arrived", header.slot);
}

void __wrap_hp_filler_part_acked(struct hp_filler *filler, uint32_t flow, uint16_t part)
{
	SAY("acked", receiver->flows[flow].source.header.flow);
	__real_hp_filler_part_acked(filler, flow, part);
}

static void record_room(struct hp_shaper *shaper, uint32_t envelopes)
{
	struct hp_tunnel *tunnel = shaper->tunnels;
	uint64_t budget = shaper->env.limits.cells_per_epoch - envelopes - !!tunnel->greeting.list -
			  (tunnel->acking.list == &shaper->acking);

	if (hp_tunnel_silent(shaper, tunnel) || (!tunnel->up && shaper->env.now > SLOW_HANDSHAKE))
		record_stop();
	SAY("batch", hp_min(hp_flight_room(shaper, tunnel), budget),
	    hp_probe_timeout(&tunnel->transport) + tunnel->terms.up_ns);
}

void __wrap_hp_batch_build(struct hp_shaper *shaper)
{
	sealed = false;
	record_room(shaper, 0);
	__real_hp_batch_build(shaper);
}

/* The model knows nothing of sessions. It is told only of the room that a greeting takes. */
bool __wrap_hp_reply_write(struct hp_shaper *shaper, struct hp_path *path, uint8_t *packet)
{
	uint64_t renewals = shaper->env.counters.renewals;
	bool written = __real_hp_reply_write(shaper, path, packet);

	if (written && !sealed)
		record_room(shaper, shaper->batch_count + 1);
	if (shaper->env.counters.renewals > renewals)
		SAY("renewed", renewals);
	return written;
}

void __wrap_hp_source_step(struct hp_shaper *shaper, struct hp_source *source, uint64_t floor)
{
	SAY("floor", floor);
	__real_hp_source_step(shaper, source, floor);
}

uint64_t __wrap_hp_seal(struct hp_env *env, struct hp_session *session, uint8_t *cell,
			size_t length)
{
	const uint8_t *frame = cell + HP_BODY;
	struct hp_header header;

	sealed = true;
	hp_wire_read_header(cell, &header);
	if (header.kind >= HP_COVER)
		SAY("cell", header.slot, header.kind - HP_COVER, header.flow, header.part,
		    header.cells, header.flags, frame[FRAME_FLAGS] & FRAME_PRESENT, hp_get32(frame),
		    hp_get32(frame + FRAME_OFFSET) + hp_get16(frame + FRAME_LENGTH),
		    frame[FRAME_FLAGS] & FRAME_FIN);
	else if (length != PACER_SHORT_CELL)
		SAY("control", header.kind);
	return __real_hp_seal(env, session, cell, length);
}
