/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shared by the core's files. */
#ifndef GPACE_INTERNAL_H
#define GPACE_INTERNAL_H

#include "gpace.h"

void gp_log(struct gp_core *gp, const struct gp_flow *flow, uint8_t kind, uint32_t value);

/* Moves what bytes it can both ways, closes the socket if its time has come, and tells the engine.
 */
void gp_pump(struct gp_core *gp, struct gp_flow *flow);
void gp_publish(struct gp_core *gp, struct gp_flow *flow);
void gp_close(struct gp_core *gp, struct gp_flow *flow, bool reset);

/* Resets a flow whose socket has failed or could not be made, and counts the reason. */
void gp_fail(struct gp_core *gp, struct gp_flow *flow);

/* Gives back the tx blocks below `freed`. */
void gp_trim(struct gp_core *gp, struct gp_flow *flow, uint64_t freed);

/* Whether the engine's half of the ring speaks of this flow. */
static inline bool gp_adopted(const struct gp_flow *flow)
{
	return pacer_load(flow->ring->engine.generation) == flow->generation;
}

#endif
