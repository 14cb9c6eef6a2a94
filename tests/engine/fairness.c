/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* No tunnel or flow holds up the others. */
#include "check.h"

#define GET STEPS(WRITE(100), READ_ALL, CLOSE)
#define LARGE 1500 /* cells, about 2 MB */

static void lose_two_clients(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
			     uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->tunnel == 2 || packet->time < 130 * MS;
}

/* The time that a third client's reply takes, after two have vanished with all the memory. */
static uint64_t third_reply(uint64_t class, uint64_t bytes)
{
	static const struct pacer_class classes[] = {
		{ .id = 7, .delay_us = 15000, .cells = LARGE, .spacing_ns = 100000 },
	};
	struct sim_config config = exchanges();
	const struct sim_step *client = GET, *large = STEPS(READ(100), INDICATE(7), CLOSE);
	const struct sim_step *wanted = STEPS(READ(100), INDICATE(class), WRITE(bytes), CLOSE);
	struct sim_connection *third;
	struct sim *sim;
	uint64_t took;

	config.classes = classes;
	config.class_count = 1;
	config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = 3;
	config.limits[SIM_SERVER].tx_blocks = 2560;
	config.network.meddle = lose_two_clients;
	sim = start(&config);
	for (uint32_t i = 0; i < 2; i++)
		sim_connect(sim, SETTLED, client, large)->tunnel = i;
	sim_connect(sim, 200 * MS, client, large)->tunnel = 2;
	third = sim_connect(sim, 300 * MS, client, wanted);
	third->tunnel = 2;
	sim_run(sim, 10 * SECOND);
	check_whole(third);
	took = third->apps[SIM_CLIENT].delivered_at - 300 * MS;
	sim_destroy(sim);
	return took;
}

TEST(clients_that_vanish_do_not_hold_up_a_small_reply)
{
	CHECK(third_reply(0, 1000) < 50 * MS);
}

TEST(clients_that_vanish_give_way_to_a_large_reply)
{
	CHECK(third_reply(7, 2000000) < 5 * SECOND);
}

TEST(an_upload_does_not_hold_up_its_tunnels_small_requests)
{
	struct sim_config config = exchanges();
	const struct sim_step *client = GET, *server = STEPS(READ(100), WRITE(1000), CLOSE);
	struct sim *sim;

	/* The client's share of the server's memory is less than one of the upload's parts. */
	config.limits[SIM_SERVER].tunnels = 16;
	config.shape.first.spacing_ns = config.shape.usual.spacing_ns = 2 * MS;
	config.network = (struct sim_network){ .latency = 50 * MS, .loss = 10000 };
	sim = start(&config);
	sim_connect(sim, 0, STEPS(WRITE(8000000), SHUTDOWN, READ_ALL, CLOSE),
		    STEPS(READ_ALL, CLOSE));
	for (uint64_t i = 0; i < 8; i++)
		sim_connect(sim, (3 + i) * SECOND, client, server);
	CHECK(sim_finish(sim, 30 * SECOND));
	CHECK(sim->connections[0]->apps[SIM_SERVER].delivered_at > 11 * SECOND);
	for (uint64_t i = 0; i < 8; i++) {
		check_whole(sim->connections[1 + i]);
		CHECK(sim->connections[1 + i]->apps[SIM_CLIENT].delivered_at <
		      (3 + i) * SECOND + 400 * MS);
	}
	finish_clean(sim);
}

TEST(an_epoch_opens_a_counted_number_of_flows)
{
	struct sim_config config = exchanges();
	const struct sim_step *client = GET, *server = STEPS(READ(100), WRITE(10), CLOSE);
	uint64_t opened[2] = { 0 };
	struct sim *sim;

	config.limits[SIM_CLIENT].flows = config.limits[SIM_SERVER].flows = 2000;
	config.network.loss = 50000;
	sim = start(&config);
	for (int i = 0; i < 2000; i++)
		sim_connect(sim, SETTLED, client, server);
	while (opened[SIM_SERVER] < 2000) {
		CHECK(sim->now < 20 * SECOND);
		sim_run(sim, sim->now + MS);
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
			CHECK(PUBLIC(sim, side, flows_opened) - opened[side] <= (side ? 128 : 64));
			opened[side] = PUBLIC(sim, side, flows_opened);
		}
	}
	CHECK(sim_finish(sim, 30 * SECOND));
	for (int i = 0; i < 2000; i++)
		check_whole(sim->connections[i]);
	finish_clean(sim);
}
