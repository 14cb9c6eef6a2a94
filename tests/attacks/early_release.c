// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A planted fault, linked into a test build of hypaced: a client's application gets its bytes as
 * they arrive, as in the paper, and not when the whole part has.
 */
#include "filler/filler.h"

void __real_hp_filler_take(struct hp_filler *filler, struct hp_place place, const uint8_t *body);
void __wrap_hp_filler_take(struct hp_filler *filler, struct hp_place place, const uint8_t *body);

void __wrap_hp_filler_take(struct hp_filler *filler, struct hp_place place, const uint8_t *body)
{
	struct hp_stream *stream;

	__real_hp_filler_take(filler, place, body);
	stream = place.flow == HP_NO_FLOW ? NULL : filler->by_flow[place.flow];
	if (stream && !hp_serves(stream->channel)) {
		stream->held = stream->got.whole;
		hp_filler_release(filler, place.flow);
	}
}
