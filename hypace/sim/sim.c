/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Makes the two nodes, and runs virtual time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base.h"
#include "cipher.h"
#include "internal.h"

static void *checked(void *memory)
{
	if (!memory || memory == MAP_FAILED) {
		perror("sim");
		abort();
	}
	return memory;
}

void *sim_allocate(size_t size)
{
	return checked(calloc(1, size));
}

void *sim_grow(void *array, size_t count, size_t size)
{
	return count & (count - 1) ? array : checked(realloc(array, (2 * count + 1) * size));
}

static void *map_zeros(size_t size)
{
	return checked(
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

struct sim_config sim_defaults(void)
{
	const struct pacer_limits limits = {
		.version = PACER_ABI_VERSION,
		.cell = PACER_CELL_STOCK,
		.cells_per_epoch = 64,
		.tunnels = 1,
		.flows = 16,
		.classes = 64,
		.tx_blocks = 4096,
		.rx_blocks = 4096,
		.in_flight = 4096,
	};
	const struct pacer_timing timing = {
		.request_cells = 4,
		.decide_us = 10000,
		.delay_us = 12000,
		.cells = 4,
		.spacing_ns = 200000,
	};

	return (struct sim_config){
		.limits = { limits, limits },
		.epoch_ns = { SIM_MS, SIM_MS },
		.shape = { .mode = PACER_MODE_EXCHANGES,
			   .grid_us = 10000,
			   .max_part = 1024,
			   .first = timing,
			   .usual = timing },
		.network.latency = 2 * SIM_MS,
		.socket_buffer = 1 << 18,
		.cipher = &hp_openssl_cipher,
	};
}

enum pacer_result sim_command(struct sim *sim, enum sim_side side, struct pacer_command *command)
{
	command->version = PACER_ABI_VERSION;
	sim_host_command(&sim->nodes[side], command);
	return command->result;
}

struct pacer_counters sim_counters(struct sim *sim, enum sim_side side)
{
	struct pacer_command command = { .op = PACER_OP_COUNTERS };

	sim_command(sim, side, &command);
	return command.counters;
}

struct pacer_tunnel_status sim_status(struct sim *sim, enum sim_side side, uint32_t tunnel)
{
	struct pacer_command command = { .op = PACER_OP_TUNNEL, .tunnel.tunnel = tunnel };

	sim_command(sim, side, &command);
	return command.tunnel;
}

enum pacer_result sim_reload(struct sim *sim)
{
	const struct sim_config *config = &sim->config;
	struct pacer_command command = { .op = PACER_OP_BEGIN };
	uint32_t done;

	sim_command(sim, SIM_SERVER, &command);
	command = (struct pacer_command){ .op = PACER_OP_SHAPE, .shape = config->shape };
	for (done = 0; !sim_command(sim, SIM_SERVER, &command) && done < config->class_count;
	     done += command.classes.count) {
		command.op = PACER_OP_CLASSES;
		command.classes.count =
			hp_min(config->class_count - done, PACER_CLASSES_PER_COMMAND);
		memcpy(command.classes.entries, config->classes + done,
		       command.classes.count * sizeof(*config->classes));
	}
	if (!command.result && config->load.running) {
		command = (struct pacer_command){ .op = PACER_OP_LOAD, .load = config->load };
		sim_command(sim, SIM_SERVER, &command);
	}
	command.op = PACER_OP_COMMIT;
	return command.result ?: sim_command(sim, SIM_SERVER, &command);
}

static void fill_random(uint8_t *bytes, size_t length, uint64_t state)
{
	while (length--)
		*bytes++ = sim_random(&state);
}

static enum pacer_result configure(struct sim *sim, enum sim_side side)
{
	enum pacer_result result = side == SIM_SERVER ? sim_reload(sim) : PACER_OK;
	uint32_t i;

	if (sim->config.greeter)
		return sim->config.greeter->start(&sim->nodes[side]) ?: result;
	for (i = 0; i < sim->config.limits[SIM_CLIENT].tunnels && !result; i++) {
		struct pacer_command command = { .op = PACER_OP_PEER, .peer = sim->config.peer };

		command.peer.tunnel = i;
		command.peer.role = side == SIM_SERVER ? PACER_ROLE_SERVER : PACER_ROLE_CLIENT;
		command.peer.server = sim->nodes[SIM_SERVER].address;
		fill_random(command.peer.key, PACER_KEY_BYTES, sim->config.seed << 16 | i);
		result = sim_command(sim, side, &command);
	}
	return result;
}

static bool boot(struct sim_node *node)
{
	const struct sim_config *config = &node->sim->config;
	const struct pacer_limits *limits = &config->limits[node->side];
	struct hp_host host = {
		.cipher = config->cipher,
		.epoch_ns = config->epoch_ns[node->side],
		.origin_ns = 1000000000 * SIM_SECOND - node->clock_behind,
		.export_key = config->export_key,
		.context = config->context,
	};
	enum pacer_result result;

	if (!hp_size(limits, config->cipher)) {
		fprintf(stderr, "sim: the limits are out of range\n");
		return false;
	}
	fill_random(host.seed, sizeof(host.seed),
		    ~(config->seed << 16 | node->boots++ << 1 | node->side));
	node->memory = map_zeros(hp_size(limits, config->cipher));
	node->region = map_zeros(pacer_region_size(limits));
	node->batch = sim_allocate(limits->cells_per_epoch * sizeof(*node->batch));
	node->buffer = sim_allocate((size_t)limits->cells_per_epoch * limits->cell);
	node->engine = hp_create(node->memory, node->region, limits, &host);
	node->gpace =
		gp_create(sim_allocate(gp_size(limits)), node->region, limits, &sim_sockets, node);
	sim_host_start(node);
	result = configure(node->sim, node->side);
	if (result)
		fprintf(stderr, "sim: the engine refused the configuration, with result %d\n",
			result);
	return !result;
}

static void halt(struct sim_node *node)
{
	const struct sim_config *config = &node->sim->config;
	const struct pacer_limits *limits = &config->limits[node->side];

	if (!node->engine)
		return;
	if (config->greeter)
		config->greeter->stop(node);
	gp_destroy(node->gpace);
	hp_destroy(node->engine);
	munmap(node->memory, hp_size(limits, config->cipher));
	munmap(node->region, pacer_region_size(limits));
	free(node->gpace);
	free(node->batch);
	free(node->buffer);
	node->engine = NULL;
}

bool sim_restart(struct sim *sim, enum sim_side side)
{
	halt(&sim->nodes[side]);
	return boot(&sim->nodes[side]);
}

struct sim *sim_create(const struct sim_config *config)
{
	struct sim *sim = sim_allocate(sizeof(*sim));
	int side;

	sim->config = *config;
	for (side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		sim->nodes[side].sim = sim;
		sim->nodes[side].side = side;
		sim->nodes[side].address =
			(struct pacer_address){ .ip[15] = 1, .port = 4499 + side };
	}
	if (boot(&sim->nodes[SIM_SERVER]) && boot(&sim->nodes[SIM_CLIENT]))
		return sim;
	sim_destroy(sim);
	return NULL;
}

void sim_destroy(struct sim *sim)
{
	size_t i;

	for (i = SIM_CLIENT; i <= SIM_SERVER; i++) {
		halt(&sim->nodes[i]);
		while (sim->nodes[i].inbox)
			free(sim_arrival(&sim->nodes[i], HP_NEVER));
		free(sim->nodes[i].events);
	}
	for (i = 0; i < sim->connection_count; i++)
		free(sim->connections[i]);
	free(sim->connections);
	free(sim->trace);
	free(sim);
}

struct sim_connection *sim_connect(struct sim *sim, uint64_t start, const struct sim_step *client,
				   const struct sim_step *server)
{
	struct sim_connection *connection = sim_allocate(sizeof(*connection));

	connection->apps[SIM_CLIENT] =
		(struct sim_app){ .steps = client, .connection = connection };
	connection->apps[SIM_SERVER] =
		(struct sim_app){ .steps = server, .connection = connection };
	connection->start = start;
	connection->service = sim->connection_count % PACER_SERVICES_MAX;
	sim->connections = sim_grow(sim->connections, sim->connection_count, sizeof(connection));
	sim->connections[sim->connection_count++] = connection;
	return connection;
}

static bool all_finished(const struct sim *sim)
{
	size_t i;

	if (sim->nodes[SIM_CLIENT].gpace->sockets || sim->nodes[SIM_SERVER].gpace->sockets)
		return false;
	for (i = 0; i < sim->connection_count; i++) {
		const struct sim_app *apps = sim->connections[i]->apps;

		if (!apps[SIM_CLIENT].finished ||
		    (apps[SIM_SERVER].started && !apps[SIM_SERVER].finished))
			return false;
	}
	return true;
}

static bool run(struct sim *sim, uint64_t until, bool stop_when_finished)
{
	for (;;) {
		uint64_t apps = sim_run_apps(sim);
		uint64_t client = sim_host_due(&sim->nodes[SIM_CLIENT]);
		uint64_t server = sim_host_due(&sim->nodes[SIM_SERVER]);
		uint64_t next = hp_min(apps, hp_min(client, server));

		if (stop_when_finished && all_finished(sim))
			return true;
		if (next > until) {
			sim->now = hp_max(sim->now, until);
			return false;
		}
		sim->now = next;
		if (next != apps)
			hp_driver_run(&sim->nodes[next == client ? SIM_CLIENT : SIM_SERVER].driver);
	}
}

void sim_run(struct sim *sim, uint64_t until)
{
	run(sim, until, false);
}

bool sim_finish(struct sim *sim, uint64_t deadline)
{
	return run(sim, deadline, true);
}
