/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Flows and their parts: opened, numbered, begun in order, acknowledged and freed. */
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
	shaper->env.counters.flows_opened++;
	return flow;
}

static void unreserve(struct hp_shaper *shaper, struct hp_flow *flow)
{
	hp_memory_return(shaper, tunnel_of(flow), flow->out[flow->parts_acked++ % HP_PARTS].cost);
}

/* No slot may still name the flow. */
void hp_flow_free(struct hp_shaper *shaper, struct hp_flow *flow)
{
	while (flow->parts_acked != flow->parts_begun)
		unreserve(shaper, flow);
	hp_memory_cancel(shaper, flow);
	hp_source_stop(shaper, &flow->source);
	hp_timer_stop(shaper, &flow->timer);
	hp_timer_stop(shaper, &flow->rounds.timer);
	hp_load_cancel(shaper, flow);
	hp_table_remove(&shaper->flow_ids, &flow->node);
	hp_filler_close(shaper->filler, hp_flow_index(shaper, flow));
	hp_append(&shaper->free_flows, &flow->member);
	shaper->env.counters.flows_closed++;
}

static void begin(struct hp_shaper *shaper, struct hp_flow *flow)
{
	unsigned int place = flow->parts_begun % HP_PARTS;

	flow->out[place].cost = hp_part_cost(flow->next.cells, tunnel_of(flow)->cell);
	flow->out[place].unacked = flow->next.cells;
	flow->source.header.part = flow->parts_begun++;
	hp_filler_reserve(shaper->filler, hp_flow_index(shaper, flow), flow->next.cells,
			  flow->next.indicator);
	flow->indicator = flow->next.indicator;
	hp_source_start(shaper, &flow->source, &flow->next);
	flow->next.cells = 0;
}

static bool try_to_begin(struct hp_shaper *shaper, struct hp_flow *flow)
{
	if (!flow->next.cells || flow->source.left || flow->waiting.list ||
	    (uint16_t)(flow->parts_begun - flow->parts_acked) == HP_PARTS ||
	    !hp_memory_ask(shaper, flow))
		return false;
	begin(shaper, flow);
	return true;
}

void hp_part_advance(struct hp_shaper *shaper, struct hp_flow *flow)
{
	if (try_to_begin(shaper, flow) && flow->source.due < shaper->env.now)
		hp_sources_resume(shaper, tunnel_of(flow));
}

/* Takes the place of any part that has not begun. */
void hp_part_queue(struct hp_shaper *shaper, struct hp_flow *flow, struct hp_part part)
{
	hp_memory_cancel(shaper, flow);
	flow->next = part;
	try_to_begin(shaper, flow);
}

void hp_parts_admit(struct hp_shaper *shaper)
{
	struct hp_flow *flow;

	while ((flow = hp_memory_next(shaper))) {
		/* GPace gets the time to fill the ring that it would have had with no wait. */
		flow->next.start =
			hp_max(flow->next.start, shaper->env.now + flow->next.lead_us * HP_US);
		begin(shaper, flow);
	}
}

void hp_flow_free_if_closed(struct hp_shaper *shaper, struct hp_flow *flow)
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
	hp_flow_free_if_closed(shaper, flow);
}

/*
 * An id opens all below it. When the table is full we refuse a run of ids, and go on refusing until
 * each has had its slot. That takes no memory, and the cells are acknowledged as usual: left to be
 * sent again, they would jam the very tunnels whose flows must close to make room.
 */
bool hp_flows_open_up_to(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id)
{
	struct hp_source *refusals = &tunnel->refusals;
	struct hp_part run = { .start = shaper->env.now, .spacing_ns = 1, .kind = HP_REFUSE };

	if (id - tunnel->last_flow_id > IDS_AHEAD)
		return true;
	while (!refusals->left && tunnel->last_flow_id != id && shaper->free_flows.first) {
		/* A cell pays for its own flow. Those whose cells were lost have a count. */
		if (tunnel->last_flow_id + 1 != id) {
			if (!shaper->flow_work)
				return false;
			shaper->flow_work--;
		}
		hp_flow_open(shaper, tunnel, ++tunnel->last_flow_id);
	}
	run.cells = id - tunnel->last_flow_id;
	if (refusals->left) {
		refusals->left += run.cells;
	} else if (run.cells) {
		refusals->header.flow = tunnel->last_flow_id + 1;
		hp_source_start(shaper, refusals, &run);
	}
	shaper->env.counters.flows_turned_away += run.cells;
	tunnel->last_flow_id = id;
	return true;
}

/* The part that is running runs to its end, and no other follows. */
void hp_flow_refused(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t id)
{
	struct hp_flow *flow = hp_table_find(&shaper->flow_ids, hp_flow_key(tunnel->index, id));

	if (!flow)
		return;
	hp_filler_close(shaper->filler, hp_flow_index(shaper, flow));
	hp_memory_cancel(shaper, flow);
	flow->next.cells = 0;
	flow->closing = true;
	hp_flow_free_if_closed(shaper, flow);
}

struct hp_flow *hp_part_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
			     const struct hp_header *header, const uint8_t *body)
{
	unsigned int place = header->part % HP_PARTS;
	struct hp_flow *flow =
		hp_table_find(&shaper->flow_ids, hp_flow_key(tunnel->index, header->flow));

	if (!flow || flow->closing || (uint16_t)(header->part - flow->parts_arrived) >= HP_PARTS)
		return NULL;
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
	return flow;
}
