/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "rig.h"

#include "base.h"

#define STEPS_MAX 200
#define CONNECTIONS_MAX 24
#define SCRIPT_STEPS 8
/* These two bound a run, so that a time-out means a hang. */
#define TIME_MAX (90 * SIM_SECOND)
#define PACKETS_MAX 1500

struct rig rig;

static const struct target *target;
static struct input *program;
static struct sim_step scripts[CONNECTIONS_MAX][2][SCRIPT_STEPS + 1];
static uint32_t losses[2]; /* a bit for each of a side's next packets */

static struct pacer_shape take_shape(struct input *input)
{
	struct pacer_shape shape = sim_defaults().shape;
	uint8_t choice = take_byte(input);

	shape.max_part = 32;
	shape.first.request_cells = 1 + choice / 4 % 4;
	shape.usual.cells = 1 + choice / 16 % 4;
	shape.flags = choice / 64;
	if (choice % 4 < 2)
		return shape;
	return (struct pacer_shape){
		.mode = PACER_MODE_COVER,
		.grid_us = 10000,
		.down_ns = 250000 << choice / 4 % 8,
		.up_ns = 250000 << choice / 32,
		.burst_us = choice % 2 * 30000,
	};
}

struct sim_config rig_config(struct input *input)
{
	static const struct pacer_class classes[] = {
		{ .id = 1, .delay_us = 11000, .cells = 1, .spacing_ns = 100000 },
		{ .id = 2, .delay_us = 15000, .cells = 60, .spacing_ns = 200000 },
		{ .id = 3, .delay_us = 30000, .cells = 8, .spacing_ns = 5000000 },
	};
	struct sim_config config = sim_defaults();

	config.shape = take_shape(input);
	config.classes = classes;
	config.class_count = config.shape.mode == PACER_MODE_EXCHANGES ? COUNT(classes) : 0;
	config.peer.rekey_log2 = 8;
	config.socket_buffer = 1 << 12;
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		uint8_t choice = take_byte(input);

		config.limits[side] = (struct pacer_limits){
			.version = PACER_ABI_VERSION,
			.cell = side == SIM_SERVER && choice % 2 ? PACER_CELL_MIN : RIG_CELL_MAX,
			.cells_per_epoch = 16 >> choice / 2 % 4,
			.tunnels = RIG_TUNNELS,
			.flows = 8 >> choice / 8 % 4,
			.classes = 8,
			.tx_blocks = PACER_BLOCKS_MIN,
			.rx_blocks = PACER_BLOCKS_MIN,
			.in_flight = choice & 32 ? 16 : 256,
		};
	}
	return config;
}

static void meddle(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		   uint64_t index, struct sim_fate *fate)
{
	int from = packet->from, greeting = !hp_get32(bytes);
	struct packet *kept =
		&rig.kept[from][greeting][rig.kept_count[from][greeting]++ % RIG_KEPT];

	kept->length = packet->length;
	memcpy(kept->bytes, bytes, packet->length);
	if (losses[from] & 1)
		fate->copies = 0;
	losses[from] >>= 1;
	if (target->sent)
		target->sent(program, from, (uint8_t *)bytes, packet->length);
}

struct packet rig_recall(struct input *input, enum sim_side from, bool greeting)
{
	uint32_t count = rig.kept_count[from][greeting], back = take_below(input, RIG_KEPT);

	if (!count)
		return (struct packet){ 0 };
	return rig.kept[from][greeting][(count - 1 - back % count) % RIG_KEPT];
}

static void run_for(uint64_t time)
{
	struct sim *sim = rig.sim;
	uint64_t end = hp_min(sim->now + time, TIME_MAX);

	while (sim->now < end && sim->trace_length < PACKETS_MAX)
		sim_run(sim, hp_min(end, sim->now + 50 * SIM_MS));
}

static void take_script(struct input *input, struct sim_step *steps)
{
	uint32_t count = take_below(input, SCRIPT_STEPS + 1);

	for (bool shut = false; count--; steps++) {
		static const enum sim_op ops[] = {
			SIM_WRITE, SIM_READ,	 SIM_WRITE,    SIM_READ,  SIM_WAIT,
			SIM_WRITE, SIM_INDICATE, SIM_SHUTDOWN, SIM_CLOSE, SIM_RESET,
		};
		uint64_t size;

		steps->op = ops[take_below(input, COUNT(ops))];
		size = take_byte(input);
		steps->value = steps->op == SIM_INDICATE ? size % 5
			       : steps->op == SIM_WAIT	 ? size * SIM_MS
							 : 1 + size * size * size / 64;
		if (shut && steps->op == SIM_WRITE)
			steps->op = SIM_READ_ALL;
		shut |= steps->op == SIM_SHUTDOWN;
		if (steps->op == SIM_CLOSE || steps->op == SIM_RESET)
			count = 0;
	}
	steps->op = SIM_END;
}

static void add_connection(struct input *input)
{
	size_t index = rig.sim->connection_count;
	struct sim_connection *connection;
	uint8_t choice = take_byte(input);

	if (index == CONNECTIONS_MAX)
		return;
	take_script(input, scripts[index][SIM_CLIENT]);
	take_script(input, scripts[index][SIM_SERVER]);
	connection = sim_connect(rig.sim, rig.sim->now, scripts[index][SIM_CLIENT],
				 scripts[index][SIM_SERVER]);
	connection->tunnel = choice % RIG_TUNNELS;
	connection->refused = choice >= 240;
}

static void upset(struct input *input)
{
	struct sim *sim = rig.sim;
	enum sim_side side = take_below(input, 2);

	switch (take_below(input, 8)) {
	case 0:
		REQUIRE(sim_restart(sim, side));
		break;
	case 1:
		sim->config.shape = take_shape(input);
		sim->config.class_count = sim->config.shape.mode == PACER_MODE_EXCHANGES ? 3 : 0;
		REQUIRE(sim_reload(sim) == PACER_OK || rig.lied);
		break;
	case 2:
		sim->nodes[side].stalled_until = sim->now + take_byte(input) * SIM_MS;
		break;
	case 3:
		sim->nodes[SIM_CLIENT].address.port++;
		sim->nodes[SIM_CLIENT].address.ip[0] += side;
		break;
	case 4:
		sim->config.network.jitter = take_below(input, 32) * SIM_MS;
		sim->config.network.duplication = side * 200000;
		break;
	case 5:
		sim->config.network.loss = take_below(input, 5) * 250000;
		break;
	default:
		take_bytes(input, &losses[side], sizeof(*losses));
	}
}

static void check_streams(void)
{
	for (size_t i = 0; i < rig.sim->connection_count; i++) {
		const struct sim_app *apps = rig.sim->connections[i]->apps;

		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
			REQUIRE(!apps[side].corrupt);
			REQUIRE(apps[side].delivered <= apps[!side].written);
			if (apps[side].got_fin)
				REQUIRE(apps[!side].shut &&
					apps[side].delivered == apps[!side].written);
		}
	}
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		REQUIRE(!sim_counters(rig.sim, side).secret.peer_faults);
		REQUIRE(!sim_counters(rig.sim, side).secret.ring_faults);
	}
}

static void check_all_comes_back(void)
{
	struct sim *sim = rig.sim;

	/* Each round has the engines look at the rings that the last one closed. */
	for (int round = 0; round < 3; round++) {
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++)
			sim_command(sim, side, &(struct pacer_command){ .op = PACER_OP_STOP });
		sim_run(sim, sim->now + 40 * SIM_MS);
	}
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		const struct gp_core *gpace = sim->nodes[side].gpace;
		struct pacer_counters counters = sim_counters(sim, side);

		REQUIRE(counters.open.flows_closed == counters.open.flows_opened);
		REQUIRE(hp_next_epoch(sim->nodes[side].engine) == HP_NEVER);
		if (target->scribbles && rig.lied)
			continue;
		for (uint32_t tunnel = 0; tunnel < RIG_TUNNELS; tunnel++)
			REQUIRE(!sim_status(sim, side, tunnel).flows);
		REQUIRE(!counters.rx_blocks_used);
		REQUIRE(!gpace->sockets);
		REQUIRE(pacer_pool_free(&gpace->tx) == gpace->tx.count);
	}
}

void rig_check_whole(const struct sim_connection *connection)
{
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		const struct sim_app *app = &connection->apps[side];

		REQUIRE(app->finished && app->got_fin && !app->got_reset && !app->corrupt);
		REQUIRE(app->delivered == connection->apps[!side].written);
	}
}

static void check_it_works_again(void)
{
	static const struct sim_step client[] = {
		{ SIM_WRITE, 100 }, { SIM_READ_ALL, 0 }, { SIM_CLOSE, 0 }, { SIM_END, 0 }
	};
	static const struct sim_step server[] = {
		{ SIM_READ, 100 },   { SIM_WRITE, 150 }, { SIM_SHUTDOWN, 0 },
		{ SIM_READ_ALL, 0 }, { SIM_CLOSE, 0 },	 { SIM_END, 0 },
	};
	struct sim *sim = rig.sim;
	struct sim_connection *connection;

	REQUIRE(sim_reload(sim) == PACER_OK);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		struct pacer_command command = {
			.op = PACER_OP_PEER,
			.peer = { .role = side == SIM_SERVER ? PACER_ROLE_SERVER
							     : PACER_ROLE_CLIENT,
				  .key = "a key that no input has used",
				  .server = sim->nodes[SIM_SERVER].address },
		};

		REQUIRE(sim_command(sim, side, &command) == PACER_OK);
	}
	connection = sim_connect(sim, sim->now, client, server);
	for (int i = 0; i < 200 && !connection->apps[SIM_SERVER].finished; i++)
		sim_run(sim, sim->now + 10 * SIM_MS);
	rig_check_whole(connection);
}

/* Gives the last checks a good network, hosts that run, and sockets that take all that is left. */
static void calm_down(void)
{
	struct sim *sim = rig.sim;

	sim->config.network = sim_defaults().network;
	sim->config.socket_buffer = 1ull << 32;
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		sim->nodes[side].stalled_until = 0;
		for (size_t i = 0; i < sim->connection_count; i++) {
			struct gp_flow *flow = sim->connections[i]->apps[side].flow;

			if (flow)
				gp_ready(sim->nodes[side].gpace, flow, GP_WRITABLE);
		}
	}
}

void rig_run(const struct target *chosen, const uint8_t *bytes, size_t length)
{
	struct input input = { bytes, length };
	struct sim_config config = rig_config(&input);

	config.cipher = &lax_cipher;
	config.network.meddle = meddle;
	target = chosen;
	program = &input;
	memset(losses, 0, sizeof(losses));
	memset(rig.kept_count, 0, sizeof(rig.kept_count));
	rig.lied = false;
	rig.sim = sim_create(&config);
	REQUIRE(rig.sim);
	for (int i = 0; i < STEPS_MAX && input.left; i++) {
		uint8_t step = take_byte(&input);

		if (step < 80)
			run_for((1 + step) * SIM_MS);
		else if (step < 86)
			run_for(SIM_SECOND << (step - 80));
		else if (step < 128)
			add_connection(&input);
		else if (step < 152)
			upset(&input);
		else
			target->step(&input);
	}
	run_for(30 * SIM_MS);
	calm_down();
	check_all_comes_back();
	if (!rig.lied)
		check_streams();
	if (!target->scribbles || !rig.lied)
		check_it_works_again();
	sim_destroy(rig.sim);
}
