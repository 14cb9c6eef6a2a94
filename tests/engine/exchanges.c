/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The exact shapes of exchanges, and each departure from them. */
#include "check.h"

/*
 * The tunnel is up at 9 ms, so grid points fall on 9 ms, 19 ms and so on. A connection at SETTLED
 * has its request at 109 and 110 ms. That takes 2 ms to arrive.
 */
#define ANCHOR (112 * MS)

#define GET STEPS(WRITE(100), READ_ALL, CLOSE)

static struct sim *fetch(const struct sim_config *config, const struct sim_step *client,
			 const struct sim_step *server)
{
	struct sim *sim = start(config);

	sim_connect(sim, SETTLED, client, server);
	CHECK(sim_finish(sim, 20 * SECOND));
	sim_run(sim, sim->now + 100 * MS);
	return sim;
}

static uint64_t server_cells(const struct sim *sim)
{
	return cells_between(sim, SIM_SERVER, SETTLED, HP_NEVER);
}

TEST(an_exchange_has_its_class_shape)
{
	struct sim_config config = exchanges();
	struct sim *sim = fetch(&config, GET, STEPS(READ(100), INDICATE(9), WRITE(5), CLOSE));

	EQUAL(cells_between(sim, SIM_CLIENT, SETTLED, 109 * MS), 0);
	EQUAL(cells_between(sim, SIM_CLIENT, 109 * MS, 111 * MS), 4);
	EQUAL(cells_between(sim, SIM_SERVER, SETTLED, ANCHOR + 30 * MS), 0);
	for (uint64_t time = ANCHOR + 30 * MS; time <= ANCHOR + 65 * MS; time += 5 * MS)
		EQUAL(cells_between(sim, SIM_SERVER, time, time + 1), 1);
	/* Five bytes came in the first cell, and were held for the last and for the grid. */
	EQUAL(sim->connections[0]->apps[SIM_CLIENT].delivered_at, 179 * MS);
	/* Then the client's FIN has an exchange, and the closing one has a cell each way. */
	EQUAL(server_cells(sim), 8 + 4 + 1);
	EQUAL(cells_between(sim, SIM_CLIENT, SETTLED, HP_NEVER), 4 + 4 + 1);
	EQUAL(departures(sim), 0);
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(the_first_exchange_has_its_own_shape)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.shape.first.cells = 9;
	config.shape.first.request_cells = 2;
	sim = fetch(&config, GET, STEPS(READ(100), WRITE(9 * PAYLOAD), CLOSE));
	EQUAL(server_cells(sim), 9 + 4 + 1);
	EQUAL(cells_between(sim, SIM_CLIENT, SETTLED, HP_NEVER), 2 + 4 + 1);
	EQUAL(departures(sim), 0);
	finish_clean(sim);
}

TEST(a_refused_connection_looks_like_a_served_one)
{
	struct sim_config config = exchanges();
	struct sim *served = fetch(&config, GET, STEPS(READ(100), WRITE(1000), CLOSE));
	struct sim *refused = start(&config);

	sim_connect(refused, SETTLED, GET, NULL)->refused = true;
	sim_run(refused, served->now);
	CHECK(refused->connections[0]->apps[SIM_CLIENT].got_reset);
	CHECK(same_trace(served, refused));
	finish_clean(served);
	finish_clean(refused);
}

TEST(overflow_doubles_up_to_max_part)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.shape.max_part = 20;
	sim = fetch(&config, GET, STEPS(READ(100), WRITE(48 * PAYLOAD + 1), CLOSE));
	EQUAL(server_cells(sim), 4 + 8 + 16 + 20 + 20 + 4 + 1);
	EQUAL(SECRET(sim, SIM_SERVER, overflows), 1);
	EQUAL(PUBLIC(sim, SIM_SERVER, continuations), 4);
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(a_long_request_is_anchored_at_its_last_part)
{
	struct sim_config config = exchanges();
	struct sim *sim =
		fetch(&config, STEPS(WRITE(20 * PAYLOAD), READ_ALL, CLOSE),
		      STEPS(READ(20 * PAYLOAD), WAIT(9 * MS), INDICATE(7), WRITE(50000), CLOSE));

	EQUAL(SECRET(sim, SIM_CLIENT, overflows), 1);
	EQUAL(SECRET(sim, SIM_SERVER, indicators), 1);
	EQUAL(server_cells(sim), 72 + 4 + 1);
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(overflow_may_reset_instead)
{
	struct sim_config config = exchanges();
	struct sim *fits, *large, *late;

	config.shape.flags = PACER_SHAPE_RESET;
	fits = fetch(&config, GET, STEPS(READ(100), WRITE(4 * PAYLOAD), CLOSE));
	large = fetch(&config, GET, STEPS(READ(100), WRITE(4 * PAYLOAD + 1), CLOSE));
	late = fetch(&config, GET, STEPS(READ(100), WAIT(20 * MS), WRITE(1), CLOSE));
	check_whole(fits->connections[0]);
	CHECK(large->connections[0]->apps[SIM_CLIENT].got_reset);
	CHECK(!large->connections[0]->apps[SIM_CLIENT].got_fin);
	CHECK(same_trace(fits, large));
	EQUAL(SECRET(large, SIM_SERVER, overflows), 1);
	CHECK(late->connections[0]->apps[SIM_CLIENT].got_reset);
	EQUAL(SECRET(late, SIM_SERVER, late_writes), 1);
	finish_clean(fits);
	finish_clean(large);
	finish_clean(late);
}

TEST(late_bytes_wait_for_a_doubling)
{
	struct sim_config config = exchanges();
	struct sim *sim = fetch(&config, GET, STEPS(READ(100), WAIT(30 * MS), WRITE(10), CLOSE));

	/* The reply ended 13 ms after the anchor, so the server looks at 26 ms and at 52 ms. */
	/* A late part begins as long after a look as a reply does after `decide`. */
	EQUAL(cells_between(sim, SIM_SERVER, SETTLED, ANCHOR + 54 * MS), 4);
	EQUAL(cells_between(sim, SIM_SERVER, ANCHOR + 54 * MS, ANCHOR + 56 * MS), 4);
	EQUAL(SECRET(sim, SIM_SERVER, late_writes), 1);
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

static struct sim *late_reply(uint64_t indicate_after, uint64_t write_after, uint64_t bytes)
{
	struct sim_config config = exchanges();
	struct sim *sim = fetch(&config, GET,
				STEPS(READ(100), WAIT(indicate_after), INDICATE(7),
				      WAIT(write_after), WRITE(bytes), CLOSE));

	check_whole(sim->connections[0]);
	return sim;
}

/* The indicator or the bytes come before the reply part, during it, after it, and long after. */
TEST(a_late_reply_shows_only_that_it_was_late)
{
	static const uint64_t delays[][2] = {
		{ 11, 0 }, { 13, 0 }, { 20, 0 }, { 20, 10 },  { 2500, 0 },
		{ 0, 16 }, { 0, 45 }, { 0, 80 }, { 0, 2500 },
	};
	static const uint64_t sizes[] = { 4 * PAYLOAD, 30 * PAYLOAD, 72 * PAYLOAD };
	unsigned int miscounted = 0;

	for (current_seed = 0; current_seed < sizeof(delays) / sizeof(*delays); current_seed++) {
		const uint64_t *delay = delays[current_seed];
		struct sim *tiny = late_reply(delay[0] * MS, delay[1] * MS, 1);

		for (int i = 0; i < 3; i++) {
			struct sim *sim = late_reply(delay[0] * MS, delay[1] * MS, sizes[i]);

			if (!same_trace(tiny, sim))
				fail(__FILE__, __LINE__, "LEAK: a late reply shows its size");
			miscounted += SECRET(sim, SIM_SERVER, overflows) != 0 ||
				      SECRET(sim, SIM_SERVER, late_writes) != 1;
			sim_destroy(sim);
		}
		sim_destroy(tiny);
	}
	EQUAL(miscounted, 0);
}

TEST(a_late_close_comes_within_a_second)
{
	struct sim_config config = exchanges();
	struct sim *sim =
		fetch(&config, GET, STEPS(READ(100), WRITE(10), UNTIL(8 * SECOND), CLOSE));

	CHECK(sim->now < 9200 * MS);
	EQUAL(SECRET(sim, SIM_SERVER, late_closes), 1);
	EQUAL(departures(sim), 1);
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(only_the_first_indicator_within_decide_counts)
{
	struct sim_config config = exchanges();
	struct sim *twice = fetch(&config, GET, STEPS(READ(100), INDICATE(9), INDICATE(7), CLOSE));
	struct sim *late =
		fetch(&config, GET, STEPS(READ(100), WAIT(10 * MS + 1), INDICATE(7), CLOSE));
	struct sim *unknown = fetch(&config, GET, STEPS(READ(100), INDICATE(8), CLOSE));

	EQUAL(server_cells(twice), 8 + 4 + 1);
	EQUAL(twice->nodes[SIM_SERVER].gpace->counters.ignored_indicators, 1);
	EQUAL(server_cells(late), 4 + 4 + 1);
	EQUAL(SECRET(late, SIM_SERVER, late_indicators), 1);
	EQUAL(server_cells(unknown), 4 + 4 + 1);
	EQUAL(PUBLIC(unknown, SIM_SERVER, unknown_classes), 1);
	finish_clean(twice);
	finish_clean(late);
	finish_clean(unknown);
}

TEST(an_indicator_belongs_to_the_bytes_last_read)
{
	struct sim_config config = exchanges();
	/* The second request arrives at 142 ms, and the server has not read it when it indicates.
	 */
	struct sim *sim = fetch(&config, STEPS(WRITE(10), READ(1), WRITE(10), READ_ALL, CLOSE),
				STEPS(READ(10), WRITE(1), UNTIL(143 * MS), INDICATE(7), READ(10),
				      INDICATE(9), CLOSE));

	EQUAL(sim->nodes[SIM_SERVER].gpace->counters.ignored_indicators, 1);
	EQUAL(server_cells(sim), 4 + 8 + 4 + 1);
	finish_clean(sim);
}

TEST(learn_mode_counts_every_exchange)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.shape.flags = PACER_SHAPE_LEARN;
	sim = fetch(&config, GET, STEPS(READ(100), WRITE(10), CLOSE));
	EQUAL(PUBLIC(sim, SIM_SERVER, learn_exchanges), 2);
	EQUAL(PUBLIC(sim, SIM_CLIENT, learn_exchanges), 2);
	finish_clean(sim);
}

static void hold_acks(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		      uint64_t index, struct sim_fate *fate)
{
	if (packet->from == SIM_CLIENT && packet->time > ANCHOR && packet->time < 190 * MS)
		fate->delay[0] = 190 * MS - packet->time;
}

TEST(a_closed_window_shifts_the_schedule_with_no_burst)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.network.meddle = hold_acks;
	sim = fetch(&config, GET, STEPS(READ(100), INDICATE(7), CLOSE));
	EQUAL(cells_between(sim, SIM_SERVER, SETTLED, 190 * MS), 10);
	for (uint64_t time = 190 * MS; time < 221 * MS; time += MS)
		EQUAL(cells_between(sim, SIM_SERVER, time, time + MS), 2);
	finish_clean(sim);
}

static void drop_a_dummy(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
			 uint64_t index, struct sim_fate *fate)
{
	fate->copies = !(packet->from == SIM_SERVER && packet->time == ANCHOR + 45 * MS);
}

TEST(a_lost_dummy_adds_one_slot)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.network.meddle = drop_a_dummy;
	sim = fetch(&config, GET, STEPS(READ(100), INDICATE(9), WRITE(1), CLOSE));
	EQUAL(server_cells(sim), 8 + 1 + 4 + 1);
	EQUAL(PUBLIC(sim, SIM_SERVER, retransmissions), 1);
	finish_clean(sim);
}

TEST(a_stalled_client_still_gives_a_whole_grid_step)
{
	struct sim_config config = exchanges();
	struct sim *sims[2];
	const struct sim_step *clients[] = {
		STEPS(WRITE(100), READ_ALL, CLOSE),
		STEPS(WRITE(100), READ_ALL, WAIT(10 * MS), CLOSE),
	};
	const struct sim_step *server = STEPS(READ(100), WRITE(10), CLOSE);

	for (int i = 0; i < 2; i++) {
		sims[i] = start(&config);
		sim_connect(sims[i], SETTLED, clients[i], server);
		sim_run(sims[i], 128 * MS);
		sims[i]->nodes[SIM_CLIENT].stalled_until = 137 * MS;
		sim_run(sims[i], SECOND);
		EQUAL(PUBLIC(sims[i], SIM_CLIENT, late_batches), 1);
	}
	CHECK(same_trace(sims[0], sims[1]));
	finish_clean(sims[0]);
	finish_clean(sims[1]);
}

TEST(a_stall_in_an_empty_epoch_is_counted_if_it_delays_cells)
{
	for (uint64_t delays = 0; delays < 2; delays++) {
		struct sim_config config = exchanges();
		struct sim *sim = start(&config);
		struct sim_node *server = &sim->nodes[SIM_SERVER];
		uint64_t decide = ANCHOR / MS + 10;

		sim_connect(sim, SETTLED, GET, STEPS(READ(100), INDICATE(9), CLOSE));
		sim_run(sim, decide * MS - 1);
		EQUAL(hp_prepare(server->engine, decide, server->batch, server->buffer), 0);
		/* The reply is due 20 epochs on. */
		hp_finish(server->engine, decide + (delays ? 30 : 10));
		sim_run(sim, SECOND);
		EQUAL(PUBLIC(sim, SIM_SERVER, late_batches), delays);
		finish_clean(sim);
	}
}

TEST(a_reload_keeps_flows_and_tells_the_client)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, SETTLED,
		    STEPS(WRITE(1), READ(1), UNTIL(SECOND), WRITE(30000), READ_ALL, CLOSE),
		    STEPS(READ(1), WRITE(1), READ(30000), WRITE(40000), CLOSE));
	sim_run(sim, 500 * MS);
	sim->config.shape.usual.request_cells = 22;
	sim->config.shape.usual.cells = 30;
	EQUAL(sim_reload(sim), PACER_OK);
	CHECK(sim_finish(sim, 2 * SECOND));
	check_whole(sim->connections[0]);
	EQUAL(departures(sim), 0);
	EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 1);
	finish_clean(sim);
}

TEST(a_bad_schedule_is_refused_and_changes_nothing)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);
	struct pacer_class classes[65];

	for (uint32_t i = 0; i < 65; i++)
		classes[i] = (struct pacer_class){ i + 1, 20000, 1, 1000 };
	sim->config.classes = classes;
	sim->config.class_count = 65;
	EQUAL(sim_reload(sim), PACER_TOO_MANY);
	sim->config.class_count = 2;
	classes[1].id = 1;
	EQUAL(sim_reload(sim), PACER_BAD_VALUE);
	classes[1] = (struct pacer_class){ 2, 10000, 1, 1000 };
	EQUAL(sim_reload(sim), PACER_BAD_VALUE);
	classes[1] = (struct pacer_class){ 2, 20000, 6000, 1000 };
	EQUAL(sim_reload(sim), PACER_TOO_LARGE);
	EQUAL(sim_command(sim, SIM_SERVER, &(struct pacer_command){ .op = PACER_OP_COMMIT }),
	      PACER_BAD_COMMAND);
	sim_connect(sim, SETTLED, GET, STEPS(READ(100), INDICATE(7), CLOSE));
	sim_run(sim, SECOND);
	EQUAL(server_cells(sim), 72 + 4 + 1);
	finish_clean(sim);
}
