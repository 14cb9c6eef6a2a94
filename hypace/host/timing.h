/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where epochs lie on a host's clock, in nanoseconds. */
#ifndef HP_TIMING_H
#define HP_TIMING_H

#include "../core/hypace.h"

struct hp_timing {
	uint64_t origin_ns; /* the boundary of epoch 0 */
	uint64_t epoch_ns;
	uint64_t guard_ns; /* the paper's delta-xmit */
	uint64_t guard_cap_ns;
	uint64_t margin_ns; /* a spin must begin this long before its end, */
	uint64_t slack_ns;  /* and was interrupted if it ends later than this */
};

static inline uint64_t hp_boundary(const struct hp_timing *timing, uint64_t epoch)
{
	return timing->origin_ns + epoch * timing->epoch_ns;
}

/* When work on an epoch begins. What arrives later belongs to the next. */
static inline uint64_t hp_cutoff(const struct hp_timing *timing, uint64_t epoch)
{
	return hp_boundary(timing, epoch) - timing->guard_ns;
}

/* The last epoch whose boundary is not after `ns`. */
static inline uint64_t hp_epoch_ended(const struct hp_timing *timing, uint64_t ns)
{
	return ns < timing->origin_ns ? 0 : (ns - timing->origin_ns) / timing->epoch_ns;
}

/* The last epoch whose cutoff is not after `ns`. */
static inline uint64_t hp_epoch_begun(const struct hp_timing *timing, uint64_t ns)
{
	return hp_epoch_ended(timing, ns + timing->guard_ns);
}

#endif
