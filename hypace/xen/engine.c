// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Joins each tenant's engine to its ports and its guest, and answers the host's own commands. */
#include <xen/event.h>
#include <xen/nospec.h>

#include <pacer/ring.h>

#include "host.h"

#define ANY_PORTS (2u * PACER_ENDPOINTS_MAX)

static struct tenant *tenant_of(struct hp_tenant *driven)
{
	return container_of(driven, struct tenant, driven);
}

/* Returns PACER_ENDPOINTS_MAX if none has the port. */
static unsigned int endpoint_of(const struct tenant *tenant, unsigned int port)
{
	unsigned int endpoint = 0;

	while (endpoint < PACER_ENDPOINTS_MAX && tenant->ports[endpoint] != port)
		endpoint++;
	return endpoint;
}

/* All that this reads is public. */
bool engines_route(struct core *core, struct arrival *arrival)
{
	unsigned int port = arrival->datagram.local_port;
	struct tenant *tenant;

	for_each_tenant(core, tenant) {
		if (!port || !tenant->engine)
			continue;
		arrival->endpoint = endpoint_of(tenant, port);
		if (arrival->endpoint < PACER_ENDPOINTS_MAX) {
			arrival->tenant = tenant;
			tenant->has_arrivals = true;
			return true;
		}
	}
	return false;
}

uint64_t cf_check engine_arrival(struct hp_driver *driver, struct hp_tenant *driven)
{
	return tenant_of(driven)->has_arrivals ? 0 : HP_NEVER;
}

static void receive(uint64_t epoch, const struct arrival *arrival)
{
	const struct net_datagram *datagram = &arrival->datagram;
	struct hp_path path = { .remote.port = datagram->peer_port, .endpoint = arrival->endpoint };

	memcpy(path.remote.ip, &datagram->peer, sizeof(path.remote.ip));
	hp_receive(arrival->tenant->engine, epoch, &path, datagram->payload, datagram->bytes);
}

bool cf_check engine_receive(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch,
			     uint64_t ns)
{
	struct core *core = core_of(driver);

	for (unsigned int i = 0; i < core->arrived; i++)
		if (core->arrivals[i].tenant == tenant_of(driven))
			receive(epoch, &core->arrivals[i]);
	tenant_of(driven)->has_arrivals = false;
	return true;
}

static int send_packet(const struct tenant *tenant, const struct hp_packet *packet)
{
	const struct hp_path *path = &packet->path;
	struct net_datagram datagram = {
		.peer_port = path->remote.port,
		.bytes = packet->length,
		.payload = packet->data,
	};

	if (path->endpoint < PACER_ENDPOINTS_MAX)
		datagram.local_port = array_access_nospec(tenant->ports, path->endpoint);
	if (!datagram.local_port)
		return ENOTCONN;
	memcpy(&datagram.peer, path->remote.ip, sizeof(datagram.peer));
	return loop_send(tenant->core, &datagram);
}

bool cf_check engine_prepare(struct hp_driver *driver, struct hp_tenant *driven, uint64_t epoch)
{
	struct core *core = core_of(driver);
	struct tenant *tenant = tenant_of(driven);
	unsigned int count = hp_prepare(tenant->engine, epoch, core->packets, core->buffer);

	for (unsigned int i = 0; i < count; i++) {
		int error = send_packet(tenant, &core->packets[i]);

		if (error) {
			tenant->send_errors++;
			tenant->last_send_errno = error;
			core->status.counters.send_errors++;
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

/* A port takes both families. `any` becomes the address of its own family, or else the other. */
static const struct net_ip *local_address(const struct net_config *config, const uint8_t *asked)
{
	const struct net_ip *ip = (const void *)asked;
	enum net_family family = net_family_of(ip);
	const struct net_ip *ours = &config->subnets[family].address;

	if (net_is_set(ip))
		return net_same(ip, ours) ? ours : NULL;
	return net_is_set(ours) ? ours : &config->subnets[!family].address;
}

static int bind_port(struct tenant *tenant, struct pacer_bind *bind)
{
	const struct net_ip *address = local_address(&tenant->core->options.net, bind->address.ip);
	unsigned int first = read_atomic(&tenant->first_port),
		     last = read_atomic(&tenant->last_port);
	unsigned int port = bind->address.port;
	uint16_t *bound;

	if (bind->endpoint >= PACER_ENDPOINTS_MAX)
		return EINVAL;
	if (!address)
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
	memcpy(bind->address.ip, address, sizeof(*address));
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
			.cpu = core_of(driver)->options.cpu,
			.epoch_ns = driver->timing.epoch_ns,
			.guard_ns = driver->timing.guard_ns,
			.guard_cap_ns = driver->timing.guard_cap_ns,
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

void engines_serve(struct core *core)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(core->tenants); i++) {
		struct tenant *tenant = &core->tenants[core->next_request];
		enum tenant_request request = pacer_load(tenant->request);

		core->next_request = (core->next_request + 1) % ARRAY_SIZE(core->tenants);
		if (request == REQUEST_NONE)
			continue;
		if (serve(&core->driver, tenant, request))
			pacer_store(tenant->request, REQUEST_NONE);
		return;
	}
}
