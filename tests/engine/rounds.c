/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Rounds. The simulator's client is the front end: tunnel 0 leads to its backend, and on tunnel 1
 * it is the server, of a viewer who lives with the backend.
 */
#include "check.h"

#define ANCHOR (211 * MS)
#define FLOOR_NS (1000 * MS)

static struct sim_app viewer;

static void command(struct sim *sim, enum sim_side side, struct pacer_command given)
{
	EQUAL(sim_command(sim, side, &given), PACER_OK);
}

static void commit(struct sim *sim, enum sim_side side, struct pacer_shape shape,
		   struct pacer_rounds rounds)
{
	command(sim, side, (struct pacer_command){ .op = PACER_OP_BEGIN });
	command(sim, side, (struct pacer_command){ .op = PACER_OP_SHAPE, .shape = shape });
	command(sim, side, (struct pacer_command){ .op = PACER_OP_ROUNDS, .rounds = rounds });
	command(sim, side, (struct pacer_command){ .op = PACER_OP_COMMIT });
}

/* The front end talks to its backend from just after the viewer's one request has its anchor. */
static struct sim *serve(struct pacer_rounds rounds, uint32_t loss, const struct sim_step *front,
			 const struct sim_step *backend)
{
	struct sim_config config = cover(FLOOR_NS, FLOOR_NS, 0);
	struct pacer_shape shape = sim_defaults().shape;
	struct pacer_peer peer = { .tunnel = 1, .role = PACER_ROLE_SERVER, .key = { 1 } };
	struct sim *sim;

	config.limits[SIM_CLIENT].tunnels = config.limits[SIM_SERVER].tunnels = 2;
	sim = start(&config);
	shape.first.request_cells = 1;
	shape.first.cells = 30;
	commit(sim, SIM_SERVER, config.shape, (struct pacer_rounds){ .spacing_ns = 100000 });
	commit(sim, SIM_CLIENT, shape, rounds);
	command(sim, SIM_CLIENT, (struct pacer_command){ .op = PACER_OP_PEER, .peer = peer });
	peer.role = PACER_ROLE_CLIENT;
	peer.server = sim->nodes[SIM_CLIENT].address;
	command(sim, SIM_SERVER, (struct pacer_command){ .op = PACER_OP_PEER, .peer = peer });
	sim_run(sim, 2 * SETTLED);
	sim->config.network.loss = loss;
	viewer = (struct sim_app){ 0 };
	viewer.flow = gp_accept(sim->nodes[SIM_SERVER].gpace, 1, 0, &viewer);
	if (front)
		sim_connect(sim, ANCHOR, front, backend);
	return sim;
}

static uint64_t link_cells(const struct sim *sim, enum sim_side from, uint64_t begin, uint64_t end)
{
	uint64_t count = 0;

	for (const struct sim_packet *packet = sim->trace; packet < sim->trace + sim->trace_length;
	     packet++)
		count += !packet->tunnel && packet->from == from && packet->time >= begin &&
			 packet->time < end && packet->length != PACER_SHORT_CELL;
	return count;
}

static const struct pacer_rounds three = { .count = 3,
					   .after_us = 2000,
					   .every_us = 10000,
					   .request_cells = 2,
					   .delay_us = 3000,
					   .cells = 5 };

#define ASK WRITE(100), READ(5 * PAYLOAD)
#define ANSWER READ(100), WAIT(2 * MS), WRITE(5 * PAYLOAD)

TEST(rounds_follow_a_clients_anchor)
{
	struct sim *sim = serve(three, 0, STEPS(ASK, ASK, ASK), STEPS(ANSWER, ANSWER, ANSWER));

	sim_run(sim, ANCHOR + 32 * MS);
	EQUAL(link_cells(sim, SIM_CLIENT, SETTLED, ANCHOR + 2 * MS), 0);
	for (uint64_t at = ANCHOR + 2 * MS; at < sim->now; at += 10 * MS) {
		EQUAL(link_cells(sim, SIM_CLIENT, at, at + 3 * MS), 2);
		EQUAL(link_cells(sim, SIM_CLIENT, at + 3 * MS, at + 10 * MS), 1);
		EQUAL(link_cells(sim, SIM_SERVER, at, at + 5 * MS), 0);
		EQUAL(link_cells(sim, SIM_SERVER, at + 5 * MS, at + 10 * MS), 5);
	}
	EQUAL(sim->connections[0]->apps[SIM_CLIENT].read, 15 * PAYLOAD);
	sim_destroy(sim);
}

TEST(rounds_may_be_as_large_as_the_clients_class)
{
	struct pacer_rounds one = three;
	struct sim *sim;

	one.count = 1;
	one.flags = PACER_ROUNDS_BY_CLASS;
	sim = serve(one, 0, NULL, NULL);
	sim_run(sim, ANCHOR + 35 * MS);
	EQUAL(link_cells(sim, SIM_CLIENT, SETTLED, ANCHOR + 12 * MS), 0);
	EQUAL(link_cells(sim, SIM_SERVER, SETTLED, HP_NEVER), 30 + 5);
	sim_destroy(sim);
}

TEST(a_backend_link_shows_neither_the_count_of_queries_nor_their_size_nor_their_time)
{
	for (uint32_t loss = 0; loss <= 200000; loss += 50000) {
		struct sim *none = serve(three, loss, NULL, NULL), *excess;

		sim_run(none, 60 * SECOND);
		excess = serve(
			three, loss, STEPS(ASK, ASK, ASK, ASK, CLOSE),
			STEPS(ANSWER, WAIT(15 * MS), ANSWER, ANSWER, ANSWER, READ_ALL, CLOSE));
		sim_run(excess, 60 * SECOND);
		CHECK(same_trace(none, excess));
		/* What the rounds had no room for came with the cover beneath. */
		EQUAL(excess->connections[0]->apps[SIM_CLIENT].read, 20 * PAYLOAD);
		CHECK(PUBLIC(excess, SIM_SERVER, round_cells) >= 15);
		sim_destroy(none);
		sim_destroy(excess);
	}
}
