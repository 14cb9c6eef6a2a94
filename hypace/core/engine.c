/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Joins the two planes behind hypace.h. */
#include "planes.h"
#include "shaper/api.h"

struct hp_engine {
	struct hp_shaper *shaper;
	struct hp_filler *filler;
};

static bool within(uint32_t value, uint32_t least, uint32_t most)
{
	return value >= least && value <= most;
}

static bool limits_valid(const struct pacer_limits *limits)
{
	return limits->version == PACER_ABI_VERSION && !(limits->cell % 4) &&
	       limits->letters <= PACER_LETTERS_MAX && !(limits->letters & (limits->letters - 1)) &&
	       within(limits->cell, PACER_CELL_MIN, PACER_CELL_MAX) &&
	       within(limits->cells_per_epoch, 2, PACER_CELLS_PER_EPOCH_MAX) &&
	       within(limits->tunnels, 1, PACER_TUNNELS_MAX) &&
	       within(limits->flows, 1, PACER_FLOWS_MAX) && limits->classes <= PACER_CLASSES_MAX &&
	       within(limits->tx_blocks, PACER_BLOCKS_MIN, PACER_BLOCKS_MAX) &&
	       within(limits->rx_blocks, PACER_BLOCKS_MIN, PACER_BLOCKS_MAX) &&
	       within(limits->in_flight, 16, PACER_IN_FLIGHT_MAX);
}

size_t hp_size(const struct pacer_limits *limits, const struct hp_cipher *cipher)
{
	struct hp_host host = { .cipher = cipher };
	struct hp_arena arena = { 0 };

	if (!limits_valid(limits))
		return 0;
	hp_carve(&arena, 1, sizeof(struct hp_engine));
	hp_shaper_create(&arena, limits, &host);
	hp_filler_create(&arena, limits, NULL, 0);
	return arena.used;
}

struct hp_engine *hp_create(void *memory, void *region, const struct pacer_limits *limits,
			    const struct hp_host *host)
{
	struct hp_arena arena = { .base = memory };
	struct hp_engine *engine = memory;

	hp_carve(&arena, 1, sizeof(*engine));
	engine->shaper = hp_shaper_create(&arena, limits, host);
	engine->filler =
		hp_filler_create(&arena, limits, region, hp_shaper_multiplier(engine->shaper));
	hp_shaper_join(engine->shaper, engine->filler);
	return engine;
}

void hp_destroy(struct hp_engine *engine)
{
	hp_shaper_destroy(engine->shaper);
}

void hp_command(struct hp_engine *engine, uint64_t epoch, struct pacer_command *command)
{
	command->host_errno = 0;
	command->result = command->version == PACER_ABI_VERSION
				  ? hp_shaper_command(engine->shaper, epoch, command)
				  : PACER_BAD_VERSION;
	if (command->op == PACER_OP_PEER)
		hp_wipe(command->peer.key, sizeof(command->peer.key));
	if (command->result != PACER_OK)
		return;
	if (command->op == PACER_OP_COUNTERS)
		hp_filler_counters(engine->filler, &command->counters);
	else if (command->op == PACER_OP_TUNNEL)
		hp_filler_status(engine->filler, &command->tunnel);
}

void hp_receive(struct hp_engine *engine, uint64_t epoch, const struct hp_path *path,
		uint8_t *packet, size_t length)
{
	hp_shaper_receive(engine->shaper, epoch, path, packet, length);
}

unsigned int hp_prepare(struct hp_engine *engine, uint64_t epoch, struct hp_packet *packets,
			uint8_t *buffer)
{
	return hp_shaper_prepare(engine->shaper, epoch, packets, buffer);
}

bool hp_finish(struct hp_engine *engine, uint64_t epoch)
{
	hp_shaper_finish(engine->shaper, epoch);
	return hp_filler_flush(engine->filler);
}

uint64_t hp_next_epoch(const struct hp_engine *engine)
{
	return hp_shaper_next_epoch(engine->shaper);
}

void hp_owe(struct hp_engine *engine, uint64_t epoch)
{
	hp_shaper_owe(engine->shaper, epoch);
}

const struct pacer_public_counters *hp_counters(const struct hp_engine *engine)
{
	return hp_shaper_counters(engine->shaper);
}
