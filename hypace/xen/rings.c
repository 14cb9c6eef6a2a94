// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Intel's descriptor rings, in the e1000e's legacy format and in igb's advanced one. */
#include <xen/mm.h>

#include "intel.h"

#define RX_DESCRIPTORS 512
#define TX_DESCRIPTORS 256
#define BUFFER_BYTES 2048

/* Bits of a descriptor's second word. */
#define TX_EOP (1ull << 24)
#define TX_IFCS (1ull << 25)
#define TX_RS (1ull << 27)
#define TX_DD (1ull << 32)
#define TX_ADVANCED_DATA (1ull << 29 | 3ull << 20)
#define TX_PAYLEN_SHIFT 46

/* The two formats keep a received frame's status and its length in opposite halves. */
#define RX_DD (1u << 0)
#define RX_EOP (1u << 1)
#define RX_LEGACY_ERRORS 0xff00u
#define RX_ADVANCED_RXE (1u << 31)

struct descriptor {
	uint64_t address, word;
};

struct dma {
	struct descriptor rx[RX_DESCRIPTORS], tx[TX_DESCRIPTORS];
	uint8_t rx_buffers[RX_DESCRIPTORS][BUFFER_BYTES], tx_buffers[TX_DESCRIPTORS][BUFFER_BYTES];
};

static void set_up_ring(const struct nic *nic, unsigned int ring, void *descriptors, size_t bytes)
{
	paddr_t base = virt_to_maddr(descriptors);

	put(nic, ring + RING_BAL, base);
	put(nic, ring + RING_BAH, base >> 32);
	put(nic, ring + RING_LEN, bytes);
	put(nic, ring + RING_HEAD, 0);
	put(nic, ring + RING_TAIL, 0);
}

/* In the advanced format, the device writes over the address too. */
static void renew(struct dma *dma, unsigned int index)
{
	dma->rx[index] = (struct descriptor){ .address = virt_to_maddr(dma->rx_buffers[index]) };
}

void rings_set_up(struct nic *nic)
{
	struct dma *dma = nic->dma;

	BUILD_BUG_ON(sizeof(*dma) > NIC_DMA_BYTES || NET_FRAME_MAX > BUFFER_BYTES);

	for (unsigned int i = 0; i < RX_DESCRIPTORS; i++)
		renew(dma, i);
	nic->rx_next = nic->rx_returned = nic->tx_next = nic->tx_finished = 0;
	set_up_ring(nic, RX_RING, dma->rx, sizeof(dma->rx));
	set_up_ring(nic, TX_RING, dma->tx, sizeof(dma->tx));
	nic->doorbell = nic->registers + TX_RING + RING_TAIL;
}

void rings_fill(const struct nic *nic)
{
	smp_wmb();
	put(nic, RX_RING + RING_TAIL, (nic->rx_next - 1) % RX_DESCRIPTORS);
}

unsigned int nic_send_room(struct nic *nic)
{
	struct dma *dma = nic->dma;

	while (nic->tx_finished != nic->tx_next &&
	       (read_atomic(&dma->tx[nic->tx_finished % TX_DESCRIPTORS].word) & TX_DD))
		nic->tx_finished++;
	return nic->link_up ? TX_DESCRIPTORS - 1 - (nic->tx_next - nic->tx_finished) : 0;
}

uint8_t *nic_send_buffer(struct nic *nic)
{
	struct dma *dma = nic->dma;

	return dma->tx_buffers[nic->tx_next % TX_DESCRIPTORS];
}

void nic_send_queue(struct nic *nic, size_t bytes)
{
	uint64_t word = bytes | TX_EOP | TX_IFCS | TX_RS;
	struct dma *dma = nic->dma;

	if (nic->driver->advanced_descriptors)
		word |= TX_ADVANCED_DATA | (uint64_t)bytes << TX_PAYLEN_SHIFT;
	dma->tx[nic->tx_next % TX_DESCRIPTORS] =
		(struct descriptor){ virt_to_maddr(nic_send_buffer(nic)), word };
	nic->doorbell_value = ++nic->tx_next % TX_DESCRIPTORS;
}

uint8_t *nic_receive(struct nic *nic, size_t *bytes)
{
	bool advanced = nic->driver->advanced_descriptors;
	unsigned int index = nic->rx_next % RX_DESCRIPTORS;
	struct dma *dma = nic->dma;
	uint64_t word = read_atomic(&dma->rx[index].word);
	uint32_t status = advanced ? word : word >> 32;

	if (!nic->link_up || !(status & RX_DD))
		return NULL;
	smp_rmb();
	*bytes = (uint16_t)(advanced ? word >> 32 : word);
	if (!(status & RX_EOP) || (status & (advanced ? RX_ADVANCED_RXE : RX_LEGACY_ERRORS)) ||
	    *bytes > BUFFER_BYTES)
		*bytes = 0;
	renew(dma, index);
	nic->rx_next++;
	return dma->rx_buffers[index];
}

void nic_receive_done(struct nic *nic)
{
	if (nic->state != NIC_RUNNING || nic->rx_returned == nic->rx_next)
		return;
	nic->rx_returned = nic->rx_next;
	rings_fill(nic);
}
