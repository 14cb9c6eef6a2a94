// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Intel 82574L and 82583V, with legacy descriptors, one queue each way, and no interrupts or
 * offloads. Names are those of the 82574 datasheet.
 */
#include <xen/delay.h>
#include <xen/lib.h>
#include <xen/mm.h>
#include <asm/io.h>

#include "nic.h"

#define CTRL 0x0000
#define CTRL_GIO_MASTER_DISABLE (1u << 2)
#define CTRL_SLU (1u << 6)
#define CTRL_FRCSPD (1u << 11)
#define CTRL_FRCDPLX (1u << 12)
#define CTRL_RST (1u << 26)
#define CTRL_RFCE (1u << 27)
#define CTRL_TFCE (1u << 28)
#define STATUS 0x0008
#define STATUS_FD (1u << 0)
#define STATUS_LU (1u << 1)
#define STATUS_SPEED_1000 (1u << 7)
#define STATUS_GIO_MASTER_ENABLE (1u << 19)
#define EECD 0x0010
#define EECD_AUTO_RD (1u << 9)
#define CTRL_EXT 0x0018
#define CTRL_EXT_DRV_LOAD (1u << 28)
#define IMC 0x00d8
#define RCTL 0x0100
#define RCTL_EN (1u << 1)
#define RCTL_BAM (1u << 15)
#define RCTL_SECRC (1u << 26)
#define TCTL 0x0400
#define TCTL_EN (1u << 1)
#define TCTL_PSP (1u << 3)
#define TCTL_CT_COLD (0x0fu << 4 | 0x3fu << 12)
#define TIPG 0x0410
#define TIPG_COPPER (8u | 8u << 10 | 6u << 20)
#define TXDCTL 0x3828
#define TXDCTL_WRITE_BACK_EACH (1u << 24 | 1u << 22 | 1u << 16)
#define MPC 0x4010
#define RFCTL 0x5008
#define MTA 0x5200
#define MTA_ENTRIES 128
#define RAL 0x5400
#define RAH 0x5404
#define RAH_AV (1u << 31)
#define GCR 0x5b00
#define GCR_MUST_SET (1u << 22)

/* Each ring has the same registers. */
#define RX_RING 0x2800
#define TX_RING 0x3800
#define RING_BAL 0x00
#define RING_BAH 0x04
#define RING_LEN 0x08
#define RING_HEAD 0x10
#define RING_TAIL 0x18

#define TX_EOP (1u << 0)
#define TX_IFCS (1u << 1)
#define TX_RS (1u << 3)
#define DESC_DD (1u << 0)
#define RX_EOP (1u << 1)

#define RX_DESCRIPTORS 512
#define TX_DESCRIPTORS 256
#define BUFFER_BYTES 2048
#define RESET_TIMEOUT_MS 100

struct descriptor {
	uint64_t address;
	uint16_t bytes;
	uint8_t unused;
	uint8_t command; /* Send only. */
	uint8_t status;
	uint8_t errors; /* Receive only. */
	uint16_t vlan;
};

struct dma {
	struct descriptor rx[RX_DESCRIPTORS], tx[TX_DESCRIPTORS];
	uint8_t rx_buffers[RX_DESCRIPTORS][BUFFER_BYTES], tx_buffers[TX_DESCRIPTORS][BUFFER_BYTES];
};

/* Free-running counts of descriptors. */
static unsigned int rx_next, rx_returned, tx_next, tx_finished;

static uint32_t get(const struct nic *nic, unsigned int offset)
{
	return readl(nic->registers + offset);
}

static void put(const struct nic *nic, unsigned int offset, uint32_t value)
{
	writel(value, nic->registers + offset);
}

static void change(const struct nic *nic, unsigned int offset, uint32_t clear, uint32_t set)
{
	put(nic, offset, (get(nic, offset) & ~clear) | set);
}

static bool await(const struct nic *nic, unsigned int offset, uint32_t mask, uint32_t value)
{
	for (unsigned int ms = 0; ms < RESET_TIMEOUT_MS; ms++) {
		mdelay(1);
		if ((get(nic, offset) & mask) == value)
			return true;
	}
	return false;
}

static bool cf_check supports(uint16_t vendor, uint16_t device)
{
	return vendor == 0x8086 && (device == 0x10d3 || device == 0x10f6 || device == 0x150c);
}

static const char *cf_check reset(struct nic *nic)
{
	uint64_t address;

	put(nic, IMC, ~0u);
	put(nic, RCTL, 0);
	put(nic, TCTL, 0);
	/* A boot ROM may have left DMA in flight. If it never drains, the reset ends it. */
	change(nic, CTRL, 0, CTRL_GIO_MASTER_DISABLE);
	await(nic, STATUS, STATUS_GIO_MASTER_ENABLE, 0);
	change(nic, CTRL, 0, CTRL_RST);
	if (!await(nic, CTRL, CTRL_RST, 0) || !await(nic, EECD, EECD_AUTO_RD, EECD_AUTO_RD))
		return "the NIC did not come out of reset";
	put(nic, IMC, ~0u);

	if (!(get(nic, RAH) & RAH_AV))
		return "the NIC has no MAC address";
	address = (uint64_t)get(nic, RAH) << 32 | get(nic, RAL);
	memcpy(nic->mac, &address, sizeof(nic->mac));
	return NULL;
}

static void set_up_ring(const struct nic *nic, unsigned int ring, struct descriptor *descriptors,
			uint8_t (*buffers)[BUFFER_BYTES], unsigned int count)
{
	paddr_t base = virt_to_maddr(descriptors);

	for (unsigned int i = 0; i < count; i++)
		descriptors[i].address = virt_to_maddr(buffers[i]);
	put(nic, ring + RING_BAL, base);
	put(nic, ring + RING_BAH, base >> 32);
	put(nic, ring + RING_LEN, count * sizeof(*descriptors));
	put(nic, ring + RING_HEAD, 0);
	put(nic, ring + RING_TAIL, 0);
}

static void cf_check start_rings(struct nic *nic)
{
	struct dma *dma = nic->dma;

	BUILD_BUG_ON(sizeof(*dma) > NIC_DMA_BYTES - PAGE_SIZE);

	/* Pause frames would let the switch hold back a batch after its doorbell. */
	change(nic, CTRL,
	       CTRL_GIO_MASTER_DISABLE | CTRL_FRCSPD | CTRL_FRCDPLX | CTRL_RFCE | CTRL_TFCE,
	       CTRL_SLU);
	change(nic, CTRL_EXT, 0, CTRL_EXT_DRV_LOAD);
	change(nic, GCR, 0, GCR_MUST_SET);
	for (unsigned int i = 0; i < MTA_ENTRIES; i++)
		put(nic, MTA + 4 * i, 0);

	set_up_ring(nic, TX_RING, dma->tx, dma->tx_buffers, TX_DESCRIPTORS);
	put(nic, TXDCTL, TXDCTL_WRITE_BACK_EACH);
	put(nic, TIPG, TIPG_COPPER);
	put(nic, TCTL, TCTL_EN | TCTL_PSP | TCTL_CT_COLD);
	nic->doorbell = nic->registers + TX_RING + RING_TAIL;

	set_up_ring(nic, RX_RING, dma->rx, dma->rx_buffers, RX_DESCRIPTORS);
	put(nic, RFCTL, 0);
	put(nic, RCTL, RCTL_EN | RCTL_BAM | RCTL_SECRC);
	put(nic, RX_RING + RING_TAIL, RX_DESCRIPTORS - 1);
}

static bool cf_check link_up(struct nic *nic)
{
	const uint32_t wanted = STATUS_LU | STATUS_FD | STATUS_SPEED_1000;

	return (get(nic, STATUS) & wanted) == wanted;
}

static unsigned int cf_check send_room(struct nic *nic)
{
	struct dma *dma = nic->dma;

	while (tx_finished != tx_next &&
	       (read_atomic(&dma->tx[tx_finished % TX_DESCRIPTORS].status) & DESC_DD))
		tx_finished++;
	return TX_DESCRIPTORS - 1 - (tx_next - tx_finished);
}

static uint8_t *cf_check send_buffer(struct nic *nic)
{
	struct dma *dma = nic->dma;

	return dma->tx_buffers[tx_next % TX_DESCRIPTORS];
}

static void cf_check send_queue(struct nic *nic, size_t bytes)
{
	struct dma *dma = nic->dma;
	struct descriptor *descriptor = &dma->tx[tx_next++ % TX_DESCRIPTORS];

	descriptor->bytes = bytes;
	descriptor->command = TX_EOP | TX_IFCS | TX_RS;
	descriptor->status = 0;
	nic->doorbell_value = tx_next % TX_DESCRIPTORS;
}

static uint8_t *cf_check receive(struct nic *nic, size_t *bytes)
{
	struct dma *dma = nic->dma;
	unsigned int index = rx_next % RX_DESCRIPTORS;
	struct descriptor *descriptor = &dma->rx[index];
	uint8_t status = read_atomic(&descriptor->status);

	if (!(status & DESC_DD))
		return NULL;
	smp_rmb();
	*bytes = read_atomic(&descriptor->bytes);
	if (!(status & RX_EOP) || descriptor->errors || *bytes > BUFFER_BYTES)
		*bytes = 0;
	descriptor->status = 0;
	rx_next++;
	return dma->rx_buffers[index];
}

static void cf_check receive_done(struct nic *nic)
{
	if (rx_returned == rx_next)
		return;
	rx_returned = rx_next;
	smp_wmb();
	put(nic, RX_RING + RING_TAIL, (rx_next - 1) % RX_DESCRIPTORS);
}

static unsigned int cf_check missed(struct nic *nic)
{
	return get(nic, MPC);
}

const struct nic_driver e1000e_driver = {
	.name = "e1000e",
	.link_mbps = 1000,
	.supports = supports,
	.reset = reset,
	.start = start_rings,
	.link_up = link_up,
	.send_room = send_room,
	.send_buffer = send_buffer,
	.send_queue = send_queue,
	.receive = receive,
	.receive_done = receive_done,
	.missed = missed,
};
