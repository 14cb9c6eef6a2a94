/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Admission: a server is given no more than its schedule's load, and the wait shows no secret. */
#include "check.h"

#define ANCHOR (111 * MS) /* of a connection at SETTLED */
#define CROWD 9

static const struct sim_step *const ask = STEPS(WRITE(100), READ(1), UNTIL(2 * SECOND), CLOSE);
static const struct sim_step *const serve = STEPS(READ(100), WRITE(1), READ_ALL, CLOSE);

static struct sim_config limited(uint32_t running, uint32_t interval_ns)
{
	struct sim_config config = exchanges();

	config.shape.first.request_cells = 1;
	config.load = (struct pacer_load_limit){ running, interval_ns };
	return config;
}

static struct sim *crowd(const struct sim_config *config, const struct sim_step *server)
{
	struct sim *sim = start(config);

	for (int i = 0; i < CROWD; i++)
		sim_connect(sim, SETTLED, ask, server);
	sim_run(sim, SECOND);
	return sim;
}

static uint64_t anchor_of(const struct sim *sim, int connection)
{
	return sim->connections[connection]->apps[SIM_SERVER].delivered_at;
}

TEST(a_place_is_held_until_its_reply_is_due)
{
	struct sim_config config = limited(3, 0);
	struct sim *sim = crowd(&config, STEPS(READ(100), INDICATE(9), WRITE(1), READ_ALL, CLOSE));

	for (int i = 0; i < CROWD; i++)
		EQUAL(anchor_of(sim, i), ANCHOR + i / 3 * 30 * MS);
	EQUAL(PUBLIC(sim, SIM_SERVER, load_waits), CROWD - 3);
	EQUAL(PUBLIC(sim, SIM_SERVER, load_wait_us), 3 * (30000 + 60000));
	EQUAL(departures(sim), 0);
	finish_clean(sim);
}

TEST(anchors_keep_their_interval_and_make_up_no_idle_time)
{
	struct sim_config config = limited(100, 2500000);
	struct sim *sim = crowd(&config, serve);

	/* The first turn is at the start of its epoch. */
	for (int i = 0; i < CROWD; i++)
		EQUAL(anchor_of(sim, i), ANCHOR + i * 2500000 / MS * MS);
	finish_clean(sim);
}

TEST(a_crowded_tunnel_does_not_keep_another_waiting)
{
	struct sim_config config = limited(1, 0);
	struct sim *sim;

	config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = 2;
	sim = start(&config);
	for (int i = 0; i < CROWD; i++)
		sim_connect(sim, SETTLED, ask, serve);
	sim_connect(sim, SETTLED + 10 * MS, ask, serve)->tunnel = 1;
	sim_run(sim, SECOND);
	EQUAL(anchor_of(sim, CROWD) - anchor_of(sim, 0), 2 * 12 * MS);
	finish_clean(sim);
}

TEST(the_line_shows_neither_how_long_a_reply_took_nor_its_size)
{
	for (current_seed = 0; current_seed < 20; current_seed++) {
		struct sim_config config = limited(1 + current_seed % 3, current_seed * 700000);
		struct sim *quick, *slow;

		config.network.seed = current_seed;
		config.network.loss = 50000;
		quick = crowd(&config, STEPS(READ(100), INDICATE(7), WRITE(1), READ_ALL, CLOSE));
		slow = crowd(&config, STEPS(READ(100), WAIT(9 * MS), INDICATE(7), WAIT(2 * MS),
					    WRITE(72 * PAYLOAD), READ_ALL, CLOSE));
		CHECK(PUBLIC(slow, SIM_SERVER, load_waits));
		CHECK(same_trace(quick, slow));
		EQUAL(departures(slow), 0);
		finish_clean(quick);
		finish_clean(slow);
	}
}

TEST(a_late_reply_stops_the_line_once)
{
	const struct sim_step *stream = STEPS(READ(100), WAIT(20 * MS), WRITE(1), WAIT(50 * MS),
					      WRITE(1), WAIT(50 * MS), WRITE(1), READ_ALL, CLOSE);
	struct sim_config config = limited(100, 5 * MS);
	struct sim *sim;
	int stops = 0;

	config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 60;
	sim = start(&config);
	for (int i = 0; i < 60; i++)
		sim_connect(sim, SETTLED, ask, i ? serve : stream);
	sim_run(sim, SECOND);
	for (int i = 1; i < 60; i++) {
		uint64_t gap = anchor_of(sim, i) - anchor_of(sim, i - 1);

		stops += gap > 5 * MS;
		CHECK(gap <= 5 * MS || gap >= config.shape.usual.delay_us * SIM_US);
	}
	EQUAL(stops, 1);
	CHECK(PUBLIC(sim, SIM_SERVER, continuations) >= 3);
	sim_destroy(sim);
}

TEST(bytes_long_after_their_anchor_do_not_stop_the_line)
{
	const struct sim_step *patient = STEPS(WRITE(100), READ(2), CLOSE);
	const struct sim_step *pushing =
		STEPS(READ(100), WRITE(1), WAIT(4500 * MS), WRITE(1), READ_ALL, CLOSE);
	const struct sim_step *staying = STEPS(WRITE(100), READ(1), UNTIL(9 * SECOND));
	struct sim_config config = limited(100, 10 * MS);
	struct sim *sim;

	config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 120;
	sim = start(&config);
	sim_connect(sim, SETTLED, patient, pushing);
	for (int i = 1; i < 120; i++)
		sim_connect(sim, 4500 * MS, staying, serve);
	sim_run(sim, 6 * SECOND);
	EQUAL(PUBLIC(sim, SIM_SERVER, continuations), 1);
	for (int i = 2; i < 120; i++)
		EQUAL(anchor_of(sim, i) - anchor_of(sim, i - 1), 10 * MS);
	sim_destroy(sim);
}

TEST(a_reload_without_a_load_empties_the_line)
{
	struct sim_config config = limited(1, 4 * SECOND);
	struct sim *sim = crowd(&config, serve);

	EQUAL(anchor_of(sim, 1), 0);
	sim->config.load.running = 0;
	EQUAL(sim_reload(sim), PACER_OK);
	sim_run(sim, SECOND + 5 * MS);
	CHECK(anchor_of(sim, CROWD - 1));
	finish_clean(sim);
}

TEST(a_lost_tunnel_leaves_the_line_and_its_places)
{
	struct sim_config config = limited(2, 0);
	struct sim *sim;

	config.shape.first.delay_us = 20000000;
	sim = crowd(&config, serve);
	CHECK(sim_restart(sim, SIM_CLIENT));
	sim_connect(sim, 2 * SECOND, ask, serve);
	sim_run(sim, 2 * SECOND + 20 * MS);
	CHECK(anchor_of(sim, CROWD));
	sim_destroy(sim);
}

TEST(a_long_line_does_not_fill_the_memory)
{
	const struct sim_step *large = STEPS(WRITE(4 * PAYLOAD), READ(1), CLOSE);
	const struct sim_step *server = STEPS(READ(4 * PAYLOAD), WRITE(1), READ_ALL, CLOSE);
	struct sim_config config = limited(1, 0);
	struct sim *sim;

	config.shape.first.request_cells = 4;
	config.shape.max_part = 8;
	config.class_count = 0;
	config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 60;
	config.limits[SIM_SERVER].rx_blocks = PACER_BLOCKS_MIN;
	sim = start(&config);
	for (int i = 0; i < 60; i++)
		sim_connect(sim, SETTLED, large, server);
	CHECK(sim_finish(sim, 60 * SECOND));
	EQUAL(departures(sim), 0);
	for (int i = 0; i < 60; i++)
		EQUAL(sim->connections[i]->apps[SIM_CLIENT].read, 1);
	finish_clean(sim);
}
