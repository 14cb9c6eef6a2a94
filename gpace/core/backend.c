/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where flows go, how a backend is told who the client is, and the way back from its socket. */
#include "tenant.h"

#define PROXY_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"
#define PROXY_V2_PROXY 0x21
#define PROXY_TCP4 0x11
#define PROXY_TCP6 0x21

static struct gp_backend **place_of(struct gp_tenant *tenant, uint32_t tunnel, uint32_t service)
{
	struct gp_backend **place = &tenant->tunnels[tunnel].backends;

	while (*place && (*place)->settings.service != service)
		place = &(*place)->next;
	return place;
}

const struct pacer_backend *gp_backend_of(struct gp_tenant *tenant, const struct gp_flow *flow)
{
	const struct gp_backend *backend;

	if (flow->tunnel >= tenant->limits.tunnels)
		return NULL;
	backend = *place_of(tenant, flow->tunnel, flow->service);
	return backend ? &backend->settings : NULL;
}

struct gp_backend *gp_backend_swap(struct gp_tenant *tenant, const struct pacer_backend *key,
				   struct gp_backend *backend)
{
	struct gp_backend **place = place_of(tenant, key->tunnel, key->service);
	struct gp_backend *old = *place;

	if (old)
		*place = old->next;
	if (backend) {
		backend->settings = *key;
		backend->next = *place;
		*place = backend;
	}
	return old;
}

static uint8_t *put_bytes(uint8_t *at, const void *bytes, size_t length)
{
	const uint8_t *from = bytes;

	while (length--)
		*at++ = *from++;
	return at;
}

static uint8_t *put_16(uint8_t *at, uint16_t value)
{
	*at++ = value >> 8;
	*at++ = value & 0xff;
	return at;
}

static void write_proxy_header(struct gp_connection *connection,
			       const struct pacer_backend *backend)
{
	const struct pacer_address *server = &connection->theirs, *client = &connection->ours;
	uint8_t *at = put_bytes(connection->header, PROXY_SIGNATURE, 12), *body = at + 4;
	size_t skipped, name_length = 0;

	if (gp_is_set(&backend->client))
		client = &backend->client;
	skipped = gp_is_ipv4(client) && gp_is_ipv4(server) ? 12 : 0;
	*at++ = PROXY_V2_PROXY;
	*at = skipped ? PROXY_TCP4 : PROXY_TCP6;
	at = put_bytes(body, client->ip + skipped, 16 - skipped);
	at = put_bytes(at, server->ip + skipped, 16 - skipped);
	at = put_16(at, client->port ? client->port : connection->ours.port);
	at = put_16(at, server->port);
	while (backend->name[name_length])
		name_length++;
	if (name_length) {
		*at++ = PACER_PROXY_TLV_NAME;
		at = put_bytes(put_16(at, name_length), backend->name, name_length);
	}
	put_16(body - 2, at - body);
	connection->header_length = at - connection->header;
}

/* The kernel picks our ports, so no stranger can fill a bucket. */
static struct gp_connection **bucket_of(struct gp_tenant *tenant, const struct pacer_address *ours)
{
	return &tenant->buckets[(ours->port / 2 + ours->ip[15] * 61u) % GP_BUCKETS];
}

void gp_connection_add(struct gp_tenant *tenant, struct gp_connection *connection,
		       struct gp_flow *flow, const struct pacer_address *ours,
		       const struct pacer_address *theirs)
{
	const struct pacer_backend *backend = gp_backend_of(tenant, flow);
	struct gp_connection **bucket = bucket_of(tenant, ours);

	connection->flow = flow;
	connection->ours = *ours;
	connection->theirs = *theirs;
	connection->next = *bucket;
	*bucket = connection;
	if (backend && backend->flags & PACER_BACKEND_PROXY)
		write_proxy_header(connection, backend);
}

void gp_connection_remove(struct gp_tenant *tenant, struct gp_connection *connection)
{
	struct gp_connection **place = bucket_of(tenant, &connection->ours);

	if (!connection->flow)
		return;
	while (*place != connection)
		place = &(*place)->next;
	*place = connection->next;
	connection->flow = NULL;
}

struct gp_flow *gp_connection_find(struct gp_tenant *tenant, const struct pacer_address *ours,
				   const struct pacer_address *theirs)
{
	const struct gp_connection *connection;

	for (connection = *bucket_of(tenant, ours); connection; connection = connection->next) {
		if (gp_same_address(&connection->ours, ours) &&
		    gp_same_address(&connection->theirs, theirs))
			return connection->flow;
	}
	return NULL;
}
