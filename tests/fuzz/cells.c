/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Packets after authentication: a peer that has the key edits its cells, and makes up others. */
#include "rig.h"
#include "transport/wire.h"

#define HEADERS (HP_BODY + HP_FRAME_BYTES + 2) /* the shaper's, and the filler's */
#define SLOT (HP_ESP_HEAD + 8)

static uint8_t marked[2]; /* a bit for each of a side's next cells */
/* An edit to make in every cell of a side, since the next honest one may mend the harm. */
static struct input habits[2];

static void lie(struct input *input, uint8_t *cell, size_t length)
{
	bool far = take_below(input, 4) == 3; /* as far as ranges, credit and terms go */

	rig.lied = true;
	edit_fields(input, cell, far ? PACER_SHORT_CELL - HP_TAG_BYTES : HEADERS, true);
}

static void sent(struct input *input, enum sim_side from, uint8_t *bytes, size_t length)
{
	if (!hp_get32(bytes))
		return;
	if (habits[from].left && length != PACER_SHORT_CELL) {
		struct input habit = habits[from];

		rig.lied = true;
		edit_field(&habit, bytes + HP_BODY, HP_FRAME_BYTES, true);
	}
	if (marked[from] & 1)
		lie(input, bytes, length);
	marked[from] >>= 1;
}

/* A copy with new numbers is taken as a new cell. */
static void forge(struct input *input, enum sim_side from)
{
	struct packet packet = rig_recall(input, from, false);
	uint32_t ahead = take_byte(input), copies = 1 << take_below(input, 7);
	uint8_t *cell = packet.bytes;
	size_t counted = take_below(input, HEADERS / 2) * 2;

	if (!packet.length)
		return;
	lie(input, cell, packet.length);
	for (; copies--; ahead = 1) {
		hp_put64(cell + HP_ESP_IV, hp_get64(cell + HP_ESP_IV) + ahead);
		hp_put32(cell + SLOT, hp_get32(cell + SLOT) + ahead);
		sim_inject(rig.sim, !from, rig.sim->now, cell, packet.length);
		if (counted > SLOT)
			hp_put16(cell + counted, hp_get16(cell + counted) + 1);
	}
}

static void step(struct input *input)
{
	uint8_t choice = take_byte(input);

	if (choice >= 224)
		habits[choice & 1] = choice & 2 ? *input : (struct input){ 0 };
	else if (choice & 2)
		marked[choice & 1] = take_byte(input);
	else
		forge(input, choice & 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	memset(marked, 0, sizeof(marked));
	memset(habits, 0, sizeof(habits));
	rig_run(&(struct target){ .step = step, .sent = sent }, bytes, length);
	return 0;
}
