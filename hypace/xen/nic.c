// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Keeps a NIC running. Whatever goes wrong, the cure is a reset, which also drops the frames that
 * were waiting: sent late, they would leave in a burst, and the engines resend them anyway. All
 * that is decided here follows from the device and the clock, and so is public.
 */
#include <xen/lib.h>

#include <pacer/ring.h>

#include "compat.h"
#include "nic.h"

#define POLL_NS MILLISECS(100)
/* For the device to send one frame, or for dom0 to answer a virtual function. */
#define PATIENCE_NS SECONDS(2)

static void enter(struct nic *nic, enum nic_state state, s_time_t deadline)
{
	nic->link_up = false;
	nic->deadline = deadline;
	pacer_store(nic->state, state);
}

/* dom0's IOMMU tables exist only once it is built, so this can't be done with nic_claim(). */
static bool map_buffers(struct nic *nic)
{
	nic->mapped = nic->mapped || !compat_map_for_dma(nic->dma, NIC_DMA_BYTES);
	return nic->mapped;
}

static void restart(struct nic *nic, s_time_t now)
{
	nic_allow_dma(nic, false);
	nic->step = 0;
	if (nic->driver->reset(nic) || !map_buffers(nic)) {
		enter(nic, NIC_STOPPED, now + PATIENCE_NS);
		return;
	}
	nic_allow_dma(nic, true);
	enter(nic, NIC_STARTING, now + PATIENCE_NS);
}

static void check(struct nic *nic, s_time_t now)
{
	enum nic_link link = nic->driver->link(nic);
	bool waiting = nic->tx_finished != nic->tx_next;

	if (nic->driver->missed)
		nic->missed += nic->driver->missed(nic);
	nic->link_losses += nic->link_up && link != NIC_LINK_UP;
	nic->link_up = link == NIC_LINK_UP;
	if (!waiting || nic->tx_finished != nic->tx_finished_before)
		nic->deadline = now + PATIENCE_NS;
	nic->tx_finished_before = nic->tx_finished;

	if (link == NIC_LINK_FORGOTTEN || (waiting && !nic->link_up)) {
		restart(nic, now);
	} else if (now >= nic->deadline) {
		nic->hangs++;
		restart(nic, now);
	}
}

void nic_tend(struct nic *nic, s_time_t now)
{
	if (!pacer_load(nic->present)) {
		if (nic->state != NIC_ABSENT) {
			nic->link_losses += nic->link_up;
			nic_allow_dma(nic, false);
			enter(nic, NIC_ABSENT, 0);
		}
		return;
	}
	nic_receive_done(nic);
	if (now < nic->poll_at)
		return;
	nic->poll_at = now + POLL_NS;

	if (nic->state == NIC_RUNNING) {
		nic_send_room(nic);
		check(nic, now);
	} else if (nic->state == NIC_STARTING && nic->driver->start(nic)) {
		enter(nic, NIC_RUNNING, now + PATIENCE_NS);
	} else if (now >= nic->deadline) {
		restart(nic, now);
	}
}
