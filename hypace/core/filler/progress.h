/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How much of a stream is whole, when its pieces come in any order but each only once.
 *
 * It counts the bytes missing on either side of a mark, and so needs no list of holes that a lossy
 * network could make long. `whole` may lag by one round of retransmission.
 */
#ifndef HP_PROGRESS_H
#define HP_PROGRESS_H

#include "../base.h"

struct hp_progress {
	uint64_t whole; /* nothing below is missing */
	uint64_t mark;
	uint64_t high; /* the end of the highest piece */
	uint32_t missing_below, missing_above;
};

static inline void hp_progress_add(struct hp_progress *progress, uint64_t offset, uint32_t length)
{
	if (offset >= progress->high) {
		progress->missing_above += offset - progress->high;
		progress->high = offset + length;
	} else if (offset < progress->mark) {
		progress->missing_below -= length;
	} else {
		progress->missing_above -= length;
	}
	if (offset == progress->whole)
		progress->whole += length;
	if (progress->missing_below)
		return;
	progress->whole =
		hp_max(progress->whole, progress->missing_above ? progress->mark : progress->high);
	progress->mark = progress->high;
	progress->missing_below = progress->missing_above;
	progress->missing_above = 0;
}

#endif
