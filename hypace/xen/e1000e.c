// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Intel 82574L and 82583V. */
#include "intel.h"

#define TIPG 0x0410
#define TIPG_COPPER (8u | 8u << 10 | 6u << 20)
#define EXTCNF_CTRL 0x0f00
#define EXTCNF_CTRL_MDIO_SW_OWNERSHIP (1u << 5)
#define TXDCTL_WRITE_BACK_EACH (1u << 24 | 1u << 16)
#define TXDCTL1 0x3928
#define TARC0 0x3840
#define RFCTL 0x5008
#define GCR 0x5b00
#define GCR2 0x5b64

#define MDIO_TRIES 10

/* Bits that software must clear or set, by the datasheet and its errata. Few have names. */
static const struct {
	unsigned int offset;
	uint32_t clear, set;
} errata[] = {
	{ CTRL, 1u << 29, 0 },
	{ CTRL_EXT, 1u << 23, 1u << 22 },
	{ TX_RING + RING_DCTL, 0, 1u << 22 },
	{ TXDCTL1, 0, 1u << 22 },
	{ TARC0, 0xfu << 27, 1u << 26 },
	{ GCR, 0, 1u << 22 | 1u << 27 }, /* The second allows L1 without L0s. */
	{ GCR2, 0, 1u << 0 },		 /* Without it, bad PCIe completions hang the sender. */
};

/* A reset must not cut into the firmware's talk with the PHY. If that never ends, it does. */
static void take_mdio(const struct nic *nic)
{
	for (int try = 0; try < MDIO_TRIES; try++) {
		change(nic, EXTCNF_CTRL, 0, EXTCNF_CTRL_MDIO_SW_OWNERSHIP);
		if (get(nic, EXTCNF_CTRL) & EXTCNF_CTRL_MDIO_SW_OWNERSHIP)
			return;
		mdelay(2);
	}
}

static const char *cf_check reset(struct nic *nic)
{
	const char *why;

	intel_quiesce(nic);
	take_mdio(nic);
	change(nic, CTRL, 0, CTRL_RST);
	why = intel_await_reset(nic);
	change(nic, EXTCNF_CTRL, EXTCNF_CTRL_MDIO_SW_OWNERSHIP, 0);
	return why;
}

static bool cf_check bring_up(struct nic *nic)
{
	put(nic, TX_RING + RING_DCTL, TXDCTL_WRITE_BACK_EACH);
	for (size_t i = 0; i < ARRAY_SIZE(errata); i++)
		change(nic, errata[i].offset, errata[i].clear, errata[i].set);
	intel_configure(nic);
	put(nic, TIPG, TIPG_COPPER);
	put(nic, RFCTL, 0);
	rings_set_up(nic);
	intel_enable(nic);
	rings_fill(nic);
	return true;
}

const struct nic_driver e1000e_driver = {
	.name = "e1000e",
	.link_mbps = 1000,
	.devices = (const uint16_t[]){ 0x10d3, 0x10f6, 0x150c, 0 },
	.reset = reset,
	.start = bring_up,
	.link = intel_link,
	.missed = intel_missed,
};
