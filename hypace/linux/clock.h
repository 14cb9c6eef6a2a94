/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Epochs on the machine's clock. It counts through a suspend, so time-outs expire on waking. */
#ifndef HYPACED_CLOCK_H
#define HYPACED_CLOCK_H

#include <stdint.h>
#include <time.h>

#include "../host/timing.h"

#define HD_CLOCK CLOCK_BOOTTIME
#define NS_PER_US 1000ull
#define NS_PER_S 1000000000ull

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

/* The origin lies in the past, at `phase_ns` after a multiple of the epoch. */
void hd_timing_start(struct hp_timing *timing, uint64_t phase_ns);

void hd_sleep_until(uint64_t ns);
/* Returns the time. */
uint64_t hd_spin_until(uint64_t ns);

#endif
