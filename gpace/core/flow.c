/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The life of a flow: opened by a client or by the engine, indicated on, and freed. */
#include "internal.h"

size_t gp_size(const struct pacer_limits *limits)
{
	return sizeof(struct gp_core) + 2 * sizeof(struct gp_flow) * limits->flows +
	       sizeof(uint32_t) * limits->tx_blocks;
}

struct gp_core *gp_create(void *memory, void *region, const struct pacer_limits *limits,
			  const struct gp_ops *ops, void *host)
{
	struct gp_core *gp = memory;
	uint32_t i;

	gp->ops = ops;
	gp->host = host;
	gp->region = region;
	gp->rings = 2 * limits->flows;
	gp->starved_end = &gp->starved;
	gp->tx.base = (uint8_t *)region + pacer_tx_offset(limits);
	gp->tx.count = limits->tx_blocks;
	gp->tx.stack = (uint32_t *)&gp->flows[gp->rings];
	gp->rx.base = (uint8_t *)region + pacer_rx_offset(limits);
	gp->rx.count = limits->rx_blocks;
	for (i = gp->rings; i--;) {
		struct gp_flow *flow = &gp->flows[i];

		flow->ring = &gp->region->rings[i];
		flow->server = i >= limits->flows;
		if (!flow->server) {
			flow->next = gp->free;
			gp->free = flow;
		}
	}
	return gp;
}

void gp_destroy(struct gp_core *gp)
{
	uint32_t i;

	for (i = 0; i < gp->rings; i++) {
		if (gp->flows[i].socket) {
			gp_close(gp, &gp->flows[i], true);
			gp_publish(gp, &gp->flows[i]);
		}
	}
}

void gp_log(struct gp_core *gp, const struct gp_flow *flow, uint8_t kind, uint32_t value)
{
	struct pacer_event event = {
		.flow = flow->number,
		.exchange = flow->exchange,
		.value = value,
		.tunnel = flow->tunnel,
		.kind = kind,
		.flags = flow->server ? PACER_EVENT_SERVER : 0,
	};

	if (gp->ops->log)
		gp->ops->log(gp->host, &event);
}

static void begin(struct gp_core *gp, struct gp_flow *flow, uint32_t generation, uint32_t tunnel,
		  uint32_t service)
{
	struct pacer_ring_guest *ours = &flow->ring->guest;

	*flow = (struct gp_flow){
		.tunnel = tunnel,
		.service = service,
		.ring = flow->ring,
		.next = flow->next,
		.number = ++gp->flows_made,
		.generation = generation,
		.server = flow->server,
		.in_use = true,
		.starved = flow->starved,
	};
	pacer_store(ours->flags, 0);
	pacer_store(ours->tunnel, tunnel);
	pacer_store(ours->service, service);
	pacer_store(ours->tx_head, 0);
	pacer_store(ours->rx_consumed, 0);
	pacer_store(ours->indicator, 0);
	pacer_store(ours->generation, generation);
	gp_log(gp, flow, PACER_EVENT_OPEN, service);
}

/* A flow has one link, so one that is still among the starved is freed when its turn comes. */
static void recycle(struct gp_core *gp, struct gp_flow *flow)
{
	if (!flow->server && !flow->starved) {
		flow->next = gp->free;
		gp->free = flow;
	}
}

static void end(struct gp_core *gp, struct gp_flow *flow)
{
	if (flow->socket) {
		gp->counters.remote_resets++;
		gp_close(gp, flow, true);
	}
	gp_trim(gp, flow, flow->tx_head);
	flow->in_use = false;
	recycle(gp, flow);
}

struct gp_flow *gp_accept(struct gp_core *gp, uint32_t tunnel, uint32_t service, void *socket)
{
	struct gp_flow *flow = gp->free;
	uint32_t generation = gp->flows_made + 1;

	if (!flow) {
		gp->counters.connections_refused++;
		return NULL;
	}
	gp->free = flow->next;
	/* One count for all rings, so that the engine can tell which connection came first. */
	begin(gp, flow, generation + (generation == flow->generation), tunnel, service);
	flow->socket = socket;
	gp->sockets++;
	gp->counters.connections_accepted++;
	gp_publish(gp, flow);
	return flow;
}

static void connect_backend(struct gp_core *gp, struct gp_flow *flow, uint32_t generation)
{
	const struct pacer_ring_engine *theirs = &flow->ring->engine;

	if (flow->in_use)
		end(gp, flow);
	begin(gp, flow, generation, pacer_load(theirs->tunnel), pacer_load(theirs->service));
	if (gp->ops->connect(gp->host, flow)) {
		gp->sockets++;
		gp->counters.connections_made++;
		return;
	}
	flow->socket = NULL;
	gp_fail(gp, flow);
	gp_publish(gp, flow);
}

static void service_flow(struct gp_core *gp, struct gp_flow *flow)
{
	const struct pacer_ring_engine *theirs = &flow->ring->engine;
	uint32_t generation = pacer_load(theirs->generation);

	if (flow->server && generation != flow->generation)
		connect_backend(gp, flow, generation);
	if (!flow->in_use || generation != flow->generation)
		return;
	if (pacer_load(theirs->flags) & PACER_RING_CLOSED) {
		end(gp, flow);
		return;
	}
	gp_trim(gp, flow, pacer_load(theirs->tx_freed));
	gp_pump(gp, flow);
}

static void feed_starved(struct gp_core *gp)
{
	struct gp_flow *flow = gp->starved, *next;

	gp->starved = NULL;
	gp->starved_end = &gp->starved;
	for (; flow; flow = next) {
		next = flow->next;
		flow->starved = false;
		if (flow->in_use)
			gp_pump(gp, flow);
		else
			recycle(gp, flow);
	}
}

void gp_service(struct gp_core *gp)
{
	uint32_t ring;

	pacer_kicks_begin(&gp->kicks, gp->rings);
	while (pacer_kicks_next(&gp->region->to_guest, &gp->kicks, gp->rings, &ring)) {
		if (ring < gp->rings)
			service_flow(gp, &gp->flows[ring]);
	}
	feed_starved(gp);
}

void gp_ready(struct gp_core *gp, struct gp_flow *flow, unsigned int events)
{
	flow->ready |= events;
	flow->connected |= (flow->ready & (GP_WRITABLE | GP_BROKEN)) == GP_WRITABLE;
	gp_pump(gp, flow);
}

/* Class 0 is for what a page is made of, and leaves the visit as it is. */
static enum gp_indication name_visit(struct gp_core *gp, struct gp_flow *flow, uint32_t class_id)
{
	if (class_id) {
		pacer_store(flow->ring->guest.indicator,
			    (uint64_t)++flow->indicated << 32 | class_id);
		gp_publish(gp, flow);
		gp_log(gp, flow, PACER_EVENT_INDICATE, class_id);
	}
	return GP_NAMED;
}

enum gp_indication gp_indicate(struct gp_core *gp, struct gp_flow *flow, uint32_t asked,
			       uint32_t class_id, uint64_t unread)
{
	/* A server that speaks first has read nothing, and can only mean the first exchange. */
	bool current = flow->exchange == 1 || flow->rx_consumed > flow->exchange_start + unread;

	if (flow->server && pacer_load(flow->ring->engine.flags) & PACER_RING_VISITS)
		return name_visit(gp, flow, class_id);
	if (!flow->server || pacer_load(flow->ring->engine.flags) & PACER_RING_COVER)
		return GP_NO_EXCHANGES;
	if (!current || flow->indicated == flow->exchange) {
		gp->counters.ignored_indicators++;
		return GP_IGNORED;
	}
	flow->indicated = flow->exchange;
	pacer_store(flow->ring->guest.indicator, (uint64_t)flow->exchange << 32 | class_id);
	gp_publish(gp, flow);
	gp_log(gp, flow, PACER_EVENT_INDICATE, asked);
	return GP_INDICATED;
}
