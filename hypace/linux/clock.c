// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "clock.h"

#include <errno.h>
#include <stdbool.h>

/* A spin that ends later than this share of an epoch was interrupted, and counts as a miss. */
#define SLACK_SHARE 50
#define SLACK_MIN_NS (5 * NS_PER_US)

void hd_timing_start(struct hd_timing *timing, uint64_t phase_ns)
{
	uint64_t epochs = hd_now() / timing->epoch_ns;

	timing->origin_ns = (epochs > 2 ? epochs - 2 : 0) * timing->epoch_ns + phase_ns;
}

void hd_sleep_until(uint64_t ns)
{
	struct timespec until = hd_timespec(ns);

	while (hd_now() < ns && clock_nanosleep(HD_CLOCK, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

/* No PAUSE in the loop: a hypervisor takes it for a contended lock, and gives the CPU away. */
static bool spin_until(uint64_t ns, uint64_t slack_ns)
{
	uint64_t now = hd_now();

	if (now >= ns)
		return false;
	while (now < ns)
		now = hd_now();
	return now - ns <= slack_ns;
}

/*
 * Each miss starts the next spin earlier. Else, where waking up takes longer than the guard, every
 * boundary would be missed and the batch would never leave.
 */
uint64_t hd_await_boundary(const struct hd_timing *timing, uint64_t epoch)
{
	uint64_t slack_ns = timing->epoch_ns / SLACK_SHARE, lead_ns = timing->guard_ns;

	if (slack_ns < SLACK_MIN_NS)
		slack_ns = SLACK_MIN_NS;
	while (!spin_until(hd_boundary(timing, epoch), slack_ns)) {
		epoch = hd_epoch_ended(timing, hd_now()) + 1;
		hd_sleep_until(hd_boundary(timing, epoch) - lead_ns);
		lead_ns = 2 * lead_ns < timing->epoch_ns ? 2 * lead_ns : timing->epoch_ns;
	}
	return epoch;
}

/* The step is fixed: the guard can be seen from outside, and how late the batch was is secret. */
void hd_raise_guard(struct hd_timing *timing)
{
	uint64_t raised = timing->guard_ns + timing->guard_ns / 16;

	__atomic_store_n(&timing->guard_ns,
			 raised < timing->guard_cap_ns ? raised : timing->guard_cap_ns,
			 __ATOMIC_RELAXED);
}
