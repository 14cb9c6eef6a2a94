// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A planted fault, linked into a test build of hypaced: a batch leaves as soon as it is ready. */
#include "clock.h"

uint64_t __wrap_hd_await_boundary(const struct hd_timing *timing, uint64_t epoch);

uint64_t __wrap_hd_await_boundary(const struct hd_timing *timing, uint64_t epoch)
{
	return epoch;
}
