/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Epochs on the machine's clock. It counts through a suspend, so time-outs expire on waking. */
#ifndef HYPACED_CLOCK_H
#define HYPACED_CLOCK_H

#include <stdint.h>
#include <time.h>

#define HD_CLOCK CLOCK_BOOTTIME
#define NS_PER_US 1000ull
#define NS_PER_S 1000000000ull

struct hd_timing {
	uint64_t origin_ns; /* the boundary of epoch 0 */
	uint64_t epoch_ns;
	uint64_t guard_ns;
	uint64_t guard_cap_ns;
};

static inline uint64_t hd_ns(struct timespec time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline struct timespec hd_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S };
}

static inline uint64_t hd_read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return hd_ns(time);
}

static inline uint64_t hd_now(void)
{
	return hd_read_clock(HD_CLOCK);
}

static inline uint64_t hd_boundary(const struct hd_timing *timing, uint64_t epoch)
{
	return timing->origin_ns + epoch * timing->epoch_ns;
}

/* When work on an epoch begins. What arrives later belongs to the next. */
static inline uint64_t hd_cutoff(const struct hd_timing *timing, uint64_t epoch)
{
	return hd_boundary(timing, epoch) - timing->guard_ns;
}

/* The last epoch whose boundary is not after `ns`. */
static inline uint64_t hd_epoch_ended(const struct hd_timing *timing, uint64_t ns)
{
	return ns < timing->origin_ns ? 0 : (ns - timing->origin_ns) / timing->epoch_ns;
}

/* The last epoch whose cutoff is not after `ns`. */
static inline uint64_t hd_epoch_begun(const struct hd_timing *timing, uint64_t ns)
{
	return hd_epoch_ended(timing, ns + timing->guard_ns);
}

/* The origin lies in the past, at `phase_ns` after a multiple of the epoch. */
void hd_timing_start(struct hd_timing *timing, uint64_t phase_ns);

void hd_sleep_until(uint64_t ns);

/*
 * Returns at the boundary of `epoch`, or if that is missed, at the first later one that is hit.
 * The result says which. When it returns does not depend on when it was called, short of a miss.
 */
uint64_t hd_await_boundary(const struct hd_timing *timing, uint64_t epoch);

void hd_raise_guard(struct hd_timing *timing);

#endif
