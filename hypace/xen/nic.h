/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A polled NIC. After boot only the reserved CPU calls a driver. */
#ifndef HYPACE_XEN_NIC_H
#define HYPACE_XEN_NIC_H

#include <xen/pci.h>

#include "net.h"

#define NIC_DMA_ORDER 9
#define NIC_DMA_BYTES (PAGE_SIZE << NIC_DMA_ORDER)

struct nic {
	const struct nic_driver *driver;
	pci_sbdf_t sbdf;
	void __iomem *registers; /* BAR 0. */
	void *dma; /* NIC_DMA_BYTES, which the device sees at their machine address. */
	uint8_t mac[NET_MAC_BYTES];

	/* Writing the one to the other sends all queued frames. No driver code runs in between. */
	void __iomem *doorbell;
	uint32_t doorbell_value;
};

struct nic_driver {
	const char *name;
	unsigned int link_mbps; /* The speed at which link_up() holds. */

	bool (*supports)(uint16_t vendor, uint16_t device);
	/* Resets the device and reads its address, without DMA. Returns NULL, or why it failed. */
	const char *(*reset)(struct nic *nic);
	void (*start)(struct nic *nic);
	bool (*link_up)(struct nic *nic);

	/* How many frames can be queued now. */
	unsigned int (*send_room)(struct nic *nic);
	/* The buffer for the next frame, and the call that queues it. */
	uint8_t *(*send_buffer)(struct nic *nic);
	void (*send_queue)(struct nic *nic, size_t bytes);

	/* The next frame or NULL, valid until receive_done(). A damaged one has no bytes. */
	uint8_t *(*receive)(struct nic *nic, size_t *bytes);
	void (*receive_done)(struct nic *nic);
	/* Frames that found no free buffer since the last call. */
	unsigned int (*missed)(struct nic *nic);
};

extern const struct nic_driver e1000e_driver;

/* These return NULL, or why they failed. */
const char *nic_reserve_dma(struct nic *nic);
const char *nic_claim(struct nic *nic);
/* The IOMMU maps the buffers only when dom0 is built, so this must wait for that. */
void nic_start(struct nic *nic);

#endif
