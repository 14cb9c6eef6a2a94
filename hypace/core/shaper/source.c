/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The slot generator: when each slot falls due.
 *
 * Only the network shifts a schedule. When it has held slots back, the rest count from the epoch in
 * which it let go, with no burst to catch up. A host is late because of what it computes, which is
 * secret, so the slots that fall due meanwhile are owed, and leave with its next batch.
 */
#include "shaper.h"

/* A host that has been suspended, or that is asked for more than it can send, owes no more. */
#define DEBT_MAX HP_SECOND

static void HP_INDIRECT source_due(struct hp_shaper *shaper, struct hp_timer *timer)
{
	struct hp_source *source = hp_container(timer, struct hp_source, timer);

	hp_append(&source->tunnel->ready, &source->ready);
	hp_append(&shaper->sending, &source->tunnel->sending);
}

static void source_wait(struct hp_shaper *shaper, struct hp_source *source)
{
	if (source->due <= shaper->env.now)
		source_due(shaper, &source->timer);
	else
		hp_timer_set(shaper, &source->timer, source->due, source_due);
}

void hp_source_start(struct hp_shaper *shaper, struct hp_source *source, const struct hp_part *part)
{
	source->due = part->start;
	source->left = source->header.cells = part->cells;
	source->spacing_ns = part->spacing_ns;
	source->header.kind = part->kind;
	source_wait(shaper, source);
}

void hp_source_stop(struct hp_shaper *shaper, struct hp_source *source)
{
	hp_timer_stop(shaper, &source->timer);
	hp_unlink(&source->ready);
	source->left = 0;
}

uint64_t hp_source_floor(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel)
{
	uint64_t now = shaper->env.now, resumed = hp_min(tunnel->resumed_at, now) + 1;

	return hp_max(resumed - hp_min(resumed, shaper->env.host.epoch_ns),
		      now - hp_min(now, DEBT_MAX));
}

void hp_source_step(struct hp_shaper *shaper, struct hp_source *source, uint64_t floor)
{
	source->due = hp_max(source->due, floor) + source->spacing_ns;
	hp_unlink(&source->ready);
	if (--source->left)
		source_wait(shaper, source);
}

void hp_sources_resume(const struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	tunnel->resumed_at = hp_max(tunnel->resumed_at, shaper->env.now);
}

uint64_t hp_grid_after(const struct hp_tunnel *tunnel, uint64_t time)
{
	uint64_t grid = tunnel->terms.grid_us * HP_US;

	if (time < tunnel->grid_at)
		return tunnel->grid_at;
	return time + grid - (time - tunnel->grid_at) % grid;
}
