// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The library behind `pacer simulate`: runs one scripted connection through a new tunnel. */
#include <stdlib.h>

#include "base.h"
#include "replay.h"

/* attacks/defences/engine.py writes the scripts. */
_Static_assert(SIM_END == 0 && SIM_WRITE == 1 && SIM_READ == 2 && SIM_READ_ALL == 3 &&
		       SIM_UNTIL == 5 && SIM_INDICATE == 6 && SIM_CLOSE == 8,
	       "the steps have these numbers in Python");
_Static_assert(sizeof(struct sim_step) == 16 && sizeof(struct replay) == 14 * 8 + 2 * 904,
	       "the structs have these sizes in Python");

static struct sim *create(const struct replay *replay)
{
	struct sim_config config = sim_defaults();

	config.shape = *replay->shape;
	config.classes = replay->classes;
	config.class_count = replay->class_count;
	config.network.latency = replay->latency;
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		struct pacer_limits *limits = &config.limits[side];

		limits->classes = replay->class_count;
		limits->cells_per_epoch = 256;
		limits->in_flight = 16384;
		limits->tx_blocks = limits->rx_blocks = hp_max(limits->tx_blocks, replay->blocks);
	}
	return sim_create(&config);
}

static void observe(struct replay *replay, const struct sim *sim)
{
	replay->packets = calloc(sim->trace_length + 1, sizeof(*replay->packets));
	for (size_t i = 0; replay->packets && i < sim->trace_length; i++) {
		const struct sim_packet *packet = &sim->trace[i];
		int64_t *seen = replay->packets[replay->packet_count++];
		bool up = packet->from == SIM_CLIENT;

		seen[0] = packet->time + (up ? 0 : replay->latency);
		seen[1] = up ? packet->length : -(int64_t)packet->length;
	}
}

bool replay_run(struct replay *replay)
{
	struct sim *sim = create(replay);
	const struct sim_connection *connection;
	bool sound;

	if (!sim)
		return false;
	connection = sim_connect(sim, replay->start, replay->scripts[SIM_CLIENT],
				 replay->scripts[SIM_SERVER]);
	sound = sim_finish(sim, replay->deadline);
	if (sound)
		sim_run(sim, hp_max(sim->now + replay->tail, replay->at_least));
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		const struct sim_app *app = &connection->apps[side];

		sound &= !app->corrupt && app->delivered == connection->apps[!side].written;
		replay->finished = hp_max(replay->finished, app->delivered_at);
		replay->counters[side] = sim_counters(sim, side);
	}
	observe(replay, sim);
	sim_destroy(sim);
	return sound && replay->packets;
}

void replay_free(struct replay *replay)
{
	free(replay->packets);
}
