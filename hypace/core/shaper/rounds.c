/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Rounds: a front end's exchanges with its backends, anchored to those of its own clients.
 *
 *   front end                                        backend
 *   a client's anchor + after: request slots    --->
 *   + delay: a slot that orders the reply       ---> reply slots, at once
 *   + every: the next round                     <---
 *
 * They are extra slots of cover, so they serve all flows, and this file reads no door. A round runs
 * on every anchored tunnel, whether or not the front end has a question for it. What does not fit
 * goes with later rounds, or with the constant cover that runs beneath them.
 *
 * A client's cover bears the count of all the cells that it has ordered, so an order is neither
 * lost nor taken twice.
 */
#include "shaper.h"

#define BACKLOG_MAX (1u << 18)

static void add_slots(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t cells)
{
	struct hp_source *source = &tunnel->rounds;
	struct hp_part part = {
		.start = hp_max(source->due, shaper->env.now),
		.cells = hp_min(source->left + cells, BACKLOG_MAX),
		.spacing_ns = source->spacing_ns,
		.kind = HP_COVER,
	};

	shaper->env.counters.round_cells += part.cells - source->left;
	if (source->left)
		source->left = part.cells;
	else
		hp_source_start(shaper, source, &part);
}

void hp_rounds_stop(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	hp_source_stop(shaper, &tunnel->rounds);
	hp_unlink(&tunnel->anchored);
}

void hp_rounds_apply_terms(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_terms *terms = &tunnel->terms;
	bool constant = terms->mode == PACER_MODE_COVER && !terms->burst_us;

	if (!tunnel->up)
		tunnel->rounds = (struct hp_source){ .tunnel = tunnel };
	tunnel->rounds.spacing_ns = constant ? terms->usual_spacing_ns : 0;
	if (!tunnel->rounds.spacing_ns)
		hp_rounds_stop(shaper, tunnel);
	else if (!hp_is_server(tunnel))
		hp_append(&shaper->anchored, &tunnel->anchored);
}

void hp_rounds_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t ordered)
{
	int32_t more = ordered - tunnel->rounds.header.flow;

	if (more <= 0 || !hp_is_server(tunnel))
		return;
	tunnel->rounds.header.flow = ordered;
	add_slots(shaper, tunnel, more);
}

void hp_rounds_send(struct hp_shaper *shaper)
{
	struct hp_link *link = shaper->anchored.first;

	for (; link && (shaper->to_ask || shaper->to_order); link = link->next) {
		struct hp_tunnel *tunnel = hp_entry(link, struct hp_tunnel, anchored);

		tunnel->rounds.header.flow += hp_min(shaper->to_order, BACKLOG_MAX);
		tunnel->cover.header.flow = tunnel->rounds.header.flow;
		add_slots(shaper, tunnel, hp_max(shaper->to_ask, 1));
	}
	shaper->to_ask = shaper->to_order = 0;
}

/* Takes one step an epoch at the most, so that an epoch's work is bounded by the flows. */
static void HP_INDIRECT step(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_rounds *rounds = hp_container(timer, struct hp_rounds, timer);
	const struct pacer_rounds *plan = &rounds->plan;

	if (!rounds->asked)
		shaper->to_ask += plan->request_cells;
	rounds->asked = !rounds->asked && plan->delay_us;
	if (!rounds->asked) {
		shaper->to_order += plan->cells;
		rounds->start += plan->every_us * HP_US;
		if (!--rounds->plan.count)
			return;
	}
	hp_timer_set(
		shaper, timer,
		hp_max(rounds->start + rounds->asked * plan->delay_us * HP_US, shaper->env.now + 1),
		step);
}

void hp_rounds_begin(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t from,
		     uint32_t class_cells)
{
	const struct pacer_rounds *plan =
		&shaper->live->shapes[flow->source.tunnel->peer.shape].rounds;
	struct hp_rounds *rounds = &flow->rounds;

	if (!plan->count || !class_cells != !(plan->flags & PACER_ROUNDS_BY_CLASS))
		return;
	rounds->plan = *plan;
	rounds->plan.cells += class_cells;
	rounds->start = from + plan->after_us * HP_US;
	rounds->asked = false;
	hp_timer_set(shaper, &rounds->timer, rounds->start, step);
}
