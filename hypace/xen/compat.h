/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What ties HyPace to one version of Xen, apart from where patches/ puts its hooks: the version,
 * which the scripts read from here, and the calls that differ in later ones.
 */
#ifndef HYPACE_XEN_COMPAT_H
#define HYPACE_XEN_COMPAT_H

#include <xen/iommu.h>
#include <xen/pci.h>
#include <xen/sched.h>

#define HYPACE_XEN_SERIES "4.17"
#define HYPACE_XEN_DEBIAN "bookworm" /* The release that packages it. */

static inline unsigned int compat_find_capability(pci_sbdf_t sbdf, unsigned int id)
{
	return pci_find_cap_offset(sbdf.seg, sbdf.bus, sbdf.dev, sbdf.fn, id);
}

static inline unsigned int compat_find_extended_capability(pci_sbdf_t sbdf, unsigned int id)
{
	return pci_find_ext_capability(sbdf.seg, sbdf.bus, sbdf.devfn, id);
}

static inline int compat_hide_device(pci_sbdf_t sbdf)
{
	return pci_ro_device(sbdf.seg, sbdf.bus, sbdf.devfn);
}

/*
 * Xen gives its own devices dom0's IOMMU tables. Memory can't be declared as reserved for the
 * device instead: AMD-Vi turns itself off if that is RAM.
 */
static inline int compat_map_for_dma(void *memory, size_t bytes)
{
	unsigned long frame = virt_to_mfn(memory);

	return iommu_legacy_map(hardware_domain, _dfn(frame), _mfn(frame), PFN_DOWN(bytes),
				IOMMUF_readable | IOMMUF_writable);
}

#endif
