/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Moves a flow's bytes, and the ends of its streams, between its socket and its ring. */
#include "internal.h"

/* Blocks mapped for a flow's first read. Most writes are small, and mapping is not free. */
#define FIRST_READ_SPANS 4

void gp_publish(struct gp_core *gp, struct gp_flow *flow)
{
	struct pacer_ring_guest *ours = &flow->ring->guest;

	pacer_store(ours->rx_consumed, flow->rx_consumed);
	pacer_store(ours->tx_head, flow->tx_head);
	pacer_store(ours->flags, flow->flags);
	pacer_kick(&gp->region->to_engine, flow - gp->flows);
}

void gp_close(struct gp_core *gp, struct gp_flow *flow, bool reset)
{
	if (flow->socket) {
		gp->ops->close(gp->host, flow, reset);
		flow->socket = NULL;
		gp->sockets--;
	}
	flow->flags |= PACER_RING_CLOSED | (reset ? PACER_RING_RESET : 0);
	gp->counters.connections_reset += reset;
	gp_log(gp, flow, PACER_EVENT_CLOSE, 0);
}

void gp_fail(struct gp_core *gp, struct gp_flow *flow)
{
	if (flow->barred) {
		gp->counters.unknown_services++;
	} else if (flow->server && !flow->connected && !flow->tx_head) {
		gp->counters.backend_failures++;
		gp->failed_service = flow->service;
	} else {
		gp->counters.local_resets++;
	}
	gp_log(gp, flow, PACER_EVENT_RESET, 0);
	gp_close(gp, flow, true);
}

void gp_trim(struct gp_core *gp, struct gp_flow *flow, uint64_t freed)
{
	bool empty = freed == flow->tx_head;

	if (freed < flow->tx_freed || freed > flow->tx_head)
		return;
	pacer_unmap(&gp->tx, flow->ring->guest.tx_tables, flow->tx_freed,
		    empty && flow->tx_mapped > freed ? flow->tx_mapped : freed, empty);
	flow->tx_freed = freed;
	if (empty)
		flow->tx_mapped = freed;
}

static size_t span_length(uint64_t offset, uint64_t end)
{
	size_t length = PACER_BLOCK - offset % PACER_BLOCK;

	return end - offset < length ? end - offset : length;
}

/* Takes note of what the engine has released, and returns its flags. */
static uint32_t look(struct gp_core *gp, struct gp_flow *flow)
{
	const struct pacer_ring_engine *theirs = &flow->ring->engine;
	uint32_t flags, exchange;
	uint64_t head;

	if (!gp_adopted(flow))
		return 0;
	/* The reverse of the order in which they are stored. */
	flags = pacer_load(theirs->flags);
	head = pacer_load(theirs->rx_head);
	exchange = pacer_load(theirs->exchange);
	if (head != flow->rx_head || exchange != flow->exchange) {
		flow->exchange = exchange;
		flow->exchange_start = pacer_load(theirs->exchange_start);
		gp_log(gp, flow, PACER_EVENT_RELEASE, head - flow->rx_head);
		flow->rx_head = head;
	}
	return flags;
}

static void to_socket(struct gp_core *gp, struct gp_flow *flow, struct gp_span *spans)
{
	while (flow->rx_consumed < flow->rx_head &&
	       (flow->ready & (GP_WRITABLE | GP_BROKEN)) == GP_WRITABLE) {
		uint64_t offset = flow->rx_consumed;
		long written = GP_FAILED;
		int count;

		for (count = 0; count < GP_SPANS_MAX && offset < flow->rx_head; count++) {
			spans[count].data =
				pacer_find(&gp->rx, flow->ring->engine.rx_tables, offset);
			if (!spans[count].data)
				break;
			spans[count].length = span_length(offset, flow->rx_head);
			offset += spans[count].length;
		}
		if (count)
			written = gp->ops->write(gp->host, flow, spans, count);
		if (written > 0)
			flow->rx_consumed += written;
		else if (written == GP_FAILED)
			flow->ready |= GP_BROKEN;
		else
			flow->ready &= ~GP_WRITABLE;
	}
}

static void starve(struct gp_core *gp, struct gp_flow *flow)
{
	if (flow->starved)
		return;
	flow->starved = true;
	flow->next = NULL;
	*gp->starved_end = flow;
	gp->starved_end = &flow->next;
	gp->counters.buffer_waits++;
}

/*
 * Maps room for a read. Bytes that have no reservation may use only the first quarter of the pool,
 * so that however large other flows' replies are, a part that fits its class finds its blocks.
 */
static int map_room(struct gp_core *gp, struct gp_flow *flow, struct gp_span *spans, int most)
{
	const struct pacer_ring_engine *theirs = &flow->ring->engine;
	uint64_t assured = pacer_load(gp->region->allowance), limit = assured;
	uint64_t offset = flow->tx_head;
	int count;

	if (gp_adopted(flow)) {
		assured = pacer_load(theirs->tx_assured);
		limit = pacer_load(theirs->tx_limit);
	}
	if (limit > flow->tx_freed + PACER_RING_SPAN)
		limit = flow->tx_freed + PACER_RING_SPAN;
	for (count = 0; count < most && offset < limit; count++) {
		if (offset >= assured && pacer_pool_free(&gp->tx) < gp->tx.count / 4 * 3)
			break;
		if (offset > flow->tx_mapped)
			flow->tx_mapped = offset;
		spans[count].data = pacer_map(&gp->tx, flow->ring->guest.tx_tables, offset, false);
		if (!spans[count].data) {
			starve(gp, flow);
			break;
		}
		spans[count].length = span_length(offset, limit);
		offset += spans[count].length;
	}
	return count;
}

/* Gives back the blocks that were mapped for bytes that did not come. */
static void unmap_room(struct gp_core *gp, struct gp_flow *flow)
{
	uint32_t *tables = flow->ring->guest.tx_tables;
	uint64_t offset = (flow->tx_head + PACER_BLOCK - 1) / PACER_BLOCK * PACER_BLOCK;

	if (flow->tx_freed == flow->tx_head) {
		gp_trim(gp, flow, flow->tx_head);
		return;
	}
	for (; offset <= flow->tx_mapped; offset += PACER_BLOCK) {
		uint8_t *table = pacer_block(&gp->tx, *pacer_table_slot(tables, offset));

		if (table)
			pacer_block_put(&gp->tx, pacer_block_slot(table, offset));
	}
}

static void from_socket(struct gp_core *gp, struct gp_flow *flow, struct gp_span *spans)
{
	int most = FIRST_READ_SPANS;

	/* What an application wrote before it reset the connection can still be read. */
	if (flow->flags & PACER_RING_FIN || !(flow->ready & (GP_READABLE | GP_BROKEN)))
		return;
	for (;; most = GP_SPANS_MAX) {
		int count = map_room(gp, flow, spans, most);
		long got;

		if (!count)
			break;
		got = gp->ops->read(gp->host, flow, spans, count);
		if (got > 0) {
			flow->tx_head += got;
			gp_log(gp, flow, PACER_EVENT_WRITE, got);
			continue;
		}
		flow->ready &= ~GP_READABLE;
		if (got == GP_FAILED) {
			flow->ready |= GP_BROKEN;
		} else if (!got && !(flow->ready & GP_BROKEN)) {
			flow->flags |= PACER_RING_FIN;
			gp_log(gp, flow, PACER_EVENT_FIN, 0);
		}
		break;
	}
	unmap_room(gp, flow);
}

void gp_pump(struct gp_core *gp, struct gp_flow *flow)
{
	uint64_t before = flow->tx_head + flow->rx_consumed + flow->flags;
	struct gp_span *spans = gp->spans;
	uint32_t theirs;

	if (!flow->socket)
		return;
	theirs = look(gp, flow);
	to_socket(gp, flow, spans);
	if (theirs & PACER_RING_RESET) {
		gp->counters.remote_resets++;
		gp_close(gp, flow, true);
		gp_publish(gp, flow);
		return;
	}
	/* A socket that is still connecting is not yet writable, and must not be shut down. */
	if (theirs & PACER_RING_FIN && flow->rx_consumed == flow->rx_head && !flow->shut &&
	    (flow->ready & (GP_WRITABLE | GP_BROKEN)) == GP_WRITABLE) {
		gp->ops->shutdown(gp->host, flow);
		flow->shut = true;
	}
	from_socket(gp, flow, spans);
	if (flow->ready & GP_BROKEN)
		gp_fail(gp, flow);
	else if (flow->shut && flow->flags & PACER_RING_FIN)
		gp_close(gp, flow, false);
	/* All three only grow. */
	if (flow->tx_head + flow->rx_consumed + flow->flags != before)
		gp_publish(gp, flow);
}
