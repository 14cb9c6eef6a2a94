// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A planted fault, linked into a test build of hypaced: a batch leaves as soon as it is ready. */
#include "tenant.h"

uint64_t __wrap_hp_await_boundary(struct hp_driver *driver, uint64_t epoch);

uint64_t __wrap_hp_await_boundary(struct hp_driver *driver, uint64_t epoch)
{
	return epoch;
}
