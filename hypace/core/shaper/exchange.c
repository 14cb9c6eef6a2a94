/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Exchanges: which part comes next, and when.
 *
 *   client                                          server
 *   grid point: new or pending -> request part ---> whole: release it, and anchor
 *                                                   anchor + decide: read the class
 *   whole: hold it             <--- reply part <--- anchor + delay
 *   grid point: release it
 *   grid point: done           <-> closing parts
 *
 * A part that ends with bytes pending is followed by a continuation. A server looks for late bytes
 * at each doubling of the time since the anchor, and from a second on, each second.
 */
#include "shaper.h"

#define IDLE_STEP HP_SECOND

uint64_t hp_grid_after(const struct hp_tunnel *tunnel, uint64_t time)
{
	uint64_t grid = tunnel->terms.grid_us * HP_US;

	if (time < tunnel->grid_at)
		return tunnel->grid_at;
	return time + grid - (time - tunnel->grid_at) % grid;
}

static const struct hp_shape *shape_of(const struct hp_shaper *shaper, const struct hp_flow *flow)
{
	return &shaper->live->shapes[flow->source.tunnel->peer.shape];
}

static void watch(struct hp_shaper *shaper, struct hp_flow *flow, bool watched)
{
	hp_filler_watch(shaper->filler, hp_flow_index(shaper, flow), watched);
}

static bool pending(struct hp_shaper *shaper, const struct hp_flow *flow)
{
	return hp_door_pending(shaper->filler, hp_flow_index(shaper, flow));
}

static void queue(struct hp_shaper *shaper, struct hp_flow *flow, uint8_t kind, uint32_t cells,
		  uint32_t spacing_ns)
{
	struct hp_part part = {
		.start = shaper->now,
		.cells = cells,
		.spacing_ns = spacing_ns,
		.kind = kind,
	};

	hp_part_queue(shaper, flow, part);
}

static void count_exchange(struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	shaper->counters.exchanges++;
	shaper->counters.learn_exchanges += !!(tunnel->terms.flags & PACER_SHAPE_LEARN);
}

static void request(struct hp_shaper *shaper, struct hp_flow *flow)
{
	const struct hp_terms *terms = &flow->source.tunnel->terms;

	count_exchange(shaper, flow->source.tunnel);
	if (flow->used)
		queue(shaper, flow, HP_REQUEST, terms->usual_cells, terms->usual_spacing_ns);
	else
		queue(shaper, flow, HP_REQUEST, terms->first_cells, terms->first_spacing_ns);
	flow->used = true;
}

/* The door is read here, before the batch. The release follows the batch. */
static void HP_INDIRECT grid_point(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);
	uint32_t index = 0;

	for (; (index = hp_door_next(shaper->filler, tunnel->index, index)) != HP_NO_FLOW;
	     index++) {
		struct hp_flow *flow = &shaper->flows[index];

		watch(shaper, flow, false);
		if (hp_door_done(shaper->filler, index))
			queue(shaper, flow, HP_CLOSE, 1, 0);
		else
			request(shaper, flow);
	}
	/* A silent tunnel may be about to be replaced, and would take new flows with it. */
	while (shaper->free_flows.first && !hp_tunnel_silent(shaper, tunnel) &&
	       hp_door_new(shaper->filler, tunnel->index))
		request(shaper, hp_flow_open(shaper, tunnel, ++tunnel->last_flow_id));
	tunnel->grid_at = timer->when;
	hp_append(&shaper->releasing, &tunnel->releasing);
}

static void send_late(struct hp_shaper *shaper, struct hp_flow *flow, uint32_t cells,
		      uint32_t spacing_ns)
{
	shaper->counters.continuations++;
	queue(shaper, flow, HP_LATE, cells, spacing_ns);
}

static void HP_INDIRECT look_at_idle_flows(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);
	uint32_t index = 0;

	for (; (index = hp_door_next(shaper->filler, tunnel->index, index)) != HP_NO_FLOW;
	     index++) {
		struct hp_flow *flow = &shaper->flows[index];
		const struct pacer_timing *usual = &shape_of(shaper, flow)->given.usual;

		watch(shaper, flow, false);
		send_late(shaper, flow, usual->cells, usual->spacing_ns);
	}
	hp_timer_set(shaper, timer, shaper->now + IDLE_STEP, look_at_idle_flows);
}

void hp_exchanges_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (hp_is_server(tunnel))
		hp_timer_set(shaper, &tunnel->grid, shaper->now + IDLE_STEP, look_at_idle_flows);
	else
		hp_timer_set(shaper, &tunnel->grid, shaper->now, grid_point);
}

static void HP_INDIRECT look_for_late_bytes(struct hp_shaper *shaper, struct hp_timer *timer);

static void look_again_later(struct hp_shaper *shaper, struct hp_flow *flow)
{
	uint64_t step = hp_max(shaper->now - flow->anchor, 1);

	if (step < IDLE_STEP)
		hp_timer_set(shaper, &flow->timer, shaper->now + step, look_for_late_bytes);
	else
		watch(shaper, flow, true);
}

/* A reply that is merely late gets its whole class again, so only its lateness shows. */
static void HP_INDIRECT look_for_late_bytes(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_flow *flow = hp_container(timer, struct hp_flow, timer);

	if (pending(shaper, flow))
		send_late(shaper, flow, flow->class_cells, flow->source.spacing_ns);
	else
		look_again_later(shaper, flow);
}

static const struct pacer_timing *timing_of(const struct hp_shaper *shaper,
					    const struct hp_flow *flow)
{
	const struct pacer_shape *given = &shape_of(shaper, flow)->given;

	return flow->used ? &given->usual : &given->first;
}

static void HP_INDIRECT decide(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_flow *flow = hp_container(timer, struct hp_flow, timer);
	const struct pacer_timing *timing = timing_of(shaper, flow);
	uint32_t id = hp_door_class(shaper->filler, hp_flow_index(shaper, flow));
	const struct pacer_class *class =
		hp_schedule_find(shaper->live, shape_of(shaper, flow), id);
	struct hp_part reply = {
		.start = flow->anchor + (class ? class->delay_us : timing->delay_us) * HP_US,
		.cells = class ? class->cells : timing->cells,
		.spacing_ns = class ? class->spacing_ns : timing->spacing_ns,
		.lead_us = timing->delay_us - timing->decide_us,
		.kind = HP_REPLY,
	};

	shaper->counters.unknown_classes += id && !class;
	flow->used = true;
	flow->class_cells = reply.cells;
	hp_part_queue(shaper, flow, reply);
}

uint8_t hp_exchange_part_sent(struct hp_shaper *shaper, struct hp_flow *flow)
{
	const struct hp_source *source = &flow->source;
	const struct hp_tunnel *tunnel = source->tunnel;

	if (source->header.kind == HP_REPLY && !flow->timer.place && !flow->turned)
		flow->answering = false;
	if (flow->answering || flow->closing || source->header.kind == HP_CLOSE) {
		hp_part_advance(shaper, flow);
		return 0;
	}
	if (pending(shaper, flow)) {
		struct hp_part more = {
			.start = source->due,
			.cells = hp_min(2ull * source->header.cells, tunnel->terms.max_part),
			.spacing_ns = source->spacing_ns,
			.kind = HP_CONTINUATION,
		};

		shaper->counters.continuations++;
		hp_part_queue(shaper, flow, more);
		return hp_is_server(tunnel) ? 0 : HP_MORE;
	}
	if (hp_is_server(tunnel))
		look_again_later(shaper, flow);
	return 0;
}

/* What comes next will carry any bytes that are late. */
static void stop_looking(struct hp_shaper *shaper, struct hp_flow *flow)
{
	hp_timer_stop(shaper, &flow->timer);
	watch(shaper, flow, false);
}

void hp_exchange_part_arrived(struct hp_shaper *shaper, struct hp_flow *flow, uint8_t kind,
			      uint8_t flags)
{
	struct hp_tunnel *tunnel = flow->source.tunnel;
	bool server = hp_is_server(tunnel), opens = kind == (server ? HP_REQUEST : HP_REPLY);

	if (kind == HP_CLOSE) {
		flow->closing = true;
		flow->turned = false;
		stop_looking(shaper, flow);
		if (server)
			queue(shaper, flow, HP_CLOSE, 1, 0);
		return;
	}
	hp_filler_part_arrived(shaper->filler, hp_flow_index(shaper, flow), flow->parts_arrived,
			       opens);
	hp_append(&tunnel->held, &flow->held);
	if (!server) {
		flow->turned |= opens;
		return;
	}
	hp_append(&shaper->releasing, &tunnel->releasing);
	if (opens)
		count_exchange(shaper, tunnel);
	if (!(flags & HP_MORE)) {
		flow->turned = flow->answering = true;
		stop_looking(shaper, flow);
	}
}

static void release(struct hp_shaper *shaper, struct hp_flow *flow)
{
	hp_filler_release(shaper->filler, hp_flow_index(shaper, flow));
	if (!flow->turned)
		return;
	flow->turned = false;
	if (hp_is_server(flow->source.tunnel)) {
		flow->anchor = shaper->now;
		hp_timer_set(shaper, &flow->timer,
			     shaper->now + timing_of(shaper, flow)->decide_us * HP_US, decide);
	} else {
		watch(shaper, flow, true);
	}
}

/* Runs after the batch, so that if the host was late, applications still get all of their time. */
bool hp_exchanges_release(struct hp_shaper *shaper)
{
	struct hp_tunnel *tunnel;
	bool released = false;

	while ((tunnel = hp_pop(&shaper->releasing, struct hp_tunnel, releasing))) {
		uint64_t step = hp_max(tunnel->terms.grid_us * HP_US, shaper->host.epoch_ns);
		uint64_t rest = tunnel->held.first ? step - shaper->host.epoch_ns : 0;
		struct hp_flow *flow;

		released |= tunnel->held.first != NULL;
		shaper->holding -= tunnel->released_cost;
		tunnel->released_cost = tunnel->held_cost;
		tunnel->held_cost = 0;
		while ((flow = hp_pop(&tunnel->held, struct hp_flow, held)))
			release(shaper, flow);
		if (!hp_is_server(tunnel))
			hp_timer_set(shaper, &tunnel->grid,
				     hp_grid_after(tunnel, shaper->now + rest), grid_point);
	}
	return released;
}
