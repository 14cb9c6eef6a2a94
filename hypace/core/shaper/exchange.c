/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Exchanges: which part comes next, and when.
 *
 *   client                                          server
 *   grid point: new or pending -> request part ---> whole: in its turn, release it and anchor
 *                                                   anchor + decide: read the class
 *   whole: hold it             <--- reply part <--- anchor + delay
 *   grid point: release it
 *   grid point: done           <-> closing parts
 *
 * A part that its bytes outgrew is followed by a continuation. A reply that was late is followed by
 * a late part of its whole class, so that only its lateness shows. A server looks for late bytes at
 * each doubling of the time since the anchor, and from a second on, each second.
 */
#include "shaper.h"

#define IDLE_STEP HP_SECOND
/* Flows that a tunnel may stir at a grid point, whatever the tunnels before it have taken. */
#define TUNNEL_WORK_LEAST 8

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
		.start = shaper->env.now,
		.cells = cells,
		.spacing_ns = spacing_ns,
		.kind = kind,
	};

	hp_part_queue(shaper, flow, part);
}

static void count_exchange(struct hp_shaper *shaper, struct hp_flow *flow)
{
	const struct hp_tunnel *tunnel = flow->source.tunnel;

	flow->exchange++;
	shaper->env.counters.exchanges++;
	shaper->env.counters.learn_exchanges += !!(tunnel->terms.flags & PACER_SHAPE_LEARN);
}

static void request(struct hp_shaper *shaper, struct hp_flow *flow)
{
	const struct hp_terms *terms = &flow->source.tunnel->terms;

	count_exchange(shaper, flow);
	if (flow->exchange > 1)
		queue(shaper, flow, HP_REQUEST, terms->usual_cells, terms->usual_spacing_ns);
	else
		queue(shaper, flow, HP_REQUEST, terms->first_cells, terms->first_spacing_ns);
}

/* Asks the watched flows, from one index to before another, while the epoch has work to spare. */
static void look_between(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t index,
			 uint32_t end, uint32_t spare)
{
	for (; shaper->flow_work > spare; index++, shaper->flow_work--) {
		index = hp_door_next(shaper->filler, tunnel->index, index);
		if (index >= end)
			return;
		watch(shaper, &shaper->flows[index], false);
		if (hp_door_done(shaper->filler, index))
			queue(shaper, &shaper->flows[index], HP_CLOSE, 1, 0);
		else
			request(shaper, &shaper->flows[index]);
		tunnel->next_to_look = index + 1;
	}
}

/*
 * The door is read here, before the batch. The release follows the batch. Flows that the epoch has
 * no work left for are the first at the next grid point, and a quarter is kept for new ones.
 */
static void HP_INDIRECT grid_point(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);
	uint32_t first = tunnel->next_to_look, spare;

	shaper->flow_work = hp_max(shaper->flow_work, TUNNEL_WORK_LEAST);
	spare = shaper->flow_work / 4;
	look_between(shaper, tunnel, first, HP_NO_FLOW, spare);
	if (first)
		look_between(shaper, tunnel, 0, first, spare);
	if (shaper->flow_work > spare)
		tunnel->next_to_look = 0;
	/* A silent tunnel may be about to be replaced, and would take new flows with it. */
	for (; shaper->flow_work && shaper->free_flows.first && !hp_tunnel_silent(shaper, tunnel) &&
	       hp_door_new(shaper->filler, tunnel->index);
	     shaper->flow_work--)
		request(shaper, hp_flow_open(shaper, tunnel, ++tunnel->last_flow_id));
	tunnel->grid_at = timer->when;
	hp_append(&shaper->releasing, &tunnel->releasing);
}

static const struct pacer_timing *timing_of(const struct hp_shaper *shaper,
					    const struct hp_flow *flow)
{
	const struct pacer_shape *given = &shape_of(shaper, flow)->given;

	return flow->exchange > 1 ? &given->usual : &given->first;
}

/* Reads the class, and queues a part of it that begins as long after `decided` as a reply does. */
static void answer(struct hp_shaper *shaper, struct hp_flow *flow, uint8_t kind, uint64_t decided)
{
	const struct pacer_timing *timing = timing_of(shaper, flow);
	uint32_t id = hp_door_class(shaper->filler, hp_flow_index(shaper, flow));
	const struct pacer_class *class =
		hp_schedule_find(shaper->live, shape_of(shaper, flow), id);
	uint64_t delay_us = class ? class->delay_us : timing->delay_us;
	struct hp_part part = {
		.start = decided + (delay_us - hp_min(delay_us, timing->decide_us)) * HP_US,
		.indicator = (uint64_t)flow->exchange << 32 | id,
		.cells = class ? class->cells : timing->cells,
		.spacing_ns = class ? class->spacing_ns : timing->spacing_ns,
		.lead_us = timing->delay_us - timing->decide_us,
		.kind = kind,
	};

	shaper->env.counters.unknown_classes += id && !class && part.indicator != flow->indicator;
	shaper->env.counters.continuations += kind == HP_LATE;
	/* Where what does not fit is reset, nothing is kept for later. */
	if (flow->source.tunnel->terms.flags & PACER_SHAPE_RESET)
		part.indicator = 0;
	if (kind == HP_REPLY) {
		hp_load_hold_until(shaper, flow, part.start);
		hp_rounds_begin(shaper, flow, decided, part.cells);
	} else {
		hp_load_late(shaper, flow, shape_of(shaper, flow)->given.usual.delay_us * HP_US);
	}
	hp_part_queue(shaper, flow, part);
}

static bool late(struct hp_shaper *shaper, const struct hp_flow *flow)
{
	return hp_door_late(shaper->filler, hp_flow_index(shaper, flow));
}

/* A close is not worth a whole class. */
static void HP_INDIRECT look_at_idle_flows(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);
	uint32_t index = 0;

	for (; (index = hp_door_next(shaper->filler, tunnel->index, index)) != HP_NO_FLOW;
	     index++) {
		struct hp_flow *flow = &shaper->flows[index];
		const struct pacer_timing *usual = &shape_of(shaper, flow)->given.usual;

		watch(shaper, flow, false);
		if (late(shaper, flow)) {
			answer(shaper, flow, HP_LATE, shaper->env.now);
			continue;
		}
		shaper->env.counters.continuations++;
		queue(shaper, flow, HP_LATE, usual->cells, usual->spacing_ns);
	}
	hp_timer_set(shaper, timer, shaper->env.now + IDLE_STEP, look_at_idle_flows);
}

void hp_exchanges_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (hp_is_server(tunnel))
		hp_timer_set(shaper, &tunnel->grid, shaper->env.now + IDLE_STEP,
			     look_at_idle_flows);
	else
		hp_timer_set(shaper, &tunnel->grid, shaper->env.now, grid_point);
}

static void HP_INDIRECT look_for_late_bytes(struct hp_shaper *shaper, struct hp_timer *timer);

static void look_again_later(struct hp_shaper *shaper, struct hp_flow *flow)
{
	uint64_t step = hp_max(shaper->env.now - flow->anchor, 1);

	if (step < IDLE_STEP)
		hp_timer_set(shaper, &flow->timer, shaper->env.now + step, look_for_late_bytes);
	else
		watch(shaper, flow, true);
}

static void HP_INDIRECT look_for_late_bytes(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_flow *flow = hp_container(timer, struct hp_flow, timer);

	if (pending(shaper, flow))
		answer(shaper, flow, HP_LATE, shaper->env.now);
	else
		look_again_later(shaper, flow);
}

static void HP_INDIRECT decide(struct hp_shaper *shaper, struct hp_timer *timer)
{
	answer(shaper, hp_container(timer, struct hp_flow, timer), HP_REPLY, timer->when);
}

uint8_t hp_exchange_part_sent(struct hp_shaper *shaper, struct hp_flow *flow)
{
	const struct hp_source *source = &flow->source;
	const struct hp_tunnel *tunnel = source->tunnel;
	struct hp_part more = {
		.start = source->due,
		.indicator = flow->indicator,
		.cells = hp_min(2ull * source->header.cells, tunnel->terms.max_part),
		.spacing_ns = source->spacing_ns,
		.kind = HP_CONTINUATION,
	};

	if (source->header.kind == HP_REPLY && !flow->timer.place && !flow->turned)
		flow->answering = false;
	if (flow->answering || flow->closing || source->header.kind == HP_CLOSE) {
		hp_part_advance(shaper, flow);
		return 0;
	}
	if (!pending(shaper, flow)) {
		if (hp_is_server(tunnel))
			look_again_later(shaper, flow);
		return 0;
	}
	if (hp_is_server(tunnel) && late(shaper, flow)) {
		answer(shaper, flow, HP_LATE, shaper->env.now);
		return 0;
	}
	shaper->env.counters.continuations++;
	hp_part_queue(shaper, flow, more);
	return hp_is_server(tunnel) ? 0 : HP_MORE;
}

/* What comes next will carry any bytes that are late. */
static void stop_looking(struct hp_shaper *shaper, struct hp_flow *flow)
{
	hp_timer_stop(shaper, &flow->timer);
	watch(shaper, flow, false);
}

static void part_arrived(struct hp_shaper *shaper, struct hp_flow *flow, uint8_t kind,
			 uint8_t flags, uint32_t cells)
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
		count_exchange(shaper, flow);
	if (!(flags & HP_MORE)) {
		flow->turned = flow->answering = true;
		stop_looking(shaper, flow);
	}
	if (flow->turn.cost || (flow->turned && hp_load_limits(shaper, tunnel)))
		hp_load_wait(shaper, flow, hp_part_cost(cells, tunnel->cell));
}

/* Each slot comes once, so a part is whole when its slots, dummies too, add up. */
static void complete_parts(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = flow->source.tunnel;

	for (;;) {
		unsigned int place = flow->parts_arrived % HP_PARTS;

		if (flow->closing || !flow->in[place].got ||
		    flow->in[place].got < flow->in[place].cells)
			break;
		if (!hp_is_server(tunnel)) {
			tunnel->held_cost += hp_part_cost(flow->in[place].got, tunnel->cell);
			shaper->holding += hp_part_cost(flow->in[place].got, tunnel->cell);
		}
		part_arrived(shaper, flow, flow->in[place].kind, flow->in[place].flags,
			     flow->in[place].got);
		hp_zero(&flow->in[place], sizeof(flow->in[place]));
		flow->parts_arrived++;
	}
	hp_flow_free_if_closed(shaper, flow);
}

/*
 * A client holds parts until a grid point, and its applications then have a step to read them, all
 * after their sender has been told that they arrived. While those may fill their half of the pool,
 * it takes no more. The next grid points make room, whatever the network does. Requests in line may
 * have half of that half. Past it, a server takes cells only from tunnels that have none waiting.
 */
static bool has_room(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	uint64_t room = hp_room(shaper->env.limits.rx_blocks);

	if (hp_is_server(tunnel))
		return !tunnel->requests.first || shaper->in_line <= room / 2;
	return shaper->holding + hp_min(shaper->in_line, room / 2) <= room;
}

bool hp_exchange_take(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		      const struct hp_header *header, const uint8_t *body)
{
	struct hp_flow *flow;

	if (!has_room(shaper, tunnel) ||
	    (hp_is_server(tunnel) && !hp_flows_open_up_to(shaper, tunnel, header->flow)))
		return false;
	flow = hp_part_take(shaper, tunnel, header, body);
	if (flow)
		complete_parts(shaper, flow);
	return true;
}

static void release(struct hp_shaper *shaper, struct hp_flow *flow)
{
	hp_filler_release(shaper->filler, hp_flow_index(shaper, flow));
	if (!flow->turned)
		return;
	flow->turned = false;
	if (hp_is_server(flow->source.tunnel)) {
		const struct pacer_timing *timing = timing_of(shaper, flow);

		flow->anchor = shaper->env.now;
		hp_timer_set(shaper, &flow->timer, flow->anchor + timing->decide_us * HP_US,
			     decide);
		hp_load_hold_until(shaper, flow, flow->anchor + timing->delay_us * HP_US);
		hp_rounds_begin(shaper, flow, flow->anchor, 0);
	} else {
		watch(shaper, flow, true);
	}
}

/* Runs after the batch, so that if the host was late, applications still get all of their time. */
bool hp_exchanges_release(struct hp_shaper *shaper)
{
	struct hp_tunnel *tunnel;
	struct hp_flow *flow;
	bool released = false;

	while ((tunnel = hp_pop(&shaper->releasing, struct hp_tunnel, releasing))) {
		uint64_t step = hp_max(tunnel->terms.grid_us * HP_US, shaper->env.host.epoch_ns);
		uint64_t rest = tunnel->held.first ? step - shaper->env.host.epoch_ns : 0;

		released |= tunnel->held.first != NULL;
		shaper->holding -= tunnel->released_cost;
		tunnel->released_cost = tunnel->held_cost;
		tunnel->held_cost = 0;
		while ((flow = hp_pop(&tunnel->held, struct hp_flow, held)))
			release(shaper, flow);
		if (!hp_is_server(tunnel))
			hp_timer_set(shaper, &tunnel->grid,
				     hp_grid_after(tunnel, shaper->env.now + rest), grid_point);
	}
	for (; (flow = hp_load_next(shaper)); released = true)
		release(shaper, flow);
	return released;
}
