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

#define ENDLESS STEPS(READ(100), WRITE(100000000))

/* Cover at a slot each 500 us, which four downloads fill. */
static struct sim *crowded(const struct sim_step *client, const struct sim_step *server)
{
	struct sim_config config = cover(500000, 2000000, 0);
	struct sim *sim = start(&config);

	for (uint64_t i = 0; i < 4; i++)
		sim_connect(sim, SETTLED + i * 100 * MS, client, server);
	sim_run(sim, 2 * SECOND);
	return sim;
}

TEST(under_cover_a_page_goes_before_downloads)
{
	const struct sim_step *client = GET, *endless = ENDLESS;
	struct sim *sim = crowded(client, endless), *alike = crowded(client, endless);
	/* The pause earns back what the first page took, so the second is light too. */
	struct sim_connection *light =
		sim_connect(sim, 2 * SECOND, client,
			    STEPS(READ(100), WRITE(400 * PAYLOAD), UNTIL(6 * SECOND),
				  WRITE(400 * PAYLOAD), CLOSE));

	/* 400 slots take 200 ms alone, and would take 1 s in turn with the downloads. */
	sim_run(sim, 2250 * MS);
	EQUAL(light->apps[SIM_CLIENT].delivered, 400 * PAYLOAD);
	sim_run(sim, 6250 * MS);
	check_whole(light);
	sim_run(alike, 6250 * MS);
	CHECK(same_trace(sim, alike));
	sim_destroy(sim);
	sim_destroy(alike);
}

TEST(under_cover_downloads_share_evenly_and_never_starve)
{
	const struct sim_step *client = GET, *page = STEPS(READ(100), WRITE(400 * PAYLOAD), CLOSE);
	struct sim *sim = crowded(client, ENDLESS);
	uint64_t before[4];

	/* First they have all 2,000 slots of a second. Then pages leave them one in 16. */
	for (uint64_t share = 500; share; share = share == 500 ? 31 : 0) {
		for (uint32_t i = 0; i < 4; i++)
			before[i] = sim->connections[i]->apps[SIM_CLIENT].delivered;
		sim_run(sim, sim->now + SECOND);
		for (uint32_t i = 0; i < 4; i++) {
			uint64_t bytes =
				sim->connections[i]->apps[SIM_CLIENT].delivered - before[i];

			CHECK(bytes >= (share - 2) * PAYLOAD && bytes <= (share + 2) * PAYLOAD);
		}
		for (uint32_t i = 0; i < 8; i++)
			sim_connect(sim, sim->now, client, page);
		sim_run(sim, sim->now + 100 * MS);
	}
	sim_destroy(sim);
}
