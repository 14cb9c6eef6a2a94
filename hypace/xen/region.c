// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Holds a guest's frames, and maps them as one range. Each carries a writable type reference, so
 * while the engine can write to it, it can be neither freed nor made into a page table.
 */
#include <xen/event.h>
#include <xen/mm.h>
#include <xen/vmap.h>
#include <asm/p2m.h>

#include "host.h"

#define FRAMES_BETWEEN_CHECKS 256

static bool should_yield(const struct region *region)
{
	return !(region->held % FRAMES_BETWEEN_CHECKS) && hypercall_preempt_check();
}

static int hold_frame(struct domain *d, uint64_t gfn, mfn_t *mfn)
{
	struct page_info *page;
	p2m_type_t type;

	if (check_get_page_from_gfn(d, _gfn(gfn), false, &type, &page))
		return -EINVAL;
	if (type != p2m_ram_rw || is_special_page(page) ||
	    !get_page_type(page, PGT_writable_page)) {
		put_page(page);
		return -EINVAL;
	}
	*mfn = page_to_mfn(page);
	return 0;
}

int region_hold(struct region *region, struct domain *d, uint64_t frames, unsigned int count)
{
	XEN_GUEST_HANDLE_PARAM(xen_pfn_t) list = guest_handle_from_ptr(frames, xen_pfn_t);

	if (!region->frames) {
		region->frames = xmalloc_array(mfn_t, count);
		if (!region->frames)
			return -ENOMEM;
		region->count = count;
	}

	while (region->held < region->count) {
		xen_pfn_t gfn;

		if (copy_from_guest_offset(&gfn, list, region->held, 1))
			return -EFAULT;
		if (hold_frame(d, gfn, &region->frames[region->held]))
			return -EINVAL;
		region->held++;
		if (should_yield(region))
			return -ERESTART;
	}

	region->mapped = vmap(region->frames, region->count);
	return region->mapped ? 0 : -ENOMEM;
}

int region_release(struct region *region)
{
	unsigned long mapped = (unsigned long)region->mapped;

	if (mapped) {
		/* Alone, vunmap() flushes after each page, and each flush waits for every CPU. */
		destroy_xen_mappings(mapped, mapped + region->count * PAGE_SIZE);
		vunmap(region->mapped);
	}
	region->mapped = NULL;

	while (region->held) {
		put_page_and_type(mfn_to_page(region->frames[--region->held]));
		if (should_yield(region))
			return -ERESTART;
	}

	xfree(region->frames);
	*region = (struct region){};
	return 0;
}
