// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "scenario.h"

#include <stdlib.h>

#include "base.h"

#define MOST_EPOCHS 500
#define UNKNOWN_CLASS 99

/* What is being drawn. */
struct draft {
	struct scenario *scenario;
	uint64_t random;
	uint64_t epoch;
	uint64_t start; /* of the latest connection */
	uint32_t payload;
	bool harsh;
	bool orderly; /* all fits its class, and waits for its cue */
	struct sim_step *next[2];
};

static uint64_t between(struct draft *draft, uint64_t least, uint64_t most)
{
	return least + sim_random(&draft->random) % (most - least + 1);
}

static bool one_in(struct draft *draft, unsigned int n)
{
	return !between(draft, 0, n - 1);
}

/* Whole epochs, or any time between: the two round differently. */
static uint64_t epochs(struct draft *draft, uint64_t least, uint64_t most)
{
	if (one_in(draft, 2))
		return between(draft, least, most) * draft->epoch;
	return between(draft, least * draft->epoch, most * draft->epoch);
}

static uint32_t draw_spacing(struct draft *draft)
{
	return draft->epoch * between(draft, 1, 12) / (one_in(draft, 2) ? 8 : 23);
}

static struct pacer_timing draw_timing(struct draft *draft)
{
	struct pacer_timing timing;

	timing.request_cells = between(draft, 1, 4);
	timing.decide_us = epochs(draft, 0, 4) / SIM_US;
	timing.delay_us = timing.decide_us + 1 + epochs(draft, 0, 3) / SIM_US;
	timing.cells = between(draft, 1, 6);
	timing.spacing_ns = draw_spacing(draft);
	return timing;
}

static void draw_shape(struct draft *draft)
{
	struct sim_config *config = &draft->scenario->config;
	struct pacer_shape *shape = &config->shape;
	unsigned int i;

	shape->grid_us = epochs(draft, 1, 6) / SIM_US;
	if (one_in(draft, 5)) {
		shape->mode = PACER_MODE_COVER;
		shape->up_ns = 3 * draw_spacing(draft) + draft->epoch / 2;
		shape->down_ns = 2 * draw_spacing(draft) + draft->epoch / 4;
		shape->burst_us = one_in(draft, 3) ? 0 : epochs(draft, 2, 16) / SIM_US;
		return;
	}
	shape->flags = draft->harsh && one_in(draft, 4) ? PACER_SHAPE_RESET : 0;
	shape->max_part = between(draft, 1, 16);
	shape->first = draw_timing(draft);
	shape->usual = draw_timing(draft);
	for (i = 0; i < SCENARIO_CLASSES; i++) {
		struct pacer_class *class = &draft->scenario->classes[i];

		class->id = i + 1;
		class->delay_us = shape->usual.decide_us + 1 + epochs(draft, 0, 5) / SIM_US;
		class->cells = between(draft, 1, 8 << i);
		class->spacing_ns = draw_spacing(draft);
	}
	config->classes = draft->scenario->classes;
	config->class_count = SCENARIO_CLASSES;
}

/* Last, so that the applications are drawn as for exchanges, with no regard for these rounds. */
static void draw_visits(struct draft *draft)
{
	struct sim_config *config = &draft->scenario->config;
	struct pacer_class *part = draft->scenario->classes;
	uint32_t id, rounds;

	config->shape.mode = PACER_MODE_VISITS;
	config->shape.flags = 0;
	/* A turn counts from a cell's arrival, which the record of a stalled end gives too late. */
	draft->scenario->stall_until = draft->scenario->stall_from;
	config->shape.burst_us = between(draft, 0, 30) * 1000;
	config->peer.keepalive_ms = epochs(draft, 8, 40) / SIM_MS;
	for (id = 0; id <= SCENARIO_CLASSES; id++) {
		for (rounds = between(draft, 1, 3); rounds; rounds--) {
			part->id = id;
			part->delay_us = config->shape.usual.decide_us + 1;
			part->delay_us += epochs(draft, 0, 3) / SIM_US;
			part->cells = between(draft, 1, 3 << id);
			part++->spacing_ns = draw_spacing(draft);
			part->id = id;
			part->delay_us = epochs(draft, 0, 5) / SIM_MS * 1000;
			part++->cells = between(draft, 1, 4);
		}
	}
	config->class_count = part - draft->scenario->classes;
}

static void add(struct draft *draft, enum sim_side side, enum sim_op op, uint64_t value)
{
	*draft->next[side]++ = (struct sim_step){ op, value };
}

static bool strays(struct draft *draft, unsigned int n)
{
	return !draft->orderly && one_in(draft, n);
}

/* Mostly within the time allowed. A long one outlasts the server's doubling looks. */
static void dawdle(struct draft *draft, enum sim_side side, uint64_t allowed)
{
	uint64_t most = strays(draft, 6) ? (one_in(draft, 5) ? 200 : 25) * draft->epoch : allowed;

	add(draft, side, SIM_WAIT, between(draft, 0, most));
}

/* Sizes crowd around the part's capacity. Returns how many bytes are written. */
static uint64_t write_message(struct draft *draft, enum sim_side side, uint32_t cells)
{
	uint64_t capacity = (uint64_t)cells * draft->payload, size, first;

	if (strays(draft, 5))
		size = capacity + (one_in(draft, 3) ? 1 : between(draft, 1, 12 * draft->payload));
	else
		size = one_in(draft, 4) ? capacity : between(draft, 1, capacity);
	if (draft->harsh && one_in(draft, 6))
		size += 40000;
	first = one_in(draft, 3) ? between(draft, 0, size) : size;
	add(draft, side, SIM_WRITE, first);
	if (first < size) {
		dawdle(draft, side, draft->epoch / 2);
		add(draft, side, SIM_WRITE, size - first);
	}
	return size;
}

static void draw_exchange(struct draft *draft, bool first)
{
	const struct pacer_shape *shape = &draft->scenario->config.shape;
	const struct pacer_timing *timing = first ? &shape->first : &shape->usual;
	uint32_t id = between(draft, 0, draft->scenario->config.class_count);
	uint32_t cells = id ? draft->scenario->classes[id - 1].cells : timing->cells;
	uint64_t size;

	/* Else the server speaks first. */
	if (!first || !one_in(draft, 8)) {
		size = write_message(draft, SIM_CLIENT, timing->request_cells);
		add(draft, SIM_SERVER, SIM_READ, strays(draft, 8) ? size / 2 : size);
	}
	dawdle(draft, SIM_SERVER, timing->decide_us * SIM_US);
	if (id)
		add(draft, SIM_SERVER, SIM_INDICATE, strays(draft, 10) ? UNKNOWN_CLASS : id);
	size = write_message(draft, SIM_SERVER, cells);
	if (!strays(draft, 8))
		add(draft, SIM_CLIENT, SIM_READ, size);
	dawdle(draft, SIM_CLIENT, shape->grid_us * SIM_US);
}

static void draw_connection(struct draft *draft, unsigned int index)
{
	unsigned int exchanges = between(draft, 1, 3), i;
	enum sim_side closer = between(draft, SIM_CLIENT, SIM_SERVER);

	draft->start += epochs(draft, 0, one_in(draft, 2) ? 2 : 30);
	draft->scenario->starts[index] = draft->start;
	for (i = SIM_CLIENT; i <= SIM_SERVER; i++)
		draft->next[i] = draft->scenario->scripts[index][i];
	for (i = 0; i < exchanges; i++)
		draw_exchange(draft, !i);
	if (draft->harsh && one_in(draft, 3))
		add(draft, closer, SIM_RESET, 0);
	add(draft, closer, SIM_SHUTDOWN, 0);
	add(draft, closer, SIM_READ_ALL, 0);
	add(draft, !closer, SIM_READ_ALL, 0);
	dawdle(draft, !closer, draft->epoch);
	add(draft, !closer, SIM_SHUTDOWN, 0);
}

void scenario_draw(struct scenario *scenario, uint64_t seed, bool harsh)
{
	static const uint64_t epoch_ms[] = { 1, 2, 5, 10, 10, 20, 20, 25 };
	struct draft draft = { .scenario = scenario, .random = seed, .harsh = harsh };
	struct sim_config *config = &scenario->config;
	uint32_t cell = PACER_CELL_MIN;
	unsigned int i;

	*scenario = (struct scenario){ .config = sim_defaults() };
	draft.epoch = epoch_ms[between(&draft, 0, 7)] * SIM_MS;
	draft.orderly = one_in(&draft, 4);
	draw_shape(&draft);
	/* The model has no credit. With large cells it agrees only if what fits never lacks any. */
	if (draft.orderly && !harsh && config->shape.mode == PACER_MODE_EXCHANGES &&
	    one_in(&draft, 2))
		cell = one_in(&draft, 4) ? PACER_CELL_MAX : PACER_CELL_STOCK;
	draft.payload = cell - PACER_CELL_OVERHEAD;
	for (i = SIM_CLIENT; i <= SIM_SERVER; i++) {
		struct pacer_limits *limits = &config->limits[i];

		config->epoch_ns[i] = draft.epoch;
		limits->cell = cell;
		limits->cells_per_epoch = one_in(&draft, 4) ? between(&draft, 4, 8) : 64;
		limits->flows = SCENARIO_CONNECTIONS - (harsh && one_in(&draft, 4));
		limits->classes = SCENARIO_PARTS;
		limits->tx_blocks = limits->rx_blocks = harsh ? PACER_BLOCKS_MIN : cell;
		limits->in_flight = 256;
	}
	config->seed = config->network.seed = seed;
	config->network.latency = epochs(&draft, 0, 3);
	config->network.jitter = one_in(&draft, 2) ? epochs(&draft, 0, 4) : 0;
	config->network.loss = between(&draft, 10000, one_in(&draft, 4) ? 250000 : 80000);
	config->network.duplication = between(&draft, 0, 50000);
	if (harsh && one_in(&draft, 2))
		config->socket_buffer = 2048;
	/* Only runs with long epochs last until a session is replaced. */
	if (!harsh && draft.epoch >= 20 * SIM_MS && seed % 4 == 0)
		sim_use_identities(config, draft.epoch / SIM_US, 1);
	scenario->stalled = between(&draft, SIM_CLIENT, SIM_SERVER);
	scenario->stall_from = epochs(&draft, 10, 80);
	scenario->stall_until =
		scenario->stall_from + (one_in(&draft, 3) ? epochs(&draft, 1, 15) : 0);
	scenario->connections = between(&draft, 1, SCENARIO_CONNECTIONS);
	for (i = 0; i < scenario->connections; i++)
		draw_connection(&draft, i);
	if (one_in(&draft, 3)) {
		config->load.running = between(&draft, 1, 2);
		config->load.interval_ns = one_in(&draft, 3) ? 0 : epochs(&draft, 0, 12);
	}
	if (config->shape.mode == PACER_MODE_EXCHANGES && cell == PACER_CELL_MIN && seed % 6 == 1)
		draw_visits(&draft);
}

void scenario_run(struct scenario *scenario)
{
	uint64_t epoch = scenario->config.epoch_ns[SIM_CLIENT];
	struct sim *sim = sim_create(&scenario->config);
	unsigned int i;

	if (!sim)
		exit(EXIT_FAILURE);
	scenario->sim = sim;
	for (i = 0; i < scenario->connections; i++)
		sim_connect(sim, scenario->starts[i], scenario->scripts[i][SIM_CLIENT],
			    scenario->scripts[i][SIM_SERVER]);
	sim_run(sim, scenario->stall_from);
	sim->nodes[scenario->stalled].stalled_until = scenario->stall_until;
	sim_finish(sim, MOST_EPOCHS * epoch);
	/* For the closing exchanges. */
	sim_run(sim, sim->now + 25 * epoch);
	sim_destroy(sim);
}
