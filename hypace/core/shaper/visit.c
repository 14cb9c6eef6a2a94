/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Visits: the two ends take turns to send parts of cover, and a class lists the parts.
 *
 *   client                                           server
 *   grid point: it has something to say -> part ---> whole; `decide` later, read the class
 *   whole; wait as told                 <--- part <- which tells the client's next, if any
 *   part                                        ---> ...
 *
 * A turn begins only when every slot of the one before has arrived. So what a turn can carry, and
 * the time that applications have before it, are the same on any path.
 *
 * A visit opens in class 0. A class that the server names takes over from its own first round.
 * When no round is left, rounds are added for as long as either end has something to say.
 *
 * Only a client begins a visit, and small talk doesn't make it: closes and pings come on timers
 * that ran from the secret end of a load. They ride the next visit, or the one-cell round that
 * stands in for a keep-alive.
 */
#include "shaper.h"

/* Of a part's header: `flow` holds the cells of the client's next part, and its wait in ms. */
#define NEXT_SHIFT 16

_Static_assert(PACER_VISIT_UP_MAX >> NEXT_SHIFT == 0 && PACER_TIME_US_MAX / 1000 >> NEXT_SHIFT == 0,
	       "both fit");

static void send_part(struct hp_shaper *shaper, struct hp_tunnel *tunnel, struct hp_part part,
		      uint8_t flags)
{
	part.kind = HP_COVER;
	tunnel->cover.header.flags = flags;
	hp_source_start(shaper, &tunnel->cover, &part);
}

static void ask(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t cells, uint64_t wait,
		uint8_t flags)
{
	struct hp_part part = {
		.start = shaper->env.now + wait,
		.cells = hp_min(cells, hp_terms_part_cells(&tunnel->terms)),
		.spacing_ns = tunnel->terms.usual_spacing_ns,
	};

	send_part(shaper, tunnel, part, flags);
}

static void HP_INDIRECT grid_point(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);

	if (hp_door_wanted(shaper->filler, tunnel->index)) {
		shaper->env.counters.visits++;
		ask(shaper, tunnel, tunnel->terms.first_cells, 0, HP_OPENS);
	} else if (shaper->env.now >= tunnel->visit.idle_at) {
		ask(shaper, tunnel, 1, 0, HP_LAST);
	} else {
		hp_timer_set(shaper, timer, hp_grid_after(tunnel, shaper->env.now), grid_point);
	}
}

void hp_visits_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	tunnel->visit = (struct hp_visit){ 0 };
	if (!hp_is_server(tunnel))
		hp_timer_set(shaper, &tunnel->grid, shaper->env.now, grid_point);
}

/* Both ends count what the server's header says. */
static void count(struct hp_shaper *shaper, uint8_t flags)
{
	shaper->env.counters.added_rounds += !!(flags & HP_ADDED);
	shaper->env.counters.unnamed_visits += !!(flags & HP_UNNAMED);
}

static void answer(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t decided,
		   const struct pacer_class *round, uint8_t flags)
{
	const struct pacer_shape *given = &shaper->live->shapes[tunnel->peer.shape].given;
	struct hp_part part = {
		.start = decided + (round[0].delay_us - given->usual.decide_us) * HP_US,
		.cells = round[0].cells,
		.spacing_ns = round[0].spacing_ns,
	};

	count(shaper, flags);
	tunnel->cover.header.flow = round[1].cells << NEXT_SHIFT | round[1].delay_us / 1000;
	send_part(shaper, tunnel, part, flags);
}

static uint32_t grow(const struct pacer_shape *given, bool wanted, uint32_t cells)
{
	if (!wanted)
		return given->usual.request_cells;
	return hp_min(hp_max(2ull * cells, given->usual.cells), given->max_part);
}

/* No round is left. One cell ends the visit, unless an end has more to say. */
static void conclude(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t decided)
{
	const struct pacer_shape *given = &shaper->live->shapes[tunnel->peer.shape].given;
	struct hp_visit *visit = &tunnel->visit;
	bool down = hp_door_wanted(shaper->filler, tunnel->index), up = visit->heard & HP_MORE;
	uint8_t flags = visit->listed && !visit->class ? HP_UNNAMED : 0;
	struct pacer_class round[2] = {
		{ .delay_us = given->usual.delay_us,
		  .cells = 1,
		  .spacing_ns = given->usual.spacing_ns },
	};

	if (down || up) {
		round[0].cells = grow(given, down, tunnel->cover.header.cells);
		round[1].cells = grow(given, up, visit->cells);
		round[1].delay_us = given->burst_us;
		flags |= HP_ADDED | HP_LAST;
	}
	visit->listed = false;
	answer(shaper, tunnel, decided, round, flags);
}

/* Found anew each time, since a reload may come between two rounds. */
static const struct pacer_class *round_of(const struct hp_shaper *shaper,
					  const struct hp_tunnel *tunnel, uint32_t id,
					  uint32_t round)
{
	const struct hp_shape *shape = &shaper->live->shapes[tunnel->peer.shape];
	const struct pacer_class *first = hp_schedule_find(shaper->live, shape, id);
	const struct pacer_class *end = shaper->live->classes + shape->first_class + shape->classes;

	if (!first || (uint64_t)(end - first) < 2ull * round + 2 || first[2ull * round].id != id)
		return NULL;
	return first + 2ull * round;
}

static void begin_class(struct hp_visit *visit, uint32_t id)
{
	visit->class = id;
	visit->rounds = 0;
	visit->listed = true;
}

static void HP_INDIRECT decide(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);
	struct hp_visit *visit = &tunnel->visit;
	uint32_t id = hp_door_named(shaper->filler, tunnel->index);
	const struct pacer_class *round = NULL;

	if (visit->heard & HP_OPENS) {
		shaper->env.counters.visits++;
		begin_class(visit, 0);
	}
	if (id && round_of(shaper, tunnel, id, 0))
		begin_class(visit, id);
	else
		shaper->env.counters.unknown_classes += id != 0;
	if (visit->listed)
		round = round_of(shaper, tunnel, visit->class, visit->rounds++);
	if (round)
		answer(shaper, tunnel, timer->when, round,
		       round_of(shaper, tunnel, visit->class, visit->rounds) ? 0 : HP_LAST);
	else
		conclude(shaper, tunnel, timer->when);
}

uint8_t hp_visit_slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	const struct hp_source *cover = &tunnel->cover;

	/* A path that is slower than a part is no fault here. */
	tunnel->health.shifted_ns = 0;
	if (hp_is_server(tunnel) || cover->left || !(cover->header.flags & HP_LAST))
		return 0;
	return hp_door_wanted(shaper->filler, tunnel->index) ? HP_MORE : 0;
}

static void take_turn(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		      const struct hp_header *header)
{
	uint64_t now = shaper->env.now, wait_ms = header->flow & ((1 << NEXT_SHIFT) - 1);

	if (hp_is_server(tunnel)) {
		now += shaper->live->shapes[tunnel->peer.shape].given.usual.decide_us * HP_US;
		hp_timer_set(shaper, &tunnel->grid, now, decide);
		return;
	}
	count(shaper, header->flags);
	if (header->flow >> NEXT_SHIFT) {
		ask(shaper, tunnel, header->flow >> NEXT_SHIFT, wait_ms * HP_MS,
		    header->flags & HP_LAST);
		return;
	}
	/* Just ahead of the keep-alive, which could carry nothing. */
	tunnel->visit.idle_at = now + tunnel->peer.keepalive_ms * HP_MS / 8 * 7;
	hp_timer_set(shaper, &tunnel->grid, hp_grid_after(tunnel, now), grid_point);
}

/* Each slot comes once, and turns don't overlap, so a count tells when a part is whole. */
void hp_visit_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		    const struct hp_header *header)
{
	struct hp_visit *visit = &tunnel->visit;

	/* A peer that speaks out of turn gains nothing by it. */
	if (tunnel->cover.left || tunnel->grid.place)
		return;
	visit->heard = (visit->got ? visit->heard : 0) | header->flags;
	if (++visit->got < header->cells)
		return;
	visit->cells = visit->got;
	visit->got = 0;
	take_turn(shaper, tunnel, header);
}
