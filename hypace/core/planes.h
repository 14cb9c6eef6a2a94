/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What engine.c needs of the two planes. The shaper does not include this. */
#ifndef HP_PLANES_H
#define HP_PLANES_H

#ifdef HP_SHAPER
#error "The shaper reaches the filler only through handoff.h and door.h"
#endif

#include "handoff.h"

/* With an arena that has no base, only measures. */
struct hp_filler *hp_filler_create(struct hp_arena *arena, const struct pacer_limits *limits,
				   void *region, uint64_t multiplier);

/* Updates the rings. Returns whether any changed. */
bool hp_filler_flush(struct hp_filler *filler);

/* These add the secret fields of an answer to the tenant. */
void hp_filler_counters(struct hp_filler *filler, struct pacer_counters *counters);
void hp_filler_status(struct hp_filler *filler, struct pacer_tunnel_status *status);

#endif
