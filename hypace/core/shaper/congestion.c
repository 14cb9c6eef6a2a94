/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* NewReno, as in RFC 9002, counted in full cells. */
#include "shaper.h"

#define INITIAL_WINDOW 10
#define LEAST_WINDOW 2

void hp_congestion_reset(struct hp_recovery *recovery)
{
	recovery->window = INITIAL_WINDOW;
	recovery->threshold = HP_WINDOW;
	recovery->credit = 0;
}

void hp_congestion_acked(struct hp_recovery *recovery, uint64_t packet)
{
	/* A window that held nothing back has not shown that the path could take more. */
	if (packet < recovery->recovery_end || packet >= recovery->limited_end ||
	    recovery->window >= HP_WINDOW)
		return;
	if (recovery->window < recovery->threshold || ++recovery->credit >= recovery->window) {
		recovery->window++;
		recovery->credit = 0;
	}
}

/* Returns whether this is news: the window falls once for all that was in flight together. */
bool hp_congestion_lost(struct hp_recovery *recovery, uint64_t packet, uint64_t next_packet)
{
	if (packet < recovery->recovery_end)
		return false;
	recovery->recovery_end = next_packet;
	recovery->window = recovery->threshold = hp_max(recovery->window / 2, LEAST_WINDOW);
	recovery->credit = 0;
	return true;
}

void hp_congestion_collapse(struct hp_recovery *recovery, uint64_t next_packet)
{
	hp_congestion_lost(recovery, next_packet, next_packet);
	recovery->window = LEAST_WINDOW;
}
