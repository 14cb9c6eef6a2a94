/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Handshakes: a peer that has the key edits, resizes, repeats and reflects its greetings. */
#include "rig.h"
#include "session/keys.h"
#include "transport/wire.h"

static uint8_t marked[2]; /* a bit for each of a side's next greetings */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(hp_cmac) __wrap_hp_cmac;

/* A greeting's MAC shows only which key was used. Calls from within keys.c are not wrapped. */
void __wrap_hp_cmac(const struct hp_cipher *cipher, const uint8_t *key, const uint8_t *message,
		    size_t length, uint8_t *mac)
{
	memcpy(mac, key, HP_TAG_BYTES);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void sent(struct input *input, enum sim_side from, uint8_t *bytes, size_t length)
{
	if (hp_get32(bytes))
		return;
	if (marked[from] & 1) {
		rig.lied = true;
		edit_fields(input, bytes, HP_GREETING_BYTES, true);
	}
	marked[from] >>= 1;
}

static void step(struct input *input)
{
	static uint8_t bytes[PACER_CELL_MAX + 8];
	uint8_t choice = take_byte(input);
	enum sim_side from = choice & 1;
	struct packet packet;

	if (choice & 2) {
		marked[from] = take_byte(input);
		return;
	}
	packet = rig_recall(input, from, true);
	memcpy(bytes, packet.bytes, sizeof(packet.bytes));
	edit_fields(input, bytes, HP_GREETING_BYTES, true);
	if (choice & 4)
		packet.length = take_value(input, packet.length) % sizeof(bytes);
	rig.lied = true;
	sim_inject(rig.sim, choice < 224 ? !from : from, rig.sim->now, bytes, packet.length);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	memset(marked, 0, sizeof(marked));
	rig_run(&(struct target){ .step = step, .sent = sent }, bytes, length);
	return 0;
}
