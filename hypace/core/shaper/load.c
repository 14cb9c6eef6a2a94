/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Admission: a schedule holds only up to the load that it was fitted at, so a server is given no
 * more than that, and other requests wait in line before their anchor.
 *
 * An exchange has a place from its anchor until its reply is due. When the application finishes is
 * secret, so that frees no place, and a client that takes its reply slowly keeps none. Tunnels take
 * turns, and each tunnel's requests go in the order in which they became whole.
 *
 * A server that has become slower than its load would fall ever further behind, and every reply
 * would be late. So a late reply, which is public, stops the line for one delay, to let it catch
 * up.
 */
#include "shaper.h"

/* Bytes that come later than this after an anchor are more likely an idle connection's close. */
#define REPLY_WITHIN (4 * HP_SECOND)

static const struct pacer_load_limit any = { .running = ~0u };

static const struct pacer_load_limit *load_of(const struct hp_shaper *shaper, uint32_t shape)
{
	const struct hp_shape *found = &shaper->live->shapes[shape];

	return shape < shaper->live->shape_count && found->load.running ? &found->load : &any;
}

bool hp_load_limits(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	return shaper->live->shapes[tunnel->peer.shape].load.running;
}

void hp_load_wait(struct hp_shaper *shaper, struct hp_flow *flow, uint32_t cost)
{
	struct hp_tunnel *tunnel = flow->source.tunnel;

	flow->turn.since = shaper->env.now;
	flow->turn.cost += cost;
	shaper->in_line += cost;
	hp_append(&tunnel->requests, &flow->held);
	hp_append(&shaper->lines[tunnel->peer.shape].tunnels, &tunnel->in_line);
}

static void leave_line(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = flow->source.tunnel;

	shaper->in_line -= flow->turn.cost;
	flow->turn.cost = 0;
	hp_unlink(&flow->held);
	if (!tunnel->requests.first)
		hp_unlink(&tunnel->in_line);
}

static void HP_INDIRECT leave_place(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_turn *turn = hp_container(timer, struct hp_turn, end);

	hp_timer_stop(shaper, timer);
	if (turn->line)
		turn->line->running--;
	turn->line = NULL;
}

void hp_load_hold_until(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t due)
{
	if (flow->turn.line)
		hp_timer_set(shaper, &flow->turn.end, due, leave_place);
}

void hp_load_late(struct hp_shaper *shaper, struct hp_flow *flow, uint64_t delay)
{
	struct hp_line *line = &shaper->lines[flow->source.tunnel->peer.shape];

	if (flow->turn.on_time && shaper->env.now < flow->anchor + REPLY_WITHIN)
		line->next_at = hp_max(line->next_at, shaper->env.now + delay);
	flow->turn.on_time = false;
}

void hp_load_cancel(struct hp_shaper *shaper, struct hp_flow *flow)
{
	leave_line(shaper, flow);
	leave_place(shaper, &flow->turn.end);
}

/* Requests are admitted at the end of an epoch, so there need only be one. */
static void HP_INDIRECT wake(struct hp_shaper *shaper, struct hp_timer *timer)
{
}

static struct hp_flow *next_in(struct hp_shaper *shaper, uint32_t shape)
{
	struct hp_line *line = &shaper->lines[shape];
	struct hp_tunnel *tunnel = hp_first(&line->tunnels, struct hp_tunnel, in_line);
	const struct pacer_load_limit *load = load_of(shaper, shape);
	uint64_t now = shaper->env.now,
		 least = now + 1 - hp_min(now + 1, shaper->env.host.epoch_ns);
	struct hp_flow *flow;

	if (!tunnel || line->running >= load->running)
		return NULL;
	if (load != &any && line->next_at > now) {
		hp_timer_set(shaper, &line->timer, line->next_at, wake);
		return NULL;
	}
	/* Turns that went unused are not made up: that would be a burst. */
	line->next_at = hp_max(line->next_at, least) + load->interval_ns;
	flow = hp_first(&tunnel->requests, struct hp_flow, held);
	hp_load_cancel(shaper, flow);
	hp_unlink(&tunnel->in_line);
	if (tunnel->requests.first)
		hp_append(&line->tunnels, &tunnel->in_line);
	/* A flow that its client has closed meanwhile gets no reply, and so no place. */
	if (flow->turned) {
		flow->turn.line = line;
		flow->turn.on_time = true;
		line->running++;
	}
	shaper->env.counters.load_waits += now > flow->turn.since;
	shaper->env.counters.load_wait_us += (now - flow->turn.since) / HP_US;
	return flow;
}

struct hp_flow *hp_load_next(struct hp_shaper *shaper)
{
	struct hp_flow *flow = NULL;
	uint32_t shape;

	for (shape = 0; shaper->in_line && !flow && shape < PACER_SHAPES_MAX; shape++)
		flow = next_in(shaper, shape);
	return flow;
}
