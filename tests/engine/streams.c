/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Streams arrive whole, or end in a reset, under each way of shaping. */
#include "check.h"

#define MODES 3

static struct sim_config mode(int which)
{
	struct sim_config config =
		which ? cover(100000, 200000, which == 2 ? 100000 : 0) : exchanges();

	config.shape.first.spacing_ns = config.shape.usual.spacing_ns = 20000;
	return config;
}

TEST(bulk_goes_both_ways_through_a_bad_network)
{
	for (current_seed = 0; current_seed < 30; current_seed++) {
		struct sim_config config = mode(current_seed % MODES);
		uint64_t state = current_seed, up = draw(&state, 0, 2000000),
			 down = draw(&state, 0, 2000000);
		const struct sim_step *client = STEPS(WRITE(up), SHUTDOWN, READ_ALL, CLOSE);
		const struct sim_step *server =
			STEPS(WRITE(down), WAIT(300 * MS), READ_ALL, WRITE(7), CLOSE);
		struct sim *sim;

		config.network =
			(struct sim_network){ current_seed, MS, 2 * MS, 50000, 20000, NULL };
		config.peer.rekey_log2 = 9;
		config.socket_buffer = 10000;
		sim = start(&config);
		sim_connect(sim, 0, client, server);
		sim_connect(sim, 30 * MS, client, server);
		CHECK(sim_finish(sim, 200 * SECOND));
		check_whole(sim->connections[0]);
		check_whole(sim->connections[1]);
		EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 1);
		finish_clean(sim);
	}
}

/* Past the span of a ring's tables, and much more than the region holds. */
TEST(a_long_stream_wraps_its_ring)
{
	struct sim_config config = mode(0);
	struct sim *sim = start(&config);

	sim_connect(sim, 0, STEPS(READ_ALL, CLOSE), STEPS(WRITE(140000000), CLOSE));
	CHECK(sim_finish(sim, 4 * SECOND));
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(a_slow_reader_blocks_no_other_flow)
{
	for (current_seed = 0; current_seed < MODES; current_seed++) {
		struct sim_config config = mode(current_seed);
		const struct sim_step *server = STEPS(WRITE(12000000), CLOSE);
		struct sim *sim = start(&config);

		sim_connect(sim, 0, STEPS(UNTIL(5 * SECOND), READ_ALL, CLOSE), server);
		sim_connect(sim, SECOND, STEPS(READ_ALL, CLOSE), server);
		sim_run(sim, 5 * SECOND - 1);
		check_whole(sim->connections[1]);
		EQUAL(sim->connections[0]->apps[SIM_CLIENT].delivered, config.socket_buffer);
		CHECK(sim_finish(sim, 20 * SECOND));
		check_whole(sim->connections[0]);
		finish_clean(sim);
	}
}

TEST(many_slow_readers_lose_nothing)
{
	for (current_seed = 0; current_seed < MODES; current_seed++) {
		struct sim_config config = mode(current_seed);
		const struct sim_step *client = STEPS(UNTIL(3 * SECOND), READ_ALL, CLOSE);
		const struct sim_step *server = STEPS(WRITE(1000000), CLOSE);
		struct sim *sim;

		config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 40;
		config.socket_buffer = 1000;
		sim = start(&config);
		for (int i = 0; i < 40; i++)
			sim_connect(sim, i * MS, client, server);
		CHECK(sim_finish(sim, 30 * SECOND));
		for (int i = 0; i < 40; i++)
			check_whole(sim->connections[i]);
		finish_clean(sim);
	}
}

TEST(a_reset_in_mid_stream_reaches_the_other_end)
{
	for (current_seed = 0; current_seed < 2 * MODES; current_seed++) {
		struct sim_config config = mode(current_seed / 2);
		const struct sim_step *scripts[] = { STEPS(READ(100000), RESET),
						     STEPS(WRITE(1000000000), READ_ALL, CLOSE) };
		int writer = current_seed % 2;
		struct sim *sim;

		config.network.loss = 10000;
		sim = start(&config);
		sim_connect(sim, 0, scripts[!writer], scripts[writer]);
		CHECK(sim_finish(sim, 10 * SECOND));
		CHECK(sim->connections[0]->apps[writer].got_reset);
		CHECK(!sim->connections[0]->apps[writer].got_fin);
		finish_clean(sim);
	}
}

TEST(flows_past_the_limit_are_reset_quickly)
{
	for (current_seed = 0; current_seed < MODES; current_seed++) {
		struct sim_config config = mode(current_seed);
		const struct sim_step *client = STEPS(WRITE(10), READ(10), UNTIL(SECOND), CLOSE);
		const struct sim_step *server = STEPS(READ(10), WRITE(10), READ_ALL, CLOSE);
		struct sim *sim;
		int reset = 0;

		config.limits[SIM_CLIENT].flows = 60;
		sim = start(&config);
		for (int i = 0; i < 64; i++)
			sim_connect(sim, 0, client, server);
		sim_connect(sim, 2 * SECOND, client, server);
		sim_run(sim, 300 * MS);
		for (int i = 0; i < 64; i++)
			reset += sim->connections[i]->apps[SIM_CLIENT].got_reset;
		EQUAL(reset, 64 - 16);
		EQUAL(sim->nodes[SIM_CLIENT].gpace->counters.connections_refused, 4);
		EQUAL(SECRET(sim, SIM_SERVER, flows_refused), 60 - 16);
		CHECK(sim_finish(sim, 5 * SECOND));
		check_whole(sim->connections[64]);
		finish_clean(sim);
	}
}

TEST(a_crowd_of_connections_does_not_jam_a_small_server)
{
	for (uint32_t tunnels = 1; tunnels <= 4; tunnels++) {
		struct sim_config config = exchanges();
		const struct sim_step *client = STEPS(WRITE(10), READ_ALL, CLOSE);
		const struct sim_step *server = STEPS(READ(10), WRITE(10), CLOSE);
		struct sim *sim;

		config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = tunnels;
		config.limits[SIM_CLIENT].flows = 256;
		sim = start(&config);
		for (int i = 0; i < 256; i++)
			sim_connect(sim, SETTLED, client, server)->tunnel = i % tunnels;
		CHECK(sim_finish(sim, 5 * SECOND));
		check_whole(sim->connections[0]);
		finish_clean(sim);
	}
}

TEST(rings_are_reused_by_many_flows_of_many_tunnels)
{
	for (current_seed = 0; current_seed < MODES; current_seed++) {
		struct sim_config config = mode(current_seed);
		const struct sim_step *client = STEPS(WRITE(3000), READ_ALL, CLOSE);
		const struct sim_step *server = STEPS(READ(3000), INDICATE(7), WRITE(9000), CLOSE);
		struct sim *sim;

		config.shape.down_ns = config.shape.up_ns = 1000000;
		config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = 3;
		config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 100;
		config.network = (struct sim_network){ current_seed, MS, MS, 5000, 5000, NULL };
		sim = start(&config);
		for (int i = 0; i < 600; i++)
			sim_connect(sim, SECOND + i * 10 * MS, client, server)->tunnel = i % 3;
		CHECK(sim_finish(sim, 20 * SECOND));
		for (int i = 0; i < 600; i++)
			check_whole(sim->connections[i]);
		finish_clean(sim);
	}
}

TEST(idle_flows_hold_no_memory)
{
	for (current_seed = 0; current_seed < MODES; current_seed++) {
		struct sim_config config = mode(current_seed);
		const struct sim_step *client =
			STEPS(WRITE(999), READ(77777), UNTIL(2 * SECOND), CLOSE);
		const struct sim_step *server = STEPS(READ(999), WRITE(77777), READ_ALL, CLOSE);
		struct sim *sim = start(&config);

		for (int i = 0; i < 10; i++)
			sim_connect(sim, 0, client, server);
		sim_run(sim, 1900 * MS);
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
			EQUAL(sim_status(sim, side, 0).flows, 10);
			EQUAL(sim_counters(sim, side).rx_blocks_used, 0);
			EQUAL(pacer_pool_free(&sim->nodes[side].gpace->tx),
			      config.limits[side].tx_blocks);
		}
		finish_clean(sim);
	}
}

/* Rule 6 at the receiver: more is on its way, within one grid step, than the region holds. */
TEST(replies_held_for_a_long_grid_step_lose_nothing)
{
	static const struct pacer_class large = { 1, 15000, 750, 10000 };
	const uint64_t sizes[] = { 1000, 1000000 };
	struct sim_config config = exchanges();
	struct sim *sims[2];

	config.classes = &large;
	config.class_count = 1;
	config.shape.grid_us = 500000;
	config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 20;
	for (int i = 0; i < 2; i++) {
		const struct sim_step *client = STEPS(WRITE(10), READ_ALL, CLOSE);
		const struct sim_step *server =
			STEPS(READ(10), INDICATE(1), WRITE(sizes[i]), CLOSE);

		sims[i] = start(&config);
		for (int j = 0; j < 20; j++)
			sim_connect(sims[i], SETTLED, client, server);
		sim_run(sims[i], 10 * SECOND);
		for (int j = 0; j < 20; j++)
			check_whole(sims[i]->connections[j]);
		EQUAL(departures(sims[i]), 0);
	}
	CHECK(same_trace(sims[0], sims[1]));
	finish_clean(sims[0]);
	finish_clean(sims[1]);
}

TEST(a_refusal_that_unread_bytes_caused_is_a_departure)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.limits[SIM_SERVER].flows = 1;
	config.socket_buffer = 1000;
	sim = start(&config);
	sim_connect(sim, 0, STEPS(WRITE(5000), SHUTDOWN, READ_ALL, CLOSE),
		    STEPS(SHUTDOWN, UNTIL(SECOND), READ_ALL, CLOSE));
	sim_connect(sim, 500 * MS, STEPS(READ_ALL, CLOSE), STEPS(CLOSE));
	CHECK(sim_finish(sim, 2 * SECOND));
	check_whole(sim->connections[0]);
	CHECK(sim->connections[1]->apps[SIM_CLIENT].got_reset);
	EQUAL(SECRET(sim, SIM_SERVER, memory_resets), 1);
	finish_clean(sim);
}
