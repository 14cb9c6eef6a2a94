// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Takes a NIC from dom0 at boot, or a virtual function as dom0 makes it. A whole NIC is hidden. A
 * virtual function can't be, as dom0 must see it to enable it, so dom0 must give it no driver.
 */
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/iocap.h>
#include <xen/mm.h>
#include <xen/pci_regs.h>
#include <xen/softirq.h>
#include <xen/vmap.h>

#include <pacer/ring.h>

#include "compat.h"
#include "host.h"

#define INTEL 0x8086
#define LINK_CONTROL_ASPM 3
#define VF_BAR_BYTES KB(16)

static const struct nic_driver *const drivers[] __initconstrel = {
	&e1000e_driver,
	&igb_driver,
	&igbvf_driver,
};

bool hypace_owns_pci(unsigned int bdf)
{
	const struct core *core;

	for_each_core(core)
		if (core->nic.vf == NIC_WHOLE && core->nic.sbdf.bdf == bdf)
			return true;
	return false;
}

bool hypace_uses_pci(unsigned int function)
{
	const struct core *core;

	for_each_core(core)
		if (core->nic.port.sbdf == function ||
		    (core->nic.present && core->nic.sbdf.sbdf == function))
			return true;
	return false;
}

int hypace_deny_iomem(struct domain *d)
{
	const struct core *core;
	int error = 0;

	for_each_core(core)
		if (core->nic.vf == NIC_WHOLE)
			error |= iomem_deny_access(
				d, PFN_DOWN(core->nic.address),
				PFN_DOWN(core->nic.address + core->nic.bytes - 1));
	return error;
}

static bool __init drives(const struct nic_driver *driver, const struct nic *nic)
{
	if (driver->is_virtual != (nic->vf != NIC_WHOLE) ||
	    pci_conf_read16(nic->port, PCI_VENDOR_ID) != INTEL)
		return false;
	for (const uint16_t *device = driver->devices; *device; device++)
		if (*device == pci_conf_read16(nic->port, PCI_DEVICE_ID))
			return true;
	return false;
}

const char *__init nic_find(struct nic *nic)
{
	if (pci_conf_read16(nic->port, PCI_VENDOR_ID) == 0xffff)
		return "there is no PCI device at nic=";
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (drives(drivers[i], nic))
			nic->driver = drivers[i];
	if (nic->driver)
		return NULL;
	if (nic->vf != NIC_WHOLE)
		return "vf= needs nic= to be the port itself, of an Intel 82576 or I350";
	return "nic= is not a supported NIC (Intel 82574, 82583, 82576, 82580, I210, I211 or I350)";
}

void nic_allow_dma(const struct nic *nic, bool allowed)
{
	pci_conf_write16(nic->sbdf, PCI_COMMAND,
			 PCI_COMMAND_INTX_DISABLE | PCI_COMMAND_MEMORY |
				 (allowed ? PCI_COMMAND_MASTER : 0));
}

static void __init turn_off_aspm(pci_sbdf_t sbdf)
{
	unsigned int express = compat_find_capability(sbdf, PCI_CAP_ID_EXP);
	unsigned int control = express + PCI_EXP_LNKCTL;

	if (express)
		pci_conf_write16(sbdf, control,
				 pci_conf_read16(sbdf, control) & ~LINK_CONTROL_ASPM);
}

/* A link that sleeps delays doorbells, and hangs the 82574. Both its ends must be told. */
static void __init keep_link_awake(pci_sbdf_t sbdf)
{
	turn_off_aspm(sbdf);
	for (unsigned int bdf = 0; bdf < PCI_BDF(sbdf.bus, 0, 0); bdf++) {
		pci_sbdf_t bridge = { .bdf = bdf };

		if ((pci_conf_read8(bridge, PCI_HEADER_TYPE) & 0x7f) == PCI_HEADER_TYPE_BRIDGE &&
		    pci_conf_read8(bridge, PCI_SECONDARY_BUS) == sbdf.bus)
			turn_off_aspm(bridge);
	}
}

static const char *__init claim_whole(struct nic *nic)
{
	uint16_t firmware_command = pci_conf_read16(nic->port, PCI_COMMAND);
	const char *why;

	nic->sbdf = nic->port;
	pci_conf_write16(nic->sbdf, PCI_COMMAND, PCI_COMMAND_INTX_DISABLE);
	pci_size_mem_bar(nic->sbdf, PCI_BASE_ADDRESS_0, &nic->address, &nic->bytes, 0);
	nic_allow_dma(nic, false);
	keep_link_awake(nic->sbdf);

	if (!nic->address || !nic->bytes)
		why = "the firmware gave the NIC no address";
	else if (!(nic->registers = ioremap(nic->address, nic->bytes)))
		why = "the NIC's registers cannot be mapped";
	else
		why = nic->driver->reset(nic);
	if (why)
		pci_conf_write16(nic->sbdf, PCI_COMMAND, firmware_command);
	nic->present = !why;
	return why;
}

const char *__init nic_claim(struct nic *nic)
{
	const char *why;

	nic->dma = alloc_xenheap_pages(NIC_DMA_ORDER, 0);
	if (!nic->dma)
		return "no memory for the NIC's buffers";
	memset(nic->dma, 0, NIC_DMA_BYTES);
	why = nic->vf == NIC_WHOLE ? claim_whole(nic) : NULL;
	if (why)
		free_xenheap_pages(nic->dma, NIC_DMA_ORDER);
	return why;
}

const char *__init nic_hide(const struct nic *nic)
{
	if (nic->vf == NIC_WHOLE && compat_hide_device(nic->sbdf))
		return "the NIC cannot be hidden from dom0";
	return NULL;
}

/* The port's SR-IOV capability says where its virtual functions are. */
static void take_if_ours(struct nic *nic, pci_sbdf_t added)
{
	unsigned int sriov = compat_find_extended_capability(nic->port, PCI_EXT_CAP_ID_SRIOV);
	unsigned int first = pci_conf_read16(nic->port, sriov + PCI_SRIOV_VF_OFFSET);
	unsigned int stride = pci_conf_read16(nic->port, sriov + PCI_SRIOV_VF_STRIDE);
	uint64_t address = pci_conf_read32(nic->port, sriov + PCI_SRIOV_BAR);

	if (!sriov || added.sbdf != nic->port.sbdf + first + nic->vf * stride)
		return;
	if (address & PCI_BASE_ADDRESS_MEM_TYPE_64)
		address |= (uint64_t)pci_conf_read32(nic->port, sriov + PCI_SRIOV_BAR + 4) << 32;
	address = (address & PCI_BASE_ADDRESS_MEM_MASK) + nic->vf * VF_BAR_BYTES;

	/* An old mapping is kept, since nothing proves that the reserved CPU has let go of it. */
	if (!nic->registers || address != nic->address)
		nic->registers = ioremap(address, VF_BAR_BYTES);
	nic->address = address;
	nic->sbdf = added;
	pacer_store(nic->present, nic->registers != NULL);
	hypace_log("", "%s %pp", nic->present ? "took virtual function" : "cannot map", &added);
}

void hypace_vf_added(unsigned int port, unsigned int function)
{
	struct core *core;

	for_each_core(core)
		if (core->nic.vf != NIC_WHOLE && core->nic.port.sbdf == port && !core->nic.present)
			take_if_ours(&core->nic, (pci_sbdf_t){ .sbdf = function });
}

/* Its registers and its IOMMU entry are about to go, so wait for the reserved CPU to stop. */
void hypace_pci_removed(unsigned int function)
{
	s_time_t deadline = NOW() + SECONDS(1);
	struct core *core;

	for_each_core(core) {
		if (core->nic.vf == NIC_WHOLE || core->nic.sbdf.sbdf != function)
			continue;
		pacer_store(core->nic.present, false);
		while (pacer_load(core->nic.state) != NIC_ABSENT && NOW() < deadline)
			process_pending_softirqs();
	}
}
