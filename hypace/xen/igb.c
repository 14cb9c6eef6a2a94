// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Intel 82576, 82580, I350, I210 and I211, with their own copper PHYs. */
#include "intel.h"

#define STATUS_PORT(status) ((status) >> 2 & 3)
#define MDIC 0x0020
#define MDIC_WRITE_PHY_CONTROL (1u << 26 | 1u << 21)
#define MDIC_READY (1u << 28)
#define PHY_NEGOTIATE_AFRESH 0x1340u /* With the power on. */
#define SWSM 0x5b50
#define SWSM_SMBI (1u << 0) /* Reading sets it. */
#define SWSM_SWESMBI (1u << 1)
#define SW_FW_SYNC 0x5b5c
#define SYNC_FIRMWARE_SHIFT 16
#define SRRCTL 0x280c
#define SRRCTL_2K_BUFFERS 2u
#define SRRCTL_ADVANCED (1u << 25)
#define SRRCTL_DROP_EN (1u << 31) /* Or a full queue would hold up the port's others. */
#define DCTL_WRITE_BACK_EACH (8u | 1u << 8 | 1u << 16)
#define DCTL_ENABLE (1u << 25)

static void switch_queue(const struct nic *nic, unsigned int ring, uint32_t enable)
{
	put(nic, ring + RING_DCTL, DCTL_WRITE_BACK_EACH | enable);
	intel_await(nic, ring + RING_DCTL, DCTL_ENABLE, enable);
}

/* A queue takes its ring only while it is off, and its tail only while it is on. */
void igb_start_queues(struct nic *nic)
{
	switch_queue(nic, RX_RING, 0);
	switch_queue(nic, TX_RING, 0);
	rings_set_up(nic);
	put(nic, SRRCTL, SRRCTL_2K_BUFFERS | SRRCTL_ADVANCED | SRRCTL_DROP_EN);
	switch_queue(nic, RX_RING, DCTL_ENABLE);
	switch_queue(nic, TX_RING, DCTL_ENABLE);
	rings_fill(nic);
}

/* Takes or drops one of the locks that drivers share with the firmware, under their semaphore. */
static bool switch_lock(const struct nic *nic, uint32_t lock, bool take)
{
	bool done;

	if (!intel_await(nic, SWSM, SWSM_SMBI, 0))
		return false;
	put(nic, SWSM, SWSM_SMBI | SWSM_SWESMBI);
	done = !take || ((get(nic, SWSM) & SWSM_SWESMBI) &&
			 !(get(nic, SW_FW_SYNC) & (lock | lock << SYNC_FIRMWARE_SHIFT)));
	if (done)
		change(nic, SW_FW_SYNC, lock, take ? lock : 0);
	put(nic, SWSM, 0);
	return done;
}

/* A reset leaves the PHY as it was, which may be off. One that the firmware is using is on. */
static void wake_phy(const struct nic *nic)
{
	static const uint8_t locks[] = { 1u << 1, 1u << 2, 1u << 5, 1u << 6 };
	uint32_t lock = locks[STATUS_PORT(get(nic, STATUS))];

	if (!switch_lock(nic, lock, true))
		return;
	put(nic, MDIC, MDIC_WRITE_PHY_CONTROL | PHY_NEGOTIATE_AFRESH);
	intel_await(nic, MDIC, MDIC_READY, MDIC_READY);
	switch_lock(nic, lock, false);
}

static const char *cf_check reset(struct nic *nic)
{
	intel_quiesce(nic);
	change(nic, CTRL, 0, CTRL_RST);
	mdelay(5); /* Until then, it must not even be read. */
	return intel_await_reset(nic);
}

static bool cf_check bring_up(struct nic *nic)
{
	intel_configure(nic);
	wake_phy(nic);
	intel_enable(nic);
	igb_start_queues(nic);
	return true;
}

const struct nic_driver igb_driver = {
	.name = "igb",
	.link_mbps = 1000,
	.devices = (const uint16_t[]){ 0x10c9, 0x10e8, 0x1526, 0x150a, /* 82576 */
				       0x150e, 0x1516,		       /* 82580 */
				       0x1521,			       /* I350 */
				       0x1533, 0x157b, 0x1539,	       /* I210 and I211 */
				       0 },
	.advanced_descriptors = true,
	.reset = reset,
	.start = bring_up,
	.link = intel_link,
	.missed = intel_missed,
};
