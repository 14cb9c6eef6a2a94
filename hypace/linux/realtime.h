/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Real-time priority under a watchdog, for hypaced and gpaced. It needs no other file of either. */
#ifndef PACER_REALTIME_H
#define PACER_REALTIME_H

#include <stdatomic.h>

/*
 * Gives the calling thread SCHED_FIFO at `priority`, and sets *held. Once the thread has used more
 * than `percent` of a CPU for a fifth of a second or so, it loses that for good, *held is cleared,
 * and a line on stderr says so. Threads that it starts are ordinary. Returns 0 or minus errno.
 *
 * The watchdog is SIGVTALRM on a timer of the thread's CPU time. So it costs an idle thread
 * nothing, needs no other thread to get a CPU, and acts even if this one is stuck. Waits may end
 * with EINTR.
 */
int realtime_enter(int priority, unsigned int percent, atomic_bool *held);

#endif
