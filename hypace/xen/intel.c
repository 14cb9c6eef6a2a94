// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The reset, link and filters that the e1000e and igb families share. */
#include "intel.h"

#define CTRL_GIO_MASTER_DISABLE (1u << 2)
#define CTRL_SLU (1u << 6)
#define CTRL_FRCSPD (1u << 11)
#define CTRL_FRCDPLX (1u << 12)
#define CTRL_RFCE (1u << 27)
#define CTRL_TFCE (1u << 28)
#define CTRL_VME (1u << 30)
#define STATUS_FD (1u << 0)
#define STATUS_LU (1u << 1)
#define STATUS_SPEED_1000 (1u << 7)
#define STATUS_GIO_MASTER_ENABLE (1u << 19)
#define EECD 0x0010
#define EECD_AUTO_RD (1u << 9)
#define CTRL_EXT_DRV_LOAD (1u << 28)
#define IMC 0x00d8
#define RCTL 0x0100
#define RCTL_EN (1u << 1)
#define RCTL_BAM (1u << 15)
#define RCTL_SECRC (1u << 26)
#define TCTL 0x0400
#define TCTL_EN (1u << 1)
#define TCTL_PSP (1u << 3)
#define TCTL_CT (0x0fu << 4)
#define MPC 0x4010
#define MTA 0x5200
#define MTA_ENTRIES 128
#define RAL 0x5400
#define RAH 0x5404
#define RAH_AV (1u << 31)

#define AWAIT_MS 100
#define DRAIN_MS 10

bool intel_await(const struct nic *nic, unsigned int offset, uint32_t mask, uint32_t value)
{
	for (unsigned int ms = 0; ms < AWAIT_MS; ms++) {
		mdelay(1);
		if ((get(nic, offset) & mask) == value)
			return true;
	}
	return false;
}

void intel_quiesce(const struct nic *nic)
{
	put(nic, IMC, ~0u);
	put(nic, RCTL, 0);
	change(nic, TCTL, TCTL_EN, 0);
	/* A boot ROM or a hang may have left DMA in flight. The reset ends what never drains. */
	change(nic, CTRL, 0, CTRL_GIO_MASTER_DISABLE);
	intel_await(nic, STATUS, STATUS_GIO_MASTER_ENABLE, 0);
	mdelay(DRAIN_MS);
}

const char *intel_await_reset(struct nic *nic)
{
	uint64_t address;

	if (!intel_await(nic, CTRL, CTRL_RST, 0))
		return "the NIC did not come out of reset";
	/* A NIC with no EEPROM never says that it has read it. */
	intel_await(nic, EECD, EECD_AUTO_RD, EECD_AUTO_RD);
	put(nic, IMC, ~0u);

	if (!(get(nic, RAH) & RAH_AV))
		return "the NIC has no MAC address";
	address = (uint64_t)get(nic, RAH) << 32 | get(nic, RAL);
	memcpy(nic->mac, &address, sizeof(nic->mac));
	return NULL;
}

void intel_configure(const struct nic *nic)
{
	/* Pause frames could hold a batch back after its doorbell. VLAN tags are left to net.c. */
	change(nic, CTRL,
	       CTRL_GIO_MASTER_DISABLE | CTRL_FRCSPD | CTRL_FRCDPLX | CTRL_RFCE | CTRL_TFCE |
		       CTRL_VME,
	       CTRL_SLU);
	change(nic, CTRL_EXT, 0, CTRL_EXT_DRV_LOAD);
	for (unsigned int i = 0; i < MTA_ENTRIES; i++)
		put(nic, MTA + 4 * i, 0);
	for (unsigned int i = 0; i < nic->group_count; i++) {
		unsigned int hash = hash_of(nic->groups[i]);

		change(nic, MTA + hash / 32 * 4, 0, 1u << hash % 32);
	}
}

void intel_enable(const struct nic *nic)
{
	change(nic, TCTL, 0, TCTL_EN | TCTL_PSP | TCTL_CT);
	put(nic, RCTL, RCTL_EN | RCTL_BAM | RCTL_SECRC);
}

enum nic_link cf_check intel_link(struct nic *nic)
{
	const uint32_t wanted = STATUS_LU | STATUS_FD | STATUS_SPEED_1000;
	uint32_t status = get(nic, STATUS);

	/* A device that has fallen off the bus reads as all ones. */
	return status != ~0u && (status & wanted) == wanted ? NIC_LINK_UP : NIC_LINK_DOWN;
}

unsigned int cf_check intel_missed(struct nic *nic)
{
	return get(nic, MPC);
}
