/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Cover: slots at a constant rate, for ever or in bursts. Under visits, visit.c times them.
 *
 * Either end may start a burst. Its cells bear the number of their step, and an end that sees a new
 * number runs that step too. Only the client renews, since it sees the bytes of both directions:
 * were each end to decide for itself, a gap between steps would show which had been busy.
 */
#include "shaper.h"

static uint32_t step_cells(const struct hp_tunnel *tunnel)
{
	uint64_t cells = tunnel->terms.burst_us * HP_US / tunnel->cover.spacing_ns;

	return tunnel->terms.burst_us ? hp_min(hp_max(cells, 1), 1u << 30) : ~0u;
}

static void run(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint64_t start)
{
	struct hp_part part = {
		.start = start,
		.cells = step_cells(tunnel),
		.spacing_ns = tunnel->cover.spacing_ns,
		.kind = HP_COVER,
	};

	hp_source_start(shaper, &tunnel->cover, &part);
}

static void begin_step(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t step)
{
	struct hp_source *cover = &tunnel->cover;
	uint32_t cells = step_cells(tunnel);

	shaper->env.counters.bursts++;
	shaper->env.counters.renewed_bursts +=
		cover->left || (cover->header.flow && shaper->env.now - tunnel->burst_ended_at <
							      tunnel->terms.burst_us * HP_US);
	cover->header.flow = step;
	hp_timer_stop(shaper, &tunnel->grid);
	/* On a congested path we fall behind the peer's steps, but by one at the most. */
	if (cover->left)
		cover->left = hp_min(cover->left, cells) + cells;
	else
		run(shaper, tunnel, cover->due);
}

/* A burst that starts from rest owes nothing for the rest. */
static void start_step(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint32_t step)
{
	if (!tunnel->cover.left)
		hp_sources_resume(shaper, tunnel);
	begin_step(shaper, tunnel, step);
}

static void HP_INDIRECT grid_point(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_tunnel *tunnel = hp_container(timer, struct hp_tunnel, grid);

	if (hp_door_burst(shaper->filler, tunnel->index))
		start_step(shaper, tunnel, tunnel->cover.header.flow + 1);
	else
		hp_timer_set(shaper, timer, hp_grid_after(tunnel, shaper->env.now), grid_point);
}

void hp_cover_start(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	tunnel->cover.header = (struct hp_header){ 0 };
	tunnel->cover.due = 0;
	if (tunnel->terms.mode == PACER_MODE_VISITS)
		hp_visits_start(shaper, tunnel);
	else if (tunnel->terms.burst_us)
		hp_timer_set(shaper, &tunnel->grid, shaper->env.now, grid_point);
	else
		run(shaper, tunnel, shaper->env.now);
}

static void slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_source *cover = &tunnel->cover;
	uint64_t resume = shaper->env.now;

	if (!tunnel->terms.burst_us) {
		if (!cover->left)
			run(shaper, tunnel, cover->due);
		return;
	}
	if (cover->left == cover->header.cells / 2)
		hp_filler_forget(shaper->filler, tunnel->index);
	if (cover->left)
		return;
	tunnel->burst_ended_at = shaper->env.now;
	if (hp_is_server(tunnel)) {
		/* Leaves time for the client's renewal to arrive. */
		resume += hp_probe_timeout(&tunnel->transport) + tunnel->terms.up_ns;
	} else if (hp_door_burst(shaper->filler, tunnel->index)) {
		begin_step(shaper, tunnel, cover->header.flow + 1);
		return;
	}
	hp_timer_set(shaper, &tunnel->grid, hp_grid_after(tunnel, resume), grid_point);
}

uint8_t hp_cover_slot_sent(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	if (tunnel->terms.mode == PACER_MODE_VISITS)
		return hp_visit_slot_sent(shaper, tunnel);
	slot_sent(shaper, tunnel);
	return 0;
}

void hp_cover_heard(struct hp_shaper *shaper, struct hp_tunnel *tunnel,
		    const struct hp_header *header)
{
	if (tunnel->terms.mode == PACER_MODE_VISITS)
		hp_visit_heard(shaper, tunnel, header);
	else if (tunnel->terms.burst_us && (int32_t)(header->flow - tunnel->cover.header.flow) > 0)
		start_step(shaper, tunnel, header->flow);
	else /* A step lasts while its cells arrive, however long the network has held them. */
		tunnel->burst_ended_at = shaper->env.now;
}
