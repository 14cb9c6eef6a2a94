/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The exact shapes of cover and bursts, and the epoch's budget. */
#include "check.h"

TEST(cover_keeps_its_rate)
{
	struct sim_config config = cover(300000, 7000000, 0);
	struct sim *sim = start(&config);

	sim_run(sim, 4 * SECOND);
	EQUAL(cells_between(sim, SIM_SERVER, SECOND, 3100 * MS), 7000);
	EQUAL(cells_between(sim, SIM_CLIENT, SECOND, 3100 * MS), 300);
	for (size_t i = 0; i < sim->trace_length; i++)
		CHECK(sim->trace[i].length == PACER_CELL_STOCK ||
		      sim->trace[i].length == PACER_SHORT_CELL);
	finish_clean(sim);
}

static void lose_one(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		     uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->from == SIM_CLIENT || packet->length == PACER_SHORT_CELL ||
		       (packet->time + 2 * MS) / (2 * MS) != 3 * SECOND / (2 * MS);
}

TEST(slow_cover_is_acknowledged_by_fours_and_a_gap_at_once)
{
	struct sim_config config = cover(2000000, SECOND, 0);
	struct sim *sim;
	uint64_t shorts;

	config.network.meddle = lose_one;
	sim = start(&config);
	sim_run(sim, SECOND / 2);
	shorts = PUBLIC(sim, SIM_CLIENT, short_cells_sent);
	sim_run(sim, 5 * SECOND / 2);
	EQUAL(PUBLIC(sim, SIM_CLIENT, short_cells_sent) - shorts, 250);
	sim_run(sim, 3 * SECOND + 12 * MS);
	EQUAL(PUBLIC(sim, SIM_SERVER, retransmissions), 1);
	sim_destroy(sim);
}

TEST(a_late_host_moves_no_schedule)
{
	struct sim_config config = cover(300000, 7000000, 0);
	struct sim *idle = start(&config), *busy = start(&config);
	uint64_t state = 1;

	while (busy->now < 4 * SECOND) {
		sim_run(busy, (busy->now ?: SETTLED) + draw(&state, 1, 30) * MS);
		busy->nodes[SIM_SERVER].stalled_until = busy->now + draw(&state, 1, 18) * MS;
	}
	sim_run(busy, 5 * SECOND);
	sim_run(idle, 5 * SECOND);
	CHECK(PUBLIC(busy, SIM_SERVER, late_batches) > 100);
	EQUAL(cells_between(busy, SIM_SERVER, 0, HP_NEVER),
	      cells_between(idle, SIM_SERVER, 0, HP_NEVER));
	for (uint64_t time = 4100 * MS; time < 4200 * MS; time += MS)
		EQUAL(cells_between(busy, SIM_SERVER, time, time + MS),
		      cells_between(idle, SIM_SERVER, time, time + MS));
	sim_destroy(idle);
	sim_destroy(busy);
}

static struct sim *burst_fetch(uint64_t think, uint64_t bytes)
{
	struct sim_config config = cover(1000000, 10000000, 500000);
	struct sim *sim = start(&config);

	sim_connect(sim, SETTLED, STEPS(WRITE(100), READ_ALL, CLOSE),
		    STEPS(READ(100), WAIT(think), WRITE(bytes), CLOSE));
	sim_run(sim, 2900 * MS);
	check_whole(sim->connections[0]);
	return sim;
}

TEST(a_burst_runs_whole_steps)
{
	struct sim *small = burst_fetch(0, 1), *large = burst_fetch(50 * MS, 200000);

	EQUAL(cells_between(small, SIM_SERVER, SETTLED, HP_NEVER), 500);
	EQUAL(cells_between(small, SIM_CLIENT, SETTLED, HP_NEVER), 50);
	CHECK(same_trace(small, large));
	EQUAL(departures(small) + departures(large), 0);
	finish_clean(small);
	finish_clean(large);
}

TEST(bytes_in_the_last_half_renew_a_burst)
{
	struct sim *slow = burst_fetch(300 * MS, 1), *large = burst_fetch(0, 900000);

	EQUAL(cells_between(slow, SIM_SERVER, SETTLED, HP_NEVER), 1000);
	CHECK(same_trace(slow, large));
	EQUAL(PUBLIC(slow, SIM_CLIENT, renewed_bursts), 1);
	EQUAL(PUBLIC(slow, SIM_SERVER, renewed_bursts), 1);
	finish_clean(slow);
	finish_clean(large);
}

TEST(a_server_starts_a_burst_and_a_close_one_counts_as_renewed)
{
	struct sim *soon = burst_fetch(700 * MS, 1), *later = burst_fetch(1500 * MS, 1);

	EQUAL(PUBLIC(soon, SIM_SERVER, renewed_bursts), 1);
	EQUAL(PUBLIC(later, SIM_SERVER, renewed_bursts), 0);
	EQUAL(cells_between(later, SIM_SERVER, SECOND, HP_NEVER), 500);
	EQUAL(cells_between(later, SIM_CLIENT, SECOND, HP_NEVER), 50);
	finish_clean(soon);
	finish_clean(later);
}

/* Holds the server's step until the client's is long over, and then the client's next likewise. */
static void hold_steps(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate)
{
	uint64_t from = (packet->from == SIM_SERVER ? 150 : 1000) * MS;
	uint64_t until = (packet->from == SIM_SERVER ? 1300 : 2500) * MS;

	if (packet->length != PACER_SHORT_CELL && packet->time >= from && packet->time < until)
		fate->delay[0] = until - packet->time;
}

TEST(a_burst_that_the_network_forces_is_counted)
{
	for (uint64_t large = 0; large < 2; large++) {
		struct sim_config config = cover(1000000, 10000000, 500000);
		struct sim *sim;

		config.network.meddle = hold_steps;
		sim = start(&config);
		sim_connect(sim, SETTLED, STEPS(WRITE(100), SHUTDOWN, READ_ALL, CLOSE),
			    STEPS(READ_ALL, WRITE(large ? 100000 : 1), CLOSE));
		sim_run(sim, 6 * SECOND);
		EQUAL(PUBLIC(sim, SIM_CLIENT, bursts), 1 + large);
		EQUAL(PUBLIC(sim, SIM_CLIENT, renewed_bursts), large);
		finish_clean(sim);
	}
}

TEST(tunnels_share_an_epochs_budget_evenly)
{
	struct sim_config config = cover(50000, 50000000, 0);
	struct sim *sim;
	uint64_t time = 0, in_epoch = 0;

	config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = 5;
	config.limits[SIM_SERVER].cells_per_epoch = 30;
	sim = start(&config);
	sim_run(sim, SECOND);
	for (size_t i = 0; i < sim->trace_length; i++) {
		if (sim->trace[i].from != SIM_SERVER)
			continue;
		in_epoch = sim->trace[i].time == time ? in_epoch + 1 : 1;
		time = sim->trace[i].time;
		CHECK(in_epoch <= 30);
	}
	for (uint32_t i = 0; i < 5; i++) {
		uint64_t cells = sim_status(sim, SIM_SERVER, i).cells_sent;

		CHECK(cells > 5400 && cells < 6400);
	}
	CHECK(PUBLIC(sim, SIM_SERVER, full_epochs) > 900);
	sim_destroy(sim);
}

TEST(reservations_refuse_oversubscription)
{
	struct sim_config config = sim_defaults();
	struct hp_budget cost = hp_budget_of(&config.limits[0], config.cipher);
	struct hp_budget left = { 3 * cost.memory, 3 * cost.flows, 2 * cost.cells_per_epoch };

	CHECK(hp_budget_take(&left, &cost) && hp_budget_take(&left, &cost));
	CHECK(!hp_budget_take(&left, &cost));
	EQUAL(left.memory, cost.memory);
	hp_budget_return(&left, &cost);
	CHECK(hp_budget_take(&left, &cost));
	config.limits[0].flows = PACER_FLOWS_MAX + 1;
	EQUAL(hp_size(&config.limits[0], config.cipher), 0);
}
