/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Masking: when these return does not depend on when they were called, short of a miss. */
#include "driver.h"

/*
 * A machine that can't hit an instant must still send, and must not spin for ever. After this many
 * rests the wait ends with the last, at a time that no longer depends on the work before it.
 */
#define RESTS_MAX 3

static bool hit(struct hp_driver *driver, uint64_t instant, bool boundary)
{
	const struct hp_timing *timing = &driver->timing;

	if (driver->ops->now(driver) + timing->margin_ns > instant)
		return false;
	if (boundary && driver->ops->rehearse) {
		driver->ops->spin(driver, instant - timing->margin_ns);
		driver->ops->rehearse(driver);
	}
	return driver->ops->spin(driver, instant) - instant <= timing->slack_ns;
}

/* The instant is `lead` before a boundary. */
static uint64_t await(struct hp_driver *driver, uint64_t epoch, uint64_t lead)
{
	const struct hp_timing *timing = &driver->timing;
	unsigned int rests;

	for (rests = 0; !hit(driver, hp_boundary(timing, epoch) - lead, !lead); rests++) {
		uint64_t passed = hp_epoch_ended(timing, driver->ops->now(driver) + lead);

		if (rests == RESTS_MAX)
			return hp_max(epoch, passed);
		epoch = hp_max(epoch, passed) + 1;
		driver->ops->rest(driver, hp_boundary(timing, epoch) - lead);
	}
	return epoch;
}

uint64_t hp_await_cutoff(struct hp_driver *driver, uint64_t epoch)
{
	driver->ops->rest(driver, hp_cutoff(&driver->timing, epoch));
	return await(driver, epoch, driver->timing.guard_ns);
}

uint64_t hp_await_boundary(struct hp_driver *driver, uint64_t epoch)
{
	return await(driver, epoch, 0);
}
