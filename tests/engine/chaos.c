// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Random applications, tight limits and every kind of upset at once. No data is lost silently. */
#include "check.h"

#define CONNECTIONS 12
#define STEPS_MAX 16

/* Returns whether it ends in a way that may reset its flow. */
static bool draw_script(uint64_t *state, struct sim_step *step)
{
	static const uint64_t edges[] = { PACER_BLOCK, 4 * PACER_BLOCK, 4 * PAYLOAD, 400000 };
	bool abrupt = !draw(state, 0, 4);

	for (uint64_t left = draw(state, 0, 6); left; left--) {
		const struct sim_step choices[] = {
			WRITE(draw(state, 0, 20000)),  WRITE(edges[draw(state, 0, 3)]),
			WAIT(draw(state, 0, 30 * MS)), WAIT(draw(state, 0, 1500 * MS)),
			INDICATE(draw(state, 7, 9)),
		};

		*step++ = choices[draw(state, 0, 4)];
	}
	if (!abrupt) {
		*step++ = (struct sim_step)SHUTDOWN;
		*step++ = (struct sim_step)WAIT(draw(state, 0, 300 * MS));
		*step++ = (struct sim_step)READ_ALL;
	}
	*step++ = (struct sim_step){ abrupt && draw(state, 0, 1) ? SIM_RESET : SIM_CLOSE, 0 };
	*step = (struct sim_step){ SIM_END, 0 };
	return abrupt;
}

static struct sim_config draw_config(uint64_t *state)
{
	uint32_t burst_us = draw(state, 0, 1) ? 1000 * draw(state, 1, 200) : 0;
	struct sim_config config = draw(state, 0, 2) ? exchanges() : cover(MS, MS, burst_us);
	uint32_t tunnels = draw(state, 1, 2);

	config.shape.max_part = draw(state, 1, 80);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		config.limits[side].tunnels = tunnels;
		config.limits[side].cells_per_epoch = draw(state, 2, 30);
		config.limits[side].in_flight = draw(state, 0, 1) ? 16 : 4096;
		config.limits[side].tx_blocks = draw(state, 0, 1) ? 80 : 4096;
		config.limits[side].rx_blocks = draw(state, 0, 3) ? 4096 : 128;
	}
	config.limits[SIM_SERVER].flows = draw(state, 0, 3) ? 16 : 3;
	config.socket_buffer = draw(state, 0, 1) ? 1000 : 100000;
	config.network.seed = sim_random(state);
	config.network.latency = draw(state, MS, 10 * MS);
	config.network.jitter = draw(state, 0, 8 * MS);
	config.network.loss = draw(state, 0, 100000);
	config.network.duplication = draw(state, 0, 50000);
	return config;
}

/* Returns whether it may have cut flows. */
static bool upset(struct sim *sim, uint64_t *state)
{
	uint32_t loss = sim->config.network.loss;

	switch (draw(state, 0, 3)) {
	case 0:
		sim->config.shape.first.request_cells = draw(state, 1, 60);
		sim->config.shape.usual.request_cells = draw(state, 1, 60);
		sim->config.shape.up_ns = draw(state, MS / 2, 2 * MS);
		sim->config.shape.grid_us = draw(state, 1, 30000);
		EQUAL(sim_reload(sim), PACER_OK);
		return false;
	case 1:
		sim->config.network.loss = 1000000;
		sim_run(sim, sim->now + draw(state, 0, 4 * SECOND));
		sim->config.network.loss = loss;
		return false;
	case 2:
		sim->nodes[sim->now % 2].stalled_until = sim->now + draw(state, 0, SECOND);
		return false;
	default:
		return sim_restart(sim, draw(state, SIM_CLIENT, SIM_SERVER));
	}
}

TEST(nothing_hangs_or_is_lost_in_chaos)
{
	for (current_seed = 0; current_seed < 150; current_seed++) {
		uint64_t state = current_seed, count = draw(&state, 1, CONNECTIONS), cuts = 0;
		struct sim_config config = draw_config(&state);
		struct sim_step scripts[CONNECTIONS][2][STEPS_MAX];
		struct sim *sim = start(&config);
		bool abrupt[CONNECTIONS] = { 0 };

		for (uint64_t i = 0; i < count; i++) {
			abrupt[i] |= draw_script(&state, scripts[i][SIM_CLIENT]);
			abrupt[i] |= draw_script(&state, scripts[i][SIM_SERVER]);
			sim_connect(sim, draw(&state, 0, 800 * MS), scripts[i][SIM_CLIENT],
				    scripts[i][SIM_SERVER]);
			sim->connections[i]->tunnel = i % config.limits[SIM_CLIENT].tunnels;
		}
		for (uint64_t left = draw(&state, 0, 3); left; left--) {
			sim_run(sim, sim->now + draw(&state, 0, 500 * MS));
			cuts += upset(sim, &state);
		}
		CHECK(sim_finish(sim, 400 * SECOND));
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++)
			cuts += SECRET(sim, side, memory_resets) + SECRET(sim, side, flows_refused);
		for (uint64_t i = 0; i < 2 * count; i++) {
			const struct sim_app *apps = sim->connections[i / 2]->apps,
					     *app = &apps[i % 2];

			CHECK(!app->corrupt);
			CHECK(!app->got_fin || app->delivered == apps[!(i % 2)].written);
			CHECK(!app->got_reset || abrupt[i / 2] || cuts);
		}
		finish_clean(sim);
	}
}
