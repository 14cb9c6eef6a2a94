/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The transport on wide-area paths: narrow, long, lossy, reordering, and broken for large packets.
 */
#include "check.h"

#define CELL_BITS ((PACER_CELL_STOCK + 28) * 8ull)
#define CELL_NS(mbit) (CELL_BITS * 1000 / (mbit))
#define MILLION 1000000

/* A drop-tail bottleneck on the way from the server. */
struct link {
	uint64_t cell_ns, queue_ns;
	uint32_t late; /* per million, by 8 ms */
	uint64_t busy_until, state;
	uint64_t dropped, waited, passed;
};

static void bottleneck(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate)
{
	struct link *link = sim->config.context;
	uint64_t wait = link->busy_until > packet->time ? link->busy_until - packet->time : 0;

	if (packet->from == SIM_CLIENT || !fate->copies)
		return;
	if (wait > link->queue_ns) {
		link->dropped++;
		fate->copies = 0;
		return;
	}
	wait += link->cell_ns * (packet->length + 28) / (PACER_CELL_STOCK + 28);
	link->busy_until = packet->time + wait;
	link->waited += wait;
	link->passed++;
	fate->delay[0] += wait + (draw(&link->state, 1, MILLION) <= link->late ? 8 * MS : 0);
}

static struct sim *over(struct link *link, uint64_t cover_mbit, uint64_t rtt, uint32_t loss)
{
	struct sim_config config = cover(CELL_NS(cover_mbit), 10 * MS, 0);

	config.limits[SIM_SERVER].in_flight = 16384;
	config.limits[SIM_SERVER].cells_per_epoch = 256;
	config.network = (struct sim_network){
		.seed = current_seed, .latency = rtt / 2, .loss = loss, .meddle = bottleneck
	};
	config.context = link;
	return start(&config);
}

/* New slots that left in the next few seconds, as a percentage of a rate. */
static uint64_t share_of(struct sim *sim, uint64_t mbit, uint64_t seconds)
{
	uint64_t before =
		PUBLIC(sim, SIM_SERVER, cells_sent) - PUBLIC(sim, SIM_SERVER, retransmissions);

	sim_run(sim, sim->now + seconds * SECOND);
	return (PUBLIC(sim, SIM_SERVER, cells_sent) - PUBLIC(sim, SIM_SERVER, retransmissions) -
		before) *
	       CELL_NS(mbit) / (seconds * SECOND / 100);
}

static uint32_t trouble(struct sim *sim, enum sim_side side)
{
	return sim_status(sim, side, 0).trouble;
}

TEST(cover_fills_a_long_lossy_path)
{
	static const uint64_t rtts[] = { 20 * MS, 60 * MS, 200 * MS };
	static const uint32_t losses[] = { 0, 5000, 20000 };

	for (current_seed = 0; current_seed < 9; current_seed++) {
		uint64_t rtt = rtts[current_seed / 3], share;
		struct link link = { .cell_ns = CELL_NS(30), .queue_ns = rtt };
		struct sim *sim = over(&link, 60, rtt, losses[current_seed % 3]);

		sim_run(sim, 4 * SECOND);
		link.dropped = link.waited = link.passed = 0;
		share = share_of(sim, 30, 12);
		CHECK(share >= 90);
		CHECK(link.dropped < link.passed / 100);
		EQUAL(trouble(sim, SIM_SERVER), PACER_TROUBLE_SLOW_OUT);
		EQUAL(trouble(sim, SIM_CLIENT), PACER_TROUBLE_SLOW_IN);
		sim_destroy(sim);
	}
}

/* Each host loses its CPU again and again: mostly for a time slice, and now and then for several.
 */
static void run_busy(struct sim *sim, uint64_t until)
{
	uint64_t state = sim->now;

	while (sim->now < until) {
		for (struct sim_node *node = sim->nodes; node < sim->nodes + 2; node++) {
			if (node->stalled_until < sim->now)
				node->stalled_until =
					sim->now +
					draw(&state, 0, draw(&state, 0, 19) ? 8 : 30) * MS;
		}
		sim_run(sim, sim->now + MS);
	}
}

TEST(busy_hosts_fill_a_short_path)
{
	for (current_seed = 0; current_seed < 6; current_seed++) {
		struct link link = { .cell_ns = CELL_NS(50), .queue_ns = 20 * MS };
		struct sim *sim = over(&link, 51, 20 * MS, 10000 * (current_seed % 3));

		run_busy(sim, 2 * SECOND + current_seed * MS);
		link.passed = link.dropped = 0;
		run_busy(sim, sim->now + 10 * SECOND);
		CHECK(link.passed * link.cell_ns >= 9 * SECOND);
		CHECK(link.dropped < link.passed / 20);
		sim_destroy(sim);
	}
}

TEST(lateness_moves_no_schedule_on_a_path_that_once_was_full)
{
	struct link link = { .cell_ns = CELL_NS(10), .queue_ns = 100 * MS };
	struct sim *sim = over(&link, 20, 20 * MS, 0);
	uint64_t sent;

	sim_run(sim, 3 * SECOND);
	link.cell_ns = CELL_NS(1000);
	sim_run(sim, 8 * SECOND);
	sent = PUBLIC(sim, SIM_SERVER, cells_sent);
	run_busy(sim, 13 * SECOND);
	sim_run(sim, 8 * SECOND + 10000 * CELL_NS(20));
	EQUAL(PUBLIC(sim, SIM_SERVER, cells_sent) - sent, 10000);
	sim_destroy(sim);
}

TEST(loss_does_not_slow_cover_that_the_path_can_carry)
{
	for (current_seed = 0; current_seed < 3; current_seed++) {
		struct link link = { .cell_ns = CELL_NS(50), .queue_ns = 100 * MS };
		struct sim *sim = over(&link, 20, 100 * MS, 10000 * (current_seed + 1));

		sim_run(sim, 3 * SECOND);
		for (int i = 0; i < 5; i++)
			CHECK(share_of(sim, 20, 2) >= 99);
		EQUAL(trouble(sim, SIM_SERVER) | trouble(sim, SIM_CLIENT), 0);
		sim_destroy(sim);
	}
}

TEST(cover_yields_to_congestion_and_comes_back)
{
	/* Queues of a tenth of a round trip, of one, and of more than any window. */
	static const uint64_t queues[] = { 4 * MS, 40 * MS, 100 * SECOND };

	for (current_seed = 0; current_seed < 3; current_seed++) {
		struct link link = { .cell_ns = CELL_NS(100), .queue_ns = queues[current_seed] };
		struct sim *sim = over(&link, 40, 40 * MS, 0);
		uint64_t share;

		sim_run(sim, 2 * SECOND);
		link.cell_ns = CELL_NS(10);
		sim_run(sim, 8 * SECOND);
		link.dropped = link.waited = link.passed = 0;
		share = share_of(sim, 10, 5);
		CHECK(share >= 85);
		CHECK(link.dropped < link.passed / 15);
		CHECK(link.waited < 60 * MS * link.passed);
		link.cell_ns = CELL_NS(100);
		sim_run(sim, sim->now + 3 * SECOND);
		CHECK(share_of(sim, 40, 2) >= 99);
		EQUAL(trouble(sim, SIM_SERVER) | trouble(sim, SIM_CLIENT), 0);
		sim_destroy(sim);
	}
}

TEST(reordering_is_not_loss)
{
	for (current_seed = 0; current_seed < 2; current_seed++) {
		struct link link = { .cell_ns = CELL_NS(200), .queue_ns = 50 * MS, .late = 30000 };
		struct sim *sim = over(&link, 50, current_seed ? 40 * MS : 4 * MS, 0);
		uint64_t resent;

		sim_run(sim, 2 * SECOND);
		resent = PUBLIC(sim, SIM_SERVER, retransmissions);
		CHECK(share_of(sim, 50, 3) >= 99);
		EQUAL(PUBLIC(sim, SIM_SERVER, retransmissions), resent);
		sim_destroy(sim);
	}
}

static void drop_large(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->from != current_seed % 2 || packet->length == PACER_SHORT_CELL;
}

static void drop_all(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		     uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->from != current_seed % 2;
}

TEST(both_ends_name_a_path_that_drops_large_packets_one_way)
{
	for (current_seed = 0; current_seed < 4; current_seed++) {
		struct sim_config config = current_seed / 2 ? cover(MS, 5 * MS, 0) : exchanges();
		enum sim_side from = current_seed % 2;
		struct sim *sim = start(&config);

		sim_run(sim, SECOND);
		sim->config.network.meddle = drop_large;
		sim_run(sim, 11 * SECOND);
		EQUAL(sim_status(sim, from, 0).state, PACER_STATE_SILENT);
		EQUAL(sim_status(sim, !from, 0).state, PACER_STATE_SILENT);
		EQUAL(trouble(sim, from), PACER_TROUBLE_MTU_OUT);
		EQUAL(trouble(sim, !from), PACER_TROUBLE_MTU_IN);
		sim->config.network.meddle = NULL;
		sim_run(sim, 13 * SECOND);
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
			EQUAL(sim_status(sim, side, 0).state, PACER_STATE_UP);
			EQUAL(trouble(sim, side), 0);
		}
		sim->config.network.meddle = drop_all;
		sim_run(sim, 25 * SECOND);
		EQUAL(trouble(sim, from) | trouble(sim, !from), 0);
		sim_destroy(sim);
	}
}
