/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Flows and their parts: numbered, given memory, run and completed in order.
 *
 * A part reserves memory by its cells, never by the bytes in them, from before its first slot until
 * it and all before it are acknowledged. So whether a part must wait is public, and no loss or
 * delay can leave a running part short of blocks.
 */
#include "shaper.h"

/* A genuine id is no further ahead than a client has flows. */
#define IDS_AHEAD (4 * PACER_FLOWS_MAX)

static struct hp_tunnel *tunnel_of(const struct hp_flow *flow)
{
	return flow->source.tunnel;
}

struct hp_flow *hp_flow_open(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id)
{
	struct hp_flow *flow = hp_pop(&shaper->free_flows, struct hp_flow, member);

	if (!flow)
		return NULL;
	*flow = (struct hp_flow){ .source = { .tunnel = tunnel, .flow = flow, .header.flow = id } };
	hp_append(&tunnel->flows, &flow->member);
	hp_table_add(&shaper->flow_ids, &flow->node, hp_flow_key(tunnel->index, id));
	hp_filler_open(shaper->filler, tunnel->index, hp_flow_index(shaper, flow), id);
	shaper->counters.flows_opened++;
	return flow;
}

static void unreserve(struct hp_shaper *shaper, struct hp_flow *flow)
{
	uint32_t cost = flow->out[flow->parts_acked++ % HP_PARTS].cost;

	tunnel_of(flow)->reserved -= cost;
	shaper->reserved -= cost;
	shaper->memory_freed = true;
}

/* No slot may still name the flow. */
void hp_flow_free(struct hp_shaper *shaper, struct hp_flow *flow)
{
	while (flow->parts_acked != flow->parts_begun)
		unreserve(shaper, flow);
	shaper->memory_freed |= flow->waiting.list != NULL;
	hp_source_stop(shaper, &flow->source);
	hp_timer_stop(shaper, &flow->timer);
	hp_unlink(&flow->waiting);
	hp_unlink(&flow->held);
	hp_table_remove(&shaper->flow_ids, &flow->node);
	hp_filler_close(shaper->filler, hp_flow_index(shaper, flow));
	hp_append(&shaper->free_flows, &flow->member);
	shaper->counters.flows_closed++;
}

/* Begins the flow's next part, if both our memory and the peer's have room for it. */
static bool begin(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = tunnel_of(flow);
	uint64_t cost = hp_part_cost(flow->next.cells, tunnel->cell);
	uint64_t room = hp_room(shaper->limits.tx_blocks);
	/* A peer that stops acknowledging must leave the others something. */
	uint64_t share =
		hp_min(tunnel->session->room, shaper->limits.tunnels > 1 ? room / 2 : room);
	unsigned int place = flow->parts_begun % HP_PARTS;

	if (tunnel->reserved && tunnel->reserved + cost > share)
		return false;
	if (shaper->reserved + cost > room) {
		shaper->memory_short = true;
		return false;
	}
	tunnel->reserved += cost;
	shaper->reserved += cost;
	flow->out[place].cost = cost;
	flow->out[place].unacked = flow->next.cells;
	flow->source.header.part = flow->parts_begun++;
	hp_filler_reserve(shaper->filler, hp_flow_index(shaper, flow), flow->next.cells);
	hp_source_start(shaper, &flow->source, &flow->next);
	flow->next.cells = 0;
	return true;
}

void hp_part_advance(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = tunnel_of(flow);

	if (!flow->next.cells || flow->source.left || flow->waiting.list ||
	    (uint16_t)(flow->parts_begun - flow->parts_acked) == HP_PARTS)
		return;
	if (!tunnel->waiting.first && !shaper->memory_short && begin(shaper, flow))
		return;
	hp_append(&tunnel->waiting, &flow->waiting);
	hp_append(&shaper->waiting, &tunnel->waiting_link);
	shaper->counters.memory_waits++;
}

/* Takes the place of any part that has not begun. */
void hp_part_queue(struct hp_shaper *shaper, struct hp_flow *flow, struct hp_part part)
{
	flow->next = part;
	hp_part_advance(shaper, flow);
}

/* Tunnels take turns. One that lacks our memory stops the line, so large parts don't starve. */
void hp_parts_admit(struct hp_shaper *shaper)
{
	struct hp_list passed = { 0 };
	struct hp_tunnel *tunnel;

	if (!shaper->memory_freed)
		return;
	shaper->memory_freed = shaper->memory_short = false;
	while (!shaper->memory_short &&
	       (tunnel = hp_first(&shaper->waiting, struct hp_tunnel, waiting_link))) {
		struct hp_flow *flow = hp_first(&tunnel->waiting, struct hp_flow, waiting);

		if (!flow) {
			hp_unlink(&tunnel->waiting_link);
			continue;
		}
		/* GPace gets the time to fill the ring that it would have had with no wait. */
		flow->next.start =
			hp_max(flow->next.start, shaper->now + flow->next.lead_us * HP_US);
		if (begin(shaper, flow)) {
			hp_unlink(&flow->waiting);
			hp_unlink(&tunnel->waiting_link);
			hp_append(&shaper->waiting, &tunnel->waiting_link);
		} else if (!shaper->memory_short) {
			hp_append(&passed, &tunnel->waiting_link);
		}
	}
	while (passed.first)
		hp_append(&shaper->waiting, passed.first);
}

static void free_if_closed(struct hp_shaper *shaper, struct hp_flow *flow)
{
	if (flow->closing && !flow->next.cells && flow->parts_acked == flow->parts_begun)
		hp_flow_free(shaper, flow);
}

void hp_part_slot_acked(struct hp_shaper *shaper, struct hp_flow *flow, uint16_t part)
{
	if (--flow->out[part % HP_PARTS].unacked)
		return;
	while (flow->parts_acked != flow->parts_begun &&
	       !flow->out[flow->parts_acked % HP_PARTS].unacked) {
		hp_filler_part_acked(shaper->filler, hp_flow_index(shaper, flow),
				     flow->parts_acked);
		unreserve(shaper, flow);
	}
	hp_part_advance(shaper, flow);
	free_if_closed(shaper, flow);
}

/* Each slot comes once, so a part is whole when its slots, dummies too, add up. */
static void complete_parts(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = tunnel_of(flow);

	for (;;) {
		unsigned int place = flow->parts_arrived % HP_PARTS;

		if (flow->closing || !flow->in[place].got ||
		    flow->in[place].got < flow->in[place].cells)
			break;
		if (!hp_is_server(tunnel)) {
			tunnel->held_cost += hp_part_cost(flow->in[place].got, tunnel->cell);
			shaper->holding += hp_part_cost(flow->in[place].got, tunnel->cell);
		}
		hp_exchange_part_arrived(shaper, flow, flow->in[place].kind, flow->in[place].flags);
		hp_zero(&flow->in[place], sizeof(flow->in[place]));
		flow->parts_arrived++;
	}
	free_if_closed(shaper, flow);
}

/*
 * An id opens all below it. When the table is full we refuse a run of ids, and go on refusing until
 * each has had its slot. That takes no memory, and the cells are acknowledged as usual: left to be
 * sent again, they would jam the very tunnels whose flows must close to make room.
 */
static void open_up_to(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id)
{
	struct hp_source *refusals = &tunnel->refusals;
	struct hp_part run = { .start = shaper->now, .spacing_ns = 1, .kind = HP_REFUSE };

	if (id - tunnel->last_flow_id > IDS_AHEAD)
		return;
	while (!refusals->left && tunnel->last_flow_id != id &&
	       hp_flow_open(shaper, tunnel, tunnel->last_flow_id + 1))
		tunnel->last_flow_id++;
	run.cells = id - tunnel->last_flow_id;
	if (refusals->left) {
		refusals->left += run.cells;
	} else if (run.cells) {
		refusals->header.flow = tunnel->last_flow_id + 1;
		hp_source_start(shaper, refusals, &run);
	}
	shaper->counters.flows_turned_away += run.cells;
	tunnel->last_flow_id = id;
}

/* The part that is running runs to its end, and no other follows. */
void hp_flow_refused(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id)
{
	struct hp_flow *flow = hp_table_find(&shaper->flow_ids, hp_flow_key(tunnel->index, id));

	if (!flow)
		return;
	hp_filler_close(shaper->filler, hp_flow_index(shaper, flow));
	shaper->memory_freed |= flow->waiting.list != NULL;
	hp_unlink(&flow->waiting);
	flow->next.cells = 0;
	flow->closing = true;
	free_if_closed(shaper, flow);
}

bool hp_part_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		  const struct hp_header *header, const uint8_t *body)
{
	unsigned int place = header->part % HP_PARTS;
	struct hp_flow *flow;

	/*
	 * A client holds parts until a grid point, and its applications then have a step to read
	 * them, all after their sender has been told that they arrived. While those may fill their
	 * half of the pool, it takes no more. The next grid points make room, whatever the network
	 * does.
	 */
	if (hp_is_server(tunnel))
		open_up_to(shaper, tunnel, header->flow);
	else if (shaper->holding > hp_room(shaper->limits.rx_blocks))
		return false;
	flow = hp_table_find(&shaper->flow_ids, hp_flow_key(tunnel->index, header->flow));
	if (!flow || flow->closing || (uint16_t)(header->part - flow->parts_arrived) >= HP_PARTS)
		return true;
	if (header->kind != HP_CLOSE) {
		struct hp_place where = {
			.tunnel = tunnel->index,
			.flow = hp_flow_index(shaper, flow),
			.part = header->part,
		};

		hp_filler_take(shaper->filler, where, body);
	}
	flow->in[place].got++;
	flow->in[place].cells = header->cells;
	flow->in[place].kind = header->kind;
	flow->in[place].flags |= header->flags;
	complete_parts(shaper, flow);
	return true;
}
