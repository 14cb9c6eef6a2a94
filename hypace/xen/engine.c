// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Joins each tenant's engine to its ports and its guest, and answers the host's own commands. */
#include <xen/event.h>
#include <xen/nospec.h>
#include <asm/byteorder.h>

#include <pacer/ring.h>

#include "host.h"

#define for_each_engine(tenant) \
	for_each_tenant(tenant) \
		if (tenant->engine)

#define ANY_PORTS (2u * PACER_ENDPOINTS_MAX)
#define IPV4_OFFSET 12
static const uint8_t ipv4_prefix[IPV4_OFFSET] = { [10] = 0xff, 0xff };

static struct {
	struct arrival *all;
	unsigned int count;
} arrived;

static struct tenant *tenant_of(struct hp_tenant *driven)
{
	return container_of(driven, struct tenant, driven);
}

static bool is_ipv4(const uint8_t *ip)
{
	return !memcmp(ip, ipv4_prefix, IPV4_OFFSET);
}

static uint32_t get_ipv4(const uint8_t *ip)
{
	uint32_t address;

	memcpy(&address, ip + IPV4_OFFSET, sizeof(address));
	return be32_to_cpu(address);
}

static void set_ipv4(uint8_t *ip, uint32_t address)
{
	address = cpu_to_be32(address);
	memcpy(ip, ipv4_prefix, IPV4_OFFSET);
	memcpy(ip + IPV4_OFFSET, &address, sizeof(address));
}

/* Returns PACER_ENDPOINTS_MAX if none has the port. */
static unsigned int endpoint_of(const struct tenant *tenant, unsigned int port)
{
	unsigned int endpoint = 0;

	while (endpoint < PACER_ENDPOINTS_MAX && tenant->ports[endpoint] != port)
		endpoint++;
	return endpoint;
}

/* Finds the tenant that has the port. All that this reads is public. */
static void route(struct arrival *arrival)
{
	unsigned int port = arrival->datagram.local_port;
	struct tenant *tenant;

	for_each_engine(tenant) {
		arrival->endpoint = endpoint_of(tenant, port);
		if (port && arrival->endpoint < PACER_ENDPOINTS_MAX) {
			arrival->tenant = tenant;
			tenant->has_arrivals = true;
			return;
		}
	}
	arrival->tenant = NULL;
	hypace_status.counters.frames_ignored++;
}

void engines_route(struct arrival *arrivals, unsigned int count)
{
	arrived.all = arrivals;
	arrived.count = count;
	for (unsigned int i = 0; i < count; i++)
		route(&arrivals[i]);
}

uint64_t cf_check engine_arrival(struct hp_driver *driver, struct hp_tenant *driven)
{
	return tenant_of(driven)->has_arrivals ? 0 : HP_NEVER;
}

static void receive(uint64_t epoch, const struct arrival *arrival)
{
	const struct net_datagram *datagram = &arrival->datagram;
	struct hp_path path = { .remote.port = datagram->peer_port, .endpoint = arrival->endpoint };

	set_ipv4(path.remote.ip, datagram->peer_address);
	hp_receive(arrival->tenant->engine, epoch, &path, arrival->payload, datagram->bytes);
}

bool cf_check engine_receive(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch,
			     uint64_t ns)
{
	for (unsigned int i = 0; i < arrived.count; i++)
		if (arrived.all[i].tenant == tenant_of(driven))
			receive(epoch, &arrived.all[i]);
	tenant_of(driven)->has_arrivals = false;
	return true;
}

static int send_packet(const struct tenant *tenant, const struct hp_packet *packet)
{
	const struct hp_path *path = &packet->path;
	struct net_datagram datagram = {
		.peer_address = get_ipv4(path->remote.ip),
		.peer_port = path->remote.port,
		.bytes = packet->length,
	};

	if (path->endpoint < PACER_ENDPOINTS_MAX)
		datagram.local_port = array_access_nospec(tenant->ports, path->endpoint);
	if (!datagram.local_port)
		return ENOTCONN;
	if (!is_ipv4(path->remote.ip))
		return LINUX_EAFNOSUPPORT;
	return loop_send(&datagram, packet->data);
}

bool cf_check engine_prepare(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch)
{
	/* Cells are sealed here and then copied, so the NIC never sees one half made. */
	static uint8_t buffer[HYPACE_BATCH_MAX * NET_MAX_PAYLOAD];
	static struct hp_packet packets[HYPACE_BATCH_MAX];
	struct tenant *tenant = tenant_of(driven);
	unsigned int count = hp_prepare(tenant->engine, epoch, packets, buffer);

	for (unsigned int i = 0; i < count; i++) {
		int error = send_packet(tenant, &packets[i]);

		if (error) {
			tenant->send_errors++;
			tenant->last_send_errno = error;
			hypace_status.counters.send_errors++;
		}
	}
	return count;
}

void cf_check engine_finish(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch)
{
	if (hp_finish(driven->engine, epoch))
		send_guest_global_virq(tenant_of(driven)->domain, HYPACE_VIRQ_RINGS);
}

/*
 * From the top, away from the ports that servers are known by. An endpoint that asks again wants a
 * new one, since its old one may be blocked on the path.
 */
static unsigned int any_port(const struct tenant *tenant, unsigned int old, unsigned int first,
			     unsigned int last)
{
	unsigned int port = old, least = max(first, last - min(last, ANY_PORTS));

	for (unsigned int tries = 0; tries <= PACER_ENDPOINTS_MAX; tries++) {
		port = port > least && port <= last ? port - 1 : last;
		if (endpoint_of(tenant, port) == PACER_ENDPOINTS_MAX)
			return port;
	}
	return old ?: last;
}

static int bind_port(struct tenant *tenant, struct pacer_bind *bind)
{
	static const uint8_t unspecified[sizeof(bind->address.ip)];
	unsigned int first = read_atomic(&tenant->first_port),
		     last = read_atomic(&tenant->last_port);
	unsigned int port = bind->address.port;
	uint32_t address = get_ipv4(bind->address.ip);
	uint16_t *bound;

	if (bind->endpoint >= PACER_ENDPOINTS_MAX)
		return EINVAL;
	if (is_ipv4(bind->address.ip) ? address && address != hypace_options.address
				      : memcmp(bind->address.ip, unspecified, sizeof(unspecified)))
		return EADDRNOTAVAIL;

	bound = &array_access_nospec(tenant->ports, bind->endpoint);
	if (!port)
		port = any_port(tenant, *bound, first, last);
	if (port < first || port > last)
		return EACCES;
	if (port != *bound && endpoint_of(tenant, port) < PACER_ENDPOINTS_MAX)
		return EADDRINUSE;

	*bound = port;
	bind->address.port = port;
	set_ipv4(bind->address.ip, hypace_options.address);
	return 0;
}

static void run_command(struct hp_driver *driver, struct tenant *tenant,
			struct pacer_command *command)
{
	bool ours = command->op == PACER_OP_BIND || command->op == PACER_OP_HOST;

	command->host_errno = 0;
	if (!ours || command->version != PACER_ABI_VERSION) {
		hp_driver_command(driver, &tenant->driven, command);
	} else if (command->op == PACER_OP_BIND) {
		command->host_errno = bind_port(tenant, &command->bind);
		command->result = command->host_errno ? PACER_HOST_ERROR : PACER_OK;
	} else {
		command->host = (struct pacer_host_status){
			.flags = PACER_HOST_XEN | PACER_HOST_DEDICATED | PACER_HOST_PINNED,
			.cpu = hypace_status.cpu,
			.epoch_ns = hypace_status.epoch_ns,
			.guard_ns = hypace_status.guard_ns,
			.guard_cap_ns = hypace_status.guard_cap_ns,
			.send_errors = tenant->send_errors,
			.last_send_errno = tenant->last_send_errno,
			.late_turns = driver->late_turns,
		};
		command->result = PACER_OK;
	}
}

/* Returns whether the request is complete. */
static bool serve(struct hp_driver *driver, struct tenant *tenant, enum tenant_request request)
{
	struct hp_engine *engine = tenant->engine;

	if (request == REQUEST_START) {
		memset(tenant->ports, 0, sizeof(tenant->ports));
		tenant->send_errors = tenant->last_send_errno = 0;
		engine = hp_create(tenant->memory, tenant->region.mapped, &tenant->limits,
				   &tenant->host);
		hypace_wipe(&tenant->host, sizeof(tenant->host));
		hp_driver_join(driver, &tenant->driven, engine, tenant->limits.cells_per_epoch);
	} else if (request == REQUEST_COMMAND) {
		run_command(driver, tenant, &tenant->command);
	} else if (!tenant->stopping) {
		/* One more batch tells the peers. */
		tenant->command = (struct pacer_command){ PACER_ABI_VERSION, PACER_OP_STOP };
		hp_driver_command(driver, &tenant->driven, &tenant->command);
		tenant->stopping = true;
		return false;
	} else {
		hp_driver_leave(driver, &tenant->driven);
		hp_destroy(engine);
		engine = NULL;
		tenant->stopping = false;
	}
	pacer_store(tenant->engine, engine);
	return true;
}

void engines_serve(struct hp_driver *driver)
{
	static unsigned int turn;

	for (unsigned int i = 0; i < ARRAY_SIZE(hypace_tenants); i++) {
		struct tenant *tenant = &hypace_tenants[turn];
		enum tenant_request request = pacer_load(tenant->request);

		turn = (turn + 1) % ARRAY_SIZE(hypace_tenants);
		if (request == REQUEST_NONE)
			continue;
		if (serve(driver, tenant, request))
			pacer_store(tenant->request, REQUEST_NONE);
		return;
	}
}
