// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "clock.h"

#include <errno.h>

#include "util.h"

/* A spin that ends later than this share of an epoch was interrupted, and counts as a miss. */
#define SLACK_SHARE 50
#define SLACK_MIN_NS (5 * NS_PER_US)
#define REHEARSAL_NS (20 * NS_PER_US)

void hd_timing_start(struct hp_timing *timing, uint64_t phase_ns)
{
	uint64_t epochs = hd_now() / timing->epoch_ns;

	timing->origin_ns = (epochs > 2 ? epochs - 2 : 0) * timing->epoch_ns + phase_ns;
	timing->margin_ns = hd_min(REHEARSAL_NS, timing->guard_ns / 4);
	timing->slack_ns = hd_max(timing->epoch_ns / SLACK_SHARE, SLACK_MIN_NS);
}

void hd_sleep_until(uint64_t ns)
{
	struct timespec until = hd_timespec(ns);

	while (hd_now() < ns && clock_nanosleep(HD_CLOCK, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

/* No PAUSE in the loop: a hypervisor takes it for a contended lock, and gives the CPU away. */
uint64_t hd_spin_until(uint64_t ns)
{
	uint64_t now;

	do
		now = hd_now();
	while (now < ns);
	return now;
}
