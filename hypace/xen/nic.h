/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A polled NIC, or one virtual function of it. After boot only its reserved CPU calls a driver. */
#ifndef HYPACE_XEN_NIC_H
#define HYPACE_XEN_NIC_H

#include <xen/pci.h>
#include <xen/time.h>

#include "net.h"

#define NIC_DMA_ORDER 9
#define NIC_DMA_BYTES (PAGE_SIZE << NIC_DMA_ORDER)
#define NIC_WHOLE (~0u)

enum nic_state {
	NIC_ABSENT, /* No register may be touched. */
	NIC_STOPPED,
	NIC_STARTING,
	NIC_RUNNING
};

enum nic_link {
	NIC_LINK_DOWN,
	NIC_LINK_UP,
	NIC_LINK_FORGOTTEN /* The port's owner has reset it, and so this function too. */
};

struct nic {
	/* Set before nic_claim(). */
	pci_sbdf_t port;
	unsigned int vf; /* Or NIC_WHOLE. */
	uint8_t groups[NET_GROUPS][NET_MAC_BYTES];
	unsigned int group_count;

	/* Set by pci.c, and `present` last. A virtual function comes and goes as dom0 says. */
	const struct nic_driver *driver;
	pci_sbdf_t sbdf;
	uint64_t address, bytes; /* BAR 0. */
	void __iomem *registers;
	void *dma; /* NIC_DMA_BYTES, which the device sees at their machine address. */
	bool present;

	/* nic.c's. */
	enum nic_state state;
	bool link_up, mapped;
	s_time_t poll_at, deadline;
	unsigned int tx_finished_before;
	uint64_t missed, link_losses, hangs;

	/* The driver's. The counts of descriptors run freely. */
	uint8_t mac[NET_MAC_BYTES];
	unsigned int rx_next, rx_returned, tx_next, tx_finished;
	unsigned int step;
	uint32_t mailbox;
	/* Writing the one to the other sends all queued frames. No driver code runs in between. */
	void __iomem *doorbell;
	uint32_t doorbell_value;
};

struct nic_driver {
	const char *name;
	unsigned int link_mbps; /* The speed at which the link counts as up. */
	/* Intel's ids, up to a 0. A virtual function's driver lists those of the ports. */
	const uint16_t *devices;
	bool is_virtual, advanced_descriptors;

	/* Stops the device and all its DMA. Returns NULL, or why it failed. */
	const char *(*reset)(struct nic *nic);
	/* After reset(), until it returns true. Then `mac` is set. */
	bool (*start)(struct nic *nic);
	enum nic_link (*link)(struct nic *nic);
	/* Frames that found no free buffer since the last call, if the device counts them. */
	unsigned int (*missed)(struct nic *nic);
};

extern const struct nic_driver e1000e_driver, igb_driver, igbvf_driver;

/* pci.c. These return NULL, or why they failed. The first changes nothing, the last for good. */
const char *nic_find(struct nic *nic);
const char *nic_claim(struct nic *nic);
const char *nic_hide(const struct nic *nic);
void nic_allow_dma(const struct nic *nic, bool allowed);

/* nic.c. Once an epoch, when no received frame is in use: starts the NIC, and keeps it going. */
void nic_tend(struct nic *nic, s_time_t now);

/* rings.c. While the link is down, there is no room and nothing arrives. */

/* How many frames can be queued now. */
unsigned int nic_send_room(struct nic *nic);
/* The buffer for the next frame, and the call that queues it. */
uint8_t *nic_send_buffer(struct nic *nic);
void nic_send_queue(struct nic *nic, size_t bytes);
/* The next frame or NULL, valid until nic_receive_done(). A damaged one has no bytes. */
uint8_t *nic_receive(struct nic *nic, size_t *bytes);
void nic_receive_done(struct nic *nic);

#endif
