// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "end.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util.h"

#define EPOCH_NS (1000 * NS_PER_US)
#define REPLY_SPACING_NS 10000
#define REQUEST_BYTES 200
#define BUSY_SERVICE 0
#define IDLE_SERVICE 1

static uint8_t application[PACER_BLOCK];

static uint64_t *owed_by(const struct end *end, const struct gp_flow *flow)
{
	return &end->owed[flow - end->guest->flows];
}

static void stir(struct end *end, struct gp_flow *flow, uint64_t bytes)
{
	*owed_by(end, flow) = bytes;
	end->stirred[end->stirred_count++] = flow;
}

/* Both copy, so that the engine finds the caches as real sockets would leave them. */
static long read_bytes(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	uint64_t *owed = owed_by(host, flow);
	long total = 0;

	for (int i = 0; i < count && *owed; i++) {
		size_t length = hd_min(spans[i].length, *owed);

		memcpy(spans[i].data, application, length);
		*owed -= length;
		total += length;
	}
	return total ? total : GP_AGAIN;
}

static long write_bytes(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	struct end *end = host;
	long total = 0;

	for (int i = 0; i < count; total += spans[i++].length)
		memcpy(application, spans[i].data, spans[i].length);
	end->bytes_received += total;
	if (end->server && end->load->reply)
		stir(end, flow, end->load->reply * (end->load->cell - PACER_CELL_OVERHEAD));
	return total;
}

static uint64_t endless(const struct end *end, uint32_t service)
{
	bool sends = end->server || end->load->both;

	return sends && service == BUSY_SERVICE && !end->load->reply ? UINT64_MAX : 0;
}

static bool connect_flow(void *host, struct gp_flow *flow)
{
	flow->socket = host;
	stir(host, flow, endless(host, flow->service));
	return true;
}

static void shut_flow(void *host, struct gp_flow *flow)
{
	hd_die(HD_EXIT_FAILED, "a flow of the meter ended");
}

static void close_flow(void *host, struct gp_flow *flow, bool reset)
{
	shut_flow(host, flow);
}

static const struct gp_ops guest_ops = {
	.read = read_bytes,
	.write = write_bytes,
	.connect = connect_flow,
	.shutdown = shut_flow,
	.close = close_flow,
};

static struct pacer_limits limits_for(const struct load *load)
{
	uint32_t blocks = 65536 + 32 * load->flows;

	return (struct pacer_limits){
		.version = PACER_ABI_VERSION,
		.cell = load->cell,
		/* Each tunnel that sends in an epoch may add a short cell. */
		.cells_per_epoch = hd_min(load->cells + hd_min(load->tunnels, load->cells) + 2,
					  PACER_CELLS_PER_EPOCH_MAX),
		.tunnels = load->tunnels,
		.flows = hd_max(load->flows + load->idle_flows, 1),
		.tx_blocks = hd_min(blocks, PACER_BLOCKS_MAX),
		.rx_blocks = hd_min(blocks, PACER_BLOCKS_MAX),
		.in_flight = 16 * load->cells + 32 * load->tunnels,
	};
}

static void start_end(struct end *end, const struct load *load, bool server)
{
	const struct pacer_bind loopback = { .address.ip = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	struct pacer_limits limits = limits_for(load);
	struct hp_timing timing = { .epoch_ns = EPOCH_NS };
	int region = memfd_create("pacer-meter", MFD_CLOEXEC | MFD_ALLOW_SEALING), bell;
	void *memory = calloc(1, gp_size(&limits));

	*end = (struct end){ .load = load, .server = server };
	if (!hp_size(&limits, hd_cipher))
		hd_die(HD_EXIT_USAGE, "that load is past the engine's limits");
	end->owed = calloc(2 * limits.flows, sizeof(*end->owed));
	end->stirred = calloc(2 * limits.flows, sizeof(*end->stirred));
	end->busy = calloc(limits.flows, sizeof(*end->busy));
	if (!memory || !end->owed || !end->stirred || !end->busy || region < 0 ||
	    ftruncate(region, pacer_region_size(&limits)) ||
	    fcntl(region, F_ADD_SEALS, F_SEAL_SHRINK) ||
	    (errno = hd_tenant_init(&end->tenant, &limits, region, &timing, &bell)) ||
	    !(end->tenant.endpoints[0] = hd_endpoint_open(&loopback, &limits)))
		hd_die(HD_EXIT_FAILED, "can't start the meter: %s", strerror(errno));
	close(region);
	end->guest = gp_create(memory, end->tenant.region, &limits, &guest_ops, end);
}

static void command(struct end *end, struct pacer_command command)
{
	command.version = PACER_ABI_VERSION;
	hp_command(end->tenant.engine, 1, &command);
	if (command.result)
		hd_die(HD_EXIT_FAILED, "the engine refused command %u with result %u", command.op,
		       command.result);
}

static struct pacer_shape shape_for(const struct load *load)
{
	uint32_t spacing_ns = hd_min(EPOCH_NS * load->tunnels / load->cells, NS_PER_S);
	struct pacer_shape shape = { .grid_us = 4000 };

	if (load->reply) {
		shape.mode = PACER_MODE_EXCHANGES;
		shape.max_part = load->reply;
		shape.first = shape.usual = (struct pacer_timing){ .request_cells = 1,
								   .decide_us = 1000,
								   .delay_us = 3000,
								   .cells = load->reply,
								   .spacing_ns = REPLY_SPACING_NS };
		shape.first.cells = 1;
	} else {
		shape.mode = PACER_MODE_COVER;
		shape.down_ns = spacing_ns;
		/* Even a client that only listens needs cells, to open its flows. */
		shape.up_ns = load->both ? spacing_ns : hd_min(16ull * spacing_ns, NS_PER_S);
	}
	return shape;
}

void start_ends(struct end *server, struct end *client, const struct load *load)
{
	start_end(server, load, true);
	start_end(client, load, false);
	command(server, (struct pacer_command){ .op = PACER_OP_BEGIN });
	command(server, (struct pacer_command){ .op = PACER_OP_SHAPE, .shape = shape_for(load) });
	command(server, (struct pacer_command){ .op = PACER_OP_COMMIT });
	for (uint32_t tunnel = 0; tunnel < load->tunnels; tunnel++) {
		struct pacer_peer peer = { .tunnel = tunnel, .role = PACER_ROLE_SERVER };

		if (getentropy(peer.key, sizeof(peer.key)))
			hd_die(HD_EXIT_FAILED, "can't make a key: %s", strerror(errno));
		command(server, (struct pacer_command){ .op = PACER_OP_PEER, .peer = peer });
		peer.role = PACER_ROLE_CLIENT;
		peer.server = server->tenant.endpoints[0]->socket.address;
		command(client, (struct pacer_command){ .op = PACER_OP_PEER, .peer = peer });
	}
}

void open_flows(struct end *client)
{
	const struct load *load = client->load;

	for (uint32_t i = 0; i < load->flows + load->idle_flows; i++) {
		uint32_t service = i < load->flows ? BUSY_SERVICE : IDLE_SERVICE;

		client->busy[i] = gp_accept(client->guest, i % load->tunnels, service, client);
		stir(client, client->busy[i], endless(client, service));
	}
}

static void ask(struct end *client)
{
	const struct load *load = client->load;
	uint64_t due = ++client->epochs * load->cells / load->reply;

	for (uint32_t asked = 0; client->requests < due && asked < load->flows; asked++)
		stir(client, client->busy[client->requests++ % load->flows], REQUEST_BYTES);
}

void serve_guest(struct end *end)
{
	gp_service(end->guest);
	if (end->asking)
		ask(end);
	while (end->stirred_count)
		gp_ready(end->guest, end->stirred[--end->stirred_count], GP_READABLE | GP_WRITABLE);
}
