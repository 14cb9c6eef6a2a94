/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What Intel's gigabit NICs have in common. HyPace uses one queue each way, and no interrupts or
 * offloads. Names are those of the 82574's and the 82576's datasheets.
 */
#ifndef HYPACE_XEN_INTEL_H
#define HYPACE_XEN_INTEL_H

#include <xen/delay.h>
#include <xen/lib.h>
#include <asm/io.h>

#include "nic.h"

#define CTRL 0x0000
#define CTRL_RST (1u << 26)
#define STATUS 0x0008
#define CTRL_EXT 0x0018

/* Each ring has the same registers. */
#define RX_RING 0x2800
#define TX_RING 0x3800
#define RING_BAL 0x00
#define RING_BAH 0x04
#define RING_LEN 0x08
#define RING_HEAD 0x10
#define RING_TAIL 0x18
#define RING_DCTL 0x28

static inline uint32_t get(const struct nic *nic, unsigned int offset)
{
	return readl(nic->registers + offset);
}

static inline void put(const struct nic *nic, unsigned int offset, uint32_t value)
{
	writel(value, nic->registers + offset);
}

static inline void change(const struct nic *nic, unsigned int offset, uint32_t clear, uint32_t set)
{
	put(nic, offset, (get(nic, offset) & ~clear) | set);
}

/* A group's bit in the multicast table. */
static inline unsigned int hash_of(const uint8_t *group)
{
	return group[5] << 4 | group[4] >> 4;
}

/* intel.c */

/* For a tenth of a second at most. */
bool intel_await(const struct nic *nic, unsigned int offset, uint32_t mask, uint32_t value);
/* The two halves of a whole NIC's reset, between which the driver sets CTRL_RST. */
void intel_quiesce(const struct nic *nic);
const char *intel_await_reset(struct nic *nic);
/* Sets up a whole NIC's link and filters. Its rings come next, and then intel_enable(). */
void intel_configure(const struct nic *nic);
void intel_enable(const struct nic *nic);
enum nic_link cf_check intel_link(struct nic *nic);
unsigned int cf_check intel_missed(struct nic *nic);

/* rings.c */

/* Gives the device empty rings. It has no buffers to receive into until rings_fill(). */
void rings_set_up(struct nic *nic);
void rings_fill(const struct nic *nic);

/* igb.c, for the virtual function too. */
void igb_start_queues(struct nic *nic);

#endif
