/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The handshake's parser: greetings of any bytes, and genuine ones with any payload, from a peer
 * that has the keys. They come as letters, so the desk is run too.
 */
#include <stdlib.h>
#include <string.h>

#include "desk.h"

static const struct pacer_limits limits = { .cell = PACER_CELL_STOCK, .tunnels = 1, .letters = 1 };

static void require(bool holds)
{
	if (!holds)
		abort();
}

static bool not_random(void *context, uint8_t *bytes, size_t length)
{
	memset(bytes, 7, length);
	return true;
}

static struct pacer_pigeonhole *post(struct hs_desk *desk, uint32_t cell, const uint8_t *message)
{
	struct pacer_pigeonhole *hole = pacer_pigeonhole(desk->mailbox, &limits, 0);

	hole->letter.cell = cell;
	memcpy(hole->letter.message, message, PACER_MESSAGE_MAX);
	desk->mailbox->posted++;
	require(hs_desk_take(desk));
	return hole;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	static struct hs_identity ours, theirs;
	uint8_t payload[PACER_MESSAGE_MAX] = { 0 }, message[PACER_MESSAGE_MAX],
		unused[sizeof(message)];
	struct hs_party party = { .identity = &ours };
	struct hs_desk desk = { .limits = limits };
	struct pacer_pigeonhole *hole;
	struct hs_noise peer = { 0 };
	struct hs_keys keys;
	uint32_t cell, size;
	bool genuine;

	if (length < 3)
		return 0;
	if (!ours.context) {
		require(hs_identity_init(&ours, (uint8_t[HS_KEY]){ 8 }) &&
			hs_identity_init(&theirs, (uint8_t[HS_KEY]){ 16 }));
		ours.random = theirs.random = not_random;
	}
	genuine = bytes[0] & 2;
	party.policy = bytes[0] / 4 % 3;
	cell = PACER_CELL_MIN + (bytes[1] << 8 | bytes[2]) % PACER_CELL_STOCK;
	size = pacer_message_bytes(cell);
	memcpy(payload, bytes + 3, length - 3 < sizeof(payload) ? length - 3 : sizeof(payload));
	/* The payload's own copy of the size is seldom guessed. */
	payload[14] ^= cell >> 8;
	payload[15] ^= cell;
	memcpy(message, payload, sizeof(message));
	memcpy(party.server, theirs.public_key, HS_KEY);
	desk.mailbox = calloc(1, pacer_mailbox_size(&limits));

	if (bytes[0] & 1) {
		require(!genuine ||
			hs_noise_write_first(&peer, &theirs, ours.public_key, "pacer 2", payload,
					     size - HS_FIRST_OVERHEAD, message));
		hole = post(&desk, cell, message);
		if (hs_desk_read_hello(&desk, &party) == HS_OK)
			hs_desk_admit(&desk, &party, 0, 0, 0);
	} else {
		hole = post(&desk, cell, message);
		if (hs_desk_call(&desk, &party) == HS_OK && genuine)
			require(hs_noise_read_first(&peer, &theirs, "pacer 2", hole->reply.message,
						    PACER_MESSAGE_MAX - HS_FIRST_OVERHEAD,
						    unused) &&
				hs_noise_write_second(&peer, NULL, payload,
						      size - HS_SECOND_OVERHEAD, message, &keys));
		post(&desk, cell, message);
		hs_desk_read_answer(&desk, &party);
	}
	require(!hs_desk_take(&desk) && hole->replied == desk.mailbox->posted);
	if (hole->reply.flags)
		require(genuine && (party.terms.post_quantum || party.policy != HS_KEM_REQUIRED));
	else
		require(!memcmp(hole->reply.secret, (uint8_t[HS_KEY]){ 0 }, HS_KEY));
	hs_greeting_end(&party.greeting);
	hs_noise_end(&peer);
	free(desk.mailbox);
	return 0;
}
