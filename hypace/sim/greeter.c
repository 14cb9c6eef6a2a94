/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A node's tenant, as it serves the mailbox with the real handshake. A client's tunnel n gets the
 * server's tunnel n. How long a tenant takes is a secret, drawn from config.seed.
 */
#include <stdlib.h>

#include "desk.h"
#include "internal.h"

struct sim_greeter {
	struct hs_identity identity, own;
	struct hs_desk desk;
	uint64_t random, ready_at;
	struct hs_party parties[];
};

static bool draw_bytes(void *state, uint8_t *bytes, size_t length)
{
	while (length--)
		*bytes++ = sim_random(state);
	return true;
}

/* An identity has one context, so this one stands in for the library's own. */
static bool agree(void *context, const uint8_t *peer, uint8_t *shared)
{
	const struct hs_identity *own = &hp_container(context, struct sim_greeter, random)->own;

	return own->agree(own->context, peer, shared);
}

static void make_identity(struct hs_identity *identity, uint64_t seed)
{
	uint8_t private_key[HS_KEY];

	draw_bytes(&seed, private_key, sizeof(private_key));
	if (!hs_identity_init(identity, private_key))
		abort();
}

static enum pacer_result start(struct sim_node *node)
{
	const struct sim_config *config = &node->sim->config;
	const struct pacer_limits *limits = &config->limits[node->side];
	uint32_t tunnels = node->side == SIM_CLIENT ? limits->tunnels : 0;
	struct sim_greeter *greeter = node->greeter =
		sim_allocate(sizeof(*greeter) + (1 + tunnels) * sizeof(struct hs_party));
	struct pacer_command gate = { .op = PACER_OP_GATE, .gate = config->gate };
	struct hs_identity server;
	enum pacer_result result;

	make_identity(&server, 2 * config->seed + SIM_SERVER);
	hs_identity_end(&server);
	hs_envelope_key(server.public_key, gate.gate.key);
	hp_copy(node->sim->config.gate.key, gate.gate.key, PACER_KEY_BYTES); /* for tests to read */
	make_identity(&greeter->own, 2 * config->seed + node->side);
	greeter->identity = (struct hs_identity){ .agree = agree, .random = draw_bytes };
	greeter->identity.context = &greeter->random;
	hp_copy(greeter->identity.public_key, greeter->own.public_key, HS_KEY);
	greeter->random = config->seed << 16 | node->boots << 1 | node->side;
	greeter->ready_at = HP_NEVER;
	greeter->desk.mailbox = (void *)((uint8_t *)node->region + pacer_mailbox_offset(limits));
	greeter->desk.limits = *limits;
	for (uint32_t i = 0; i <= tunnels; i++) {
		greeter->parties[i] =
			(struct hs_party){ &greeter->identity, HS_KEM_OFF, .device = i };
		hp_copy(greeter->parties[i].server, server.public_key, HS_KEY);
	}
	gate.gate.flags = node->side == SIM_SERVER ? config->gate.flags | PACER_GATE_OPEN : 0;
	result = sim_command(node->sim, node->side, &gate);
	for (uint32_t i = 0; i < tunnels && !result; i++) {
		struct pacer_command dial = { .op = PACER_OP_DIAL,
					      .dial = { config->peer, config->renew_ms } };

		dial.peer.tunnel = i;
		dial.peer.role = PACER_ROLE_CLIENT;
		dial.peer.server = node->sim->nodes[SIM_SERVER].address;
		hp_copy(dial.peer.key, gate.gate.key, PACER_KEY_BYTES);
		result = sim_command(node->sim, node->side, &dial);
	}
	return result;
}

static void serve(struct sim_node *node)
{
	const struct sim_config *config = &node->sim->config;
	struct sim_greeter *greeter = node->greeter;
	struct hs_desk *desk = &greeter->desk;
	struct hs_party *parties = greeter->parties;
	uint64_t now = node->sim->now;

	if (greeter->ready_at == HP_NEVER && desk->taken != desk->mailbox->posted)
		greeter->ready_at =
			now + sim_random(&greeter->random) % (config->gate.delay_us * SIM_US);
	if (now < greeter->ready_at || now < node->busy_until)
		return;
	greeter->ready_at = HP_NEVER;
	while (hs_desk_take(desk)) {
		if (desk->letter.kind == PACER_LETTER_CALL)
			hs_desk_call(desk, &parties[desk->letter.tunnel]);
		else if (desk->letter.kind == PACER_LETTER_ANSWER)
			hs_desk_read_answer(desk, &parties[desk->letter.tunnel]);
		else if (hs_desk_read_hello(desk, parties) == HS_OK)
			hs_desk_admit(desk, parties, parties->terms.device, 0,
				      config->peer.timeout_ms);
	}
}

static void stop(struct sim_node *node)
{
	struct sim_greeter *greeter = node->greeter;
	uint32_t count = node->side == SIM_CLIENT ? greeter->desk.limits.tunnels : 1;

	while (count--)
		hs_greeting_end(&greeter->parties[count].greeting);
	hs_identity_end(&greeter->own);
	free(greeter);
}

void sim_use_identities(struct sim_config *config, uint32_t delay_us, uint32_t renew_ms)
{
	static const struct sim_greeter_ops ops = { start, serve, stop };

	config->greeter = &ops;
	config->gate.delay_us = delay_us;
	config->renew_ms = renew_ms;
	config->limits[SIM_CLIENT].letters = config->limits[SIM_SERVER].letters = 64;
}
