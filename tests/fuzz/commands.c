/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The engine's commands: any of them, with any values, at any time, under running flows. */
#include "rig.h"

/* Edits of a command that would succeed go further than noise does. */
static size_t draft(struct input *input, enum sim_side side, struct pacer_command *command)
{
	const struct sim_config *config = &rig.sim->config;
	uint64_t state = take_below(input, 4); /* the simulator's keys, and two others */

	switch (command->op) {
	case PACER_OP_SHAPE:
		command->shape = config->shape;
		return sizeof(command->shape);
	case PACER_OP_CLASSES:
		command->classes.count = 3;
		memcpy(command->classes.entries, config->classes, 3 * sizeof(*config->classes));
		return offsetof(struct pacer_classes, entries[4]);
	case PACER_OP_PEER:
		command->peer = (struct pacer_peer){
			.tunnel = state % RIG_TUNNELS,
			.role = side == SIM_SERVER ? PACER_ROLE_SERVER : PACER_ROLE_CLIENT,
			.server = rig.sim->nodes[SIM_SERVER].address,
		};
		for (size_t i = 0; i < PACER_KEY_BYTES; i++)
			command->peer.key[i] = sim_random(&state);
		return sizeof(command->peer);
	default:
		return 8;
	}
}

static void send(struct input *input, enum sim_side side, uint32_t op)
{
	struct pacer_command command = { .op = op };
	size_t length = draft(input, side, &command);
	static const uint8_t erased[PACER_KEY_BYTES];

	edit_fields(input, command.body, length, false);
	REQUIRE(sim_command(rig.sim, side, &command) <= PACER_KEY_IN_USE);
	REQUIRE(op != PACER_OP_PEER || !memcmp(command.peer.key, erased, sizeof(erased)));
}

/* No sum over limits that are accepted may wrap. */
static void try_limits(struct input *input)
{
	struct pacer_limits limits = rig.sim->config.limits[SIM_SERVER];
	struct hp_budget left, cost;

	edit_fields(input, &limits, sizeof(limits), false);
	if (!hp_size(&limits, &lax_cipher))
		return;
	left = cost = hp_budget_of(&limits, &lax_cipher);
	REQUIRE(cost.memory >= hp_size(&limits, &lax_cipher) + pacer_region_size(&limits));
	REQUIRE(cost.memory < 16ull << 30);
	REQUIRE(hp_budget_take(&left, &cost) && !hp_budget_take(&left, &cost));
}

static void step(struct input *input)
{
	uint8_t choice = take_byte(input);
	enum sim_side side = choice % 2;

	rig.lied = true;
	if (choice < 128) {
		send(input, side, choice / 2 % 10);
	} else if (choice < 176) {
		send(input, side, PACER_OP_PEER);
	} else if (choice < 240) {
		for (uint32_t op = PACER_OP_BEGIN; op <= PACER_OP_COMMIT; op++) {
			if (op != PACER_OP_CLASSES || choice & 2)
				send(input, side, op);
		}
	} else {
		try_limits(input);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	rig_run(&(struct target){ .step = step }, bytes, length);
	return 0;
}
