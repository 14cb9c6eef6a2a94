/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * GPace's commands and its side of the rings, with no engine: any command, any answer, anything in
 * the engine's half of a ring, and sockets that do as they like. It must stay inside its memory,
 * and close each socket exactly once.
 */
#include "input.h"
#include "tenant.h"

#define STEPS_MAX 300
#define FLOWS 4
#define RINGS (2 * FLOWS)

static const struct pacer_limits limits = {
	.version = PACER_ABI_VERSION,
	.tunnels = 2,
	.flows = FLOWS,
	.classes = 8,
	.tx_blocks = PACER_BLOCKS_MIN,
	.rx_blocks = PACER_BLOCKS_MIN,
};

static struct gp_tenant *tenant;
static struct pacer_region *region;

static long transfer(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	uint8_t choice = take_byte(host);
	size_t most = (size_t)choice * choice * 4, done = 0;

	REQUIRE(flow->socket && count > 0 && count <= GP_SPANS_MAX);
	if (choice < 3)
		return choice == 2 ? 0 : choice ? GP_FAILED : GP_AGAIN;
	for (int i = 0; i < count; i++) {
		size_t offset = (uint8_t *)spans[i].data - (uint8_t *)region;

		REQUIRE(offset >= pacer_tx_offset(&limits) && offset < pacer_region_size(&limits));
		REQUIRE(spans[i].length && offset % PACER_BLOCK + spans[i].length <= PACER_BLOCK);
		done += spans[i].length;
	}
	return done < most ? done : most;
}

static bool connect_backend(void *host, struct gp_flow *flow)
{
	const struct pacer_backend *backend = gp_backend_of(tenant, flow);
	struct pacer_address ours = { .port = take_byte(host) };
	struct gp_connection *connection;

	if (!backend)
		return false;
	flow->socket = connection = calloc(1, sizeof(*connection));
	memcpy(ours.ip, backend->address.ip, sizeof(ours.ip));
	gp_connection_add(tenant, connection, flow, &ours, &backend->address);
	REQUIRE(connection->header_length <= sizeof(connection->header));
	REQUIRE(gp_connection_find(tenant, &ours, &backend->address) == flow);
	return true;
}

static void shut_down(void *host, struct gp_flow *flow)
{
	REQUIRE(flow->socket);
}

static void close_socket(void *host, struct gp_flow *flow, bool reset)
{
	gp_connection_remove(tenant, flow->socket);
	free(flow->socket);
}

static const struct gp_ops sockets = {
	.read = transfer,
	.write = transfer,
	.connect = connect_backend,
	.shutdown = shut_down,
	.close = close_socket,
};

static size_t draft(struct input *input, struct pacer_command *command)
{
	struct pacer_backend *backend = (void *)command->body;

	switch (command->op) {
	case PACER_OP_ATTACH:
		memcpy(command->body, &limits, sizeof(limits));
		return sizeof(struct pacer_guest_attach);
	case PACER_OP_BACKEND:
		backend->address = (struct pacer_address){ .ip[10] = 0xff, 0xff, .port = 80 };
		backend->flags = PACER_BACKEND_PROXY;
		memset(backend->name, 'n', take_below(input, PACER_NAME_BYTES + 1));
		return sizeof(*backend);
	case PACER_OP_CLASSES:
		command->classes.count = 3;
		for (uint32_t i = 0; i < 3; i++)
			command->classes.entries[i].id = 2 * i + 1;
		/* fall through */
	default:
		return 64;
	}
}

static void run_command(struct input *input)
{
	struct pacer_command command = {
		.version = PACER_ABI_VERSION,
		.op = take_byte(input) & (PACER_OP_GUEST | 7),
	};
	const struct pacer_backend *backend = (const void *)command.body;
	struct pacer_guest_status status;

	edit_fields(input, &command, offsetof(struct pacer_command, body) + draft(input, &command),
		    false);
	if (!gp_check_command(NULL, &command) && command.op == PACER_OP_ATTACH)
		REQUIRE(gp_tenant_size((const void *)command.body) < 1 << 26);
	if (gp_check_command(tenant, &command))
		return;
	if (command.op == PACER_OP_BACKEND)
		free(gp_backend_swap(tenant, backend, malloc(sizeof(struct gp_backend))));
	else if (command.op == PACER_OP_UNBACKEND)
		free(gp_backend_swap(tenant, backend, NULL));
	else if (command.op == PACER_OP_STATUS)
		gp_tenant_status(tenant, &status);
	else
		gp_note_answer(tenant, &command);
}

static void play_engine(struct input *input, uint32_t index)
{
	struct pacer_ring *ring = &region->rings[index];
	struct pacer_ring_engine *theirs = &ring->engine;

	switch (take_below(input, 8)) {
	case 0:
		*theirs = (struct pacer_ring_engine){
			.generation = ring->guest.generation + (index >= FLOWS),
			.tx_assured = 1 << 20,
			.tx_limit = 1 << 24,
		};
		break;
	case 1:
		theirs->rx_tables[0] = 1;
		theirs->rx_head += take_below(input, 1 << 16);
		theirs->exchange++;
		break;
	case 2:
		theirs->tx_freed = take_value(input, ring->guest.tx_head);
		break;
	case 3:
		theirs->flags = take_below(input, 16);
		break;
	case 4:
		region->allowance = take_value(input, region->allowance);
		region->to_guest.rings[0] = take_value(input, 0);
		break;
	default:
		edit_fields(input, theirs, offsetof(struct pacer_ring_engine, rx_tables[2]), false);
	}
	pacer_kick(&region->to_guest, index);
	gp_service(tenant->core);
}

static void step(struct input *input)
{
	uint8_t choice = take_byte(input);
	struct gp_flow *flow = &tenant->core->flows[choice % RINGS];

	if (choice < 64) {
		run_command(input);
	} else if (choice < 160) {
		play_engine(input, choice % RINGS);
	} else if (choice < 184) {
		void *socket = calloc(1, sizeof(struct gp_connection));

		if (!gp_accept(tenant->core, choice % limits.tunnels, 0, socket))
			free(socket);
	} else if (flow->socket && choice < 232) {
		gp_ready(tenant->core, flow, take_below(input, 8));
	} else if (flow->socket) {
		uint32_t class_id = take_value(input, 0);

		gp_tenant_indicate(tenant, flow, class_id, take_value(input, 0));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct input input = { bytes, length };
	uint32_t *table;

	/* Of a block, only a table's entries are read, and a new table is zeroed. */
	region = region ?: calloc(1, pacer_region_size(&limits));
	memset(region, 0, pacer_tx_offset(&limits));
	table = (uint32_t *)((uint8_t *)region + pacer_rx_offset(&limits));
	for (uint32_t i = 0; i < 2 * limits.rx_blocks; i++)
		table[i] = i + 2;
	tenant = gp_tenant_create(calloc(1, gp_tenant_size(&limits)), region, &limits, &sockets,
				  &input);
	for (int i = 0; i < STEPS_MAX && input.left; i++) {
		step(&input);
		REQUIRE(pacer_pool_free(&tenant->core->tx) <= limits.tx_blocks);
	}
	gp_destroy(tenant->core);
	REQUIRE(!tenant->core->sockets);
	for (uint32_t i = 0; i < limits.tunnels; i++) {
		while (tenant->tunnels[i].backends)
			free(gp_backend_swap(tenant, &tenant->tunnels[i].backends->settings, NULL));
	}
	free(tenant);
	return 0;
}
