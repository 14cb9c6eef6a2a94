/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where and how urgently a core runs. */
#ifndef HYPACED_CPU_H
#define HYPACED_CPU_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* These two act on the calling thread. This returns whether the kernel allowed it. */
bool hd_pin(int cpu);
/* From Linux 6.12, a thread that asks for short slices runs sooner on waking, and no more. */
void hd_ask_short_slice(uint64_t ns);

/*
 * Whether `thread` has the CPU to itself: the kernel isolates it, it shares its physical core
 * with no other CPU, and no other user thread may run on it. In doubt, the answer is no. It walks
 * /proc, so it is slow.
 */
bool hd_is_dedicated(int cpu, pid_t thread);

#endif
