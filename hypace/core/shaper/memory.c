/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Memory for running parts, and the lines in which parts wait for it.
 *
 * A part reserves memory by its cells, never by the bytes in them, from before its first slot until
 * it and all before it are acknowledged. So whether a part must wait is public, and no loss or
 * delay can leave a running part short of blocks.
 *
 * A part must fit its tunnel's share, which the peer has memory for, and then the tenant's room.
 * In both, large parts leave an eighth for small ones. A part that does not fit stops its own line,
 * so it can't be starved, and tunnels take turns.
 */
#include "shaper.h"

#define SMALL_COST (64 << 10)

static enum hp_lane lane_of(uint64_t cost)
{
	return cost <= SMALL_COST ? HP_SMALL : HP_LARGE;
}

static uint64_t cost_of(const struct hp_flow *flow)
{
	return hp_part_cost(flow->next.cells, flow->source.tunnel->cell);
}

static bool fits(const struct hp_memory *memory, uint64_t cost, uint64_t room)
{
	uint64_t large = memory->reserved[HP_LARGE], small = memory->reserved[HP_SMALL];
	uint64_t wanted = memory->wanted[HP_LARGE];

	if (large + small + cost > room)
		return false;
	if (lane_of(cost) == HP_LARGE)
		return !large || large + cost <= room - room / 8;
	return !wanted || small + cost <= hp_min(room / 8, room - hp_min(room, wanted));
}

static bool fits_tunnel(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel,
			uint64_t cost)
{
	const struct hp_memory *memory = &tunnel->memory;
	uint64_t room = hp_room(shaper->env.limits.tx_blocks), small = memory->reserved[HP_SMALL];
	/* A peer that stops acknowledging must leave the others something. */
	uint64_t share = hp_min(tunnel->sessions.active->room,
				shaper->env.limits.tunnels > 1 ? room / 2 : room);

	if (!small && !memory->reserved[HP_LARGE])
		return true;
	/* A server releases requests at once, so a few small ones may run beside an upload. */
	if (!hp_is_server(tunnel) && lane_of(cost) == HP_SMALL && memory->reserved[HP_LARGE] &&
	    (!small || small + cost <= share / 8))
		return true;
	return fits(memory, cost, share);
}

/* Where the part does not fit, it stops the line. */
static bool reserve(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t cost)
{
	enum hp_lane lane = lane_of(cost);

	tunnel->memory.wanted[lane] = fits_tunnel(shaper, tunnel, cost) ? 0 : cost;
	if (tunnel->memory.wanted[lane])
		return false;
	if (!fits(&shaper->memory, cost, hp_room(shaper->env.limits.tx_blocks))) {
		shaper->memory.wanted[lane] = cost;
		return false;
	}
	tunnel->memory.reserved[lane] += cost;
	shaper->memory.reserved[lane] += cost;
	return true;
}

bool hp_memory_ask(struct hp_shaper *shaper, struct hp_flow *flow)
{
	struct hp_tunnel *tunnel = flow->source.tunnel;
	enum hp_lane lane = lane_of(cost_of(flow));

	if (!tunnel->memory.waiting[lane].first && !shaper->memory.wanted[lane] &&
	    reserve(shaper, tunnel, cost_of(flow)))
		return true;
	hp_append(&tunnel->memory.waiting[lane], &flow->waiting);
	hp_append(&shaper->memory.waiting[lane], &tunnel->waiting[lane]);
	shaper->env.counters.memory_waits++;
	return false;
}

static struct hp_tunnel *first_in_line(struct hp_shaper *shaper, enum hp_lane lane)
{
	struct hp_link *link = shaper->memory.waiting[lane].first;

	return link ? hp_container(link - lane, struct hp_tunnel, waiting[0]) : NULL;
}

/* A tunnel that waits for its own share leaves the line, until it gives some of that back. */
static struct hp_flow *next_in_lane(struct hp_shaper *shaper, enum hp_lane lane)
{
	struct hp_tunnel *tunnel;

	shaper->memory.wanted[lane] = 0;
	while ((tunnel = first_in_line(shaper, lane))) {
		struct hp_flow *flow =
			hp_first(&tunnel->memory.waiting[lane], struct hp_flow, waiting);
		bool reserved = flow && reserve(shaper, tunnel, cost_of(flow));

		if (shaper->memory.wanted[lane])
			return NULL;
		hp_unlink(&tunnel->waiting[lane]);
		if (reserved) {
			hp_unlink(&flow->waiting);
			hp_append(&shaper->memory.waiting[lane], &tunnel->waiting[lane]);
			return flow;
		}
	}
	return NULL;
}

struct hp_flow *hp_memory_next(struct hp_shaper *shaper)
{
	struct hp_flow *flow = NULL;

	if (shaper->memory_freed)
		flow = next_in_lane(shaper, HP_LARGE) ?: next_in_lane(shaper, HP_SMALL);
	shaper->memory_freed = flow;
	return flow;
}

static void line_up(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	enum hp_lane lane;

	for (lane = HP_LARGE; lane < HP_LANES; lane++) {
		if (tunnel->memory.waiting[lane].first)
			hp_append(&shaper->memory.waiting[lane], &tunnel->waiting[lane]);
		else
			tunnel->memory.wanted[lane] = 0;
	}
	shaper->memory_freed = true;
}

void hp_memory_return(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t cost)
{
	tunnel->memory.reserved[lane_of(cost)] -= cost;
	shaper->memory.reserved[lane_of(cost)] -= cost;
	line_up(shaper, tunnel);
}

void hp_memory_cancel(struct hp_shaper *shaper, struct hp_flow *flow)
{
	if (!flow->waiting.list)
		return;
	hp_unlink(&flow->waiting);
	line_up(shaper, flow->source.tunnel);
}
