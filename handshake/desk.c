// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "desk.h"

#include "primitives.h"

_Static_assert(PACER_MESSAGE_MAX == HS_GREETING_MAX && PACER_KEY_BYTES == HS_KEY &&
		       PACER_CELL_MIN - PACER_ENVELOPE_BYTES >= HS_GREETING_MIN,
	       "every cell holds a greeting");

#define load(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)

static struct pacer_pigeonhole *pigeonhole(const struct hs_desk *desk)
{
	return pacer_pigeonhole(desk->mailbox, &desk->limits, desk->taken - 1);
}

static bool is_late(const struct hs_desk *desk)
{
	return load(desk->mailbox->collected) >= desk->taken;
}

/* With more letters than time, the oldest is always about to be late, and none would be in time. */
static void catch_up(struct hs_desk *desk)
{
	uint64_t collected = load(desk->mailbox->collected);

	desk->taken = collected + (load(desk->mailbox->posted) - collected) / 4;
}

static enum hs_result reply(struct hs_desk *desk, enum hs_result result, bool continues)
{
	struct pacer_pigeonhole *hole = pigeonhole(desk);
	bool late;

	hole->reply.flags = result ? 0 : PACER_REPLY_ACCEPTED | continues * PACER_REPLY_CONTINUES;
	__atomic_store_n(&hole->replied, desk->taken, __ATOMIC_SEQ_CST);
	late = is_late(desk);
	if (result || late)
		hs_wipe(hole->reply.secret, HS_KEY);
	if (late)
		catch_up(desk);
	desk->open = false;
	return result;
}

bool hs_desk_take(struct hs_desk *desk)
{
	if (desk->open)
		reply(desk, HS_FAILED, false);
	while (!desk->open && desk->taken < load(desk->mailbox->posted)) {
		uint64_t collected = load(desk->mailbox->collected);

		desk->taken = (collected > desk->taken ? collected : desk->taken) + 1;
		desk->letter = pigeonhole(desk)->letter;
		/* All that were posted may have been collected. */
		if (desk->taken > load(desk->mailbox->posted))
			desk->taken--;
		else
			desk->open = !is_late(desk);
	}
	return desk->open;
}

static struct hs_terms our_terms(const struct hs_desk *desk)
{
	return (struct hs_terms){
		.spi = desk->letter.spi,
		.room = desk->letter.room,
		.cell = desk->limits.cell,
		.name = desk->letter.name,
	};
}

enum hs_result hs_desk_call(struct hs_desk *desk, struct hs_party *client)
{
	struct hs_terms terms = our_terms(desk);

	terms.device = client->device;
	terms.serial = ++client->serial;
	return reply(desk,
		     hs_hello_write(&client->greeting, client->identity, client->server,
				    client->policy, &terms, pigeonhole(desk)->reply.message,
				    pacer_message_bytes(desk->limits.cell)),
		     false);
}

enum hs_result hs_desk_read_answer(struct hs_desk *desk, struct hs_party *client)
{
	struct pacer_reply *out = &pigeonhole(desk)->reply;
	struct hs_terms terms;
	enum hs_result result =
		hs_answer_read(&client->greeting, client->preshared, desk->letter.message,
			       pacer_message_bytes(desk->letter.cell), &terms, out->secret);

	/* Whoever knows the server's public key can put a message in an envelope of another size.
	 */
	if (result || terms.cell != desk->letter.cell)
		return reply(desk, result ? result : HS_FORGED, false);
	client->terms = terms;
	out->spi = terms.spi;
	out->room = terms.room;
	out->name = terms.name;
	return reply(desk, HS_OK, terms.continues);
}

enum hs_result hs_desk_read_hello(struct hs_desk *desk, struct hs_party *server)
{
	enum hs_result result = hs_hello_read(
		&server->greeting, server->identity, server->policy, desk->letter.message,
		pacer_message_bytes(desk->letter.cell), &server->terms);

	if (result || server->terms.cell == desk->letter.cell)
		return result;
	hs_greeting_end(&server->greeting);
	return HS_FORGED;
}

enum hs_result hs_desk_admit(struct hs_desk *desk, struct hs_party *server, uint32_t tunnel,
			     uint32_t shape, uint32_t timeout_ms)
{
	struct pacer_reply *out = &pigeonhole(desk)->reply;
	struct hs_terms hello = server->terms, *answer = &server->terms;
	enum hs_result result;

	if (tunnel >= desk->limits.tunnels)
		return reply(desk, HS_FAILED, false);
	*answer = our_terms(desk);
	answer->continues =
		hello.name > PACER_NAME_OFFERED && hello.name == load(desk->mailbox->names[tunnel]);
	if (answer->continues)
		answer->name = hello.name;
	out->tunnel = tunnel;
	out->shape = shape;
	out->timeout_ms = timeout_ms;
	out->spi = hello.spi;
	out->room = hello.room;
	out->name = answer->name;
	result = hs_answer_write(&server->greeting, server->preshared, answer, out->message,
				 pacer_message_bytes(desk->limits.cell), out->secret);
	return reply(desk, result, answer->continues);
}
