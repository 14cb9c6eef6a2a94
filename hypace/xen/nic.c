// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Takes a PCI device away from dom0 and hands it to its driver. */
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/iocap.h>
#include <xen/iommu.h>
#include <xen/mm.h>
#include <xen/pci_regs.h>
#include <xen/vmap.h>

#include "nic.h"

static const struct nic_driver *const drivers[] __initconstrel = { &e1000e_driver };

static struct {
	bool claimed;
	uint16_t bdf;
	uint64_t address, bytes;
} hidden __ro_after_init;

bool hypace_owns_pci(unsigned int bdf)
{
	return hidden.claimed && bdf == hidden.bdf;
}

int hypace_deny_iomem(struct domain *d)
{
	if (!hidden.claimed)
		return 0;
	return iomem_deny_access(d, PFN_DOWN(hidden.address),
				 PFN_DOWN(hidden.address + hidden.bytes - 1));
}

static const struct nic_driver *__init find_driver(pci_sbdf_t sbdf)
{
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (drivers[i]->supports(pci_conf_read16(sbdf, PCI_VENDOR_ID),
					 pci_conf_read16(sbdf, PCI_DEVICE_ID)))
			return drivers[i];
	return NULL;
}

const char *__init nic_reserve_dma(struct nic *nic)
{
	if (pci_conf_read16(nic->sbdf, PCI_VENDOR_ID) == 0xffff)
		return "there is no PCI device at nic=";
	nic->driver = find_driver(nic->sbdf);
	if (!nic->driver)
		return "nic= is not a supported NIC (Intel 82574L or 82583V)";

	nic->dma = alloc_xenheap_pages(NIC_DMA_ORDER, 0);
	if (!nic->dma)
		return "no memory for the NIC's buffers";
	memset(nic->dma, 0, NIC_DMA_BYTES);

	/* VT-d maps one page more than it is asked to, so drivers leave the last one unused. */
	if (iommu_add_extra_reserved_device_memory(virt_to_mfn(nic->dma),
						   PFN_DOWN(NIC_DMA_BYTES) - 1, nic->sbdf))
		return "the IOMMU has no room to map the NIC's buffers";
	return NULL;
}

static void set_command(const struct nic *nic, uint16_t bits)
{
	pci_conf_write16(nic->sbdf, PCI_COMMAND, bits | PCI_COMMAND_INTX_DISABLE);
}

const char *__init nic_claim(struct nic *nic)
{
	uint16_t firmware_command = pci_conf_read16(nic->sbdf, PCI_COMMAND);
	const char *why;

	set_command(nic, 0);
	pci_size_mem_bar(nic->sbdf, PCI_BASE_ADDRESS_0, &hidden.address, &hidden.bytes, 0);
	set_command(nic, PCI_COMMAND_MEMORY);

	if (!hidden.address || !hidden.bytes)
		why = "the firmware gave the NIC no address";
	else if (!(nic->registers = ioremap(hidden.address, hidden.bytes)))
		why = "the NIC's registers cannot be mapped";
	else
		why = nic->driver->reset(nic);
	if (!why && pci_ro_device(0, nic->sbdf.bus, nic->sbdf.devfn))
		why = "the NIC cannot be hidden from dom0";
	if (why) {
		pci_conf_write16(nic->sbdf, PCI_COMMAND, firmware_command);
		return why;
	}

	hidden.bdf = nic->sbdf.bdf;
	hidden.claimed = true;
	return NULL;
}

void nic_start(struct nic *nic)
{
	set_command(nic, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	nic->driver->start(nic);
}
