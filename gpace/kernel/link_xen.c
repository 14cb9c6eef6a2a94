// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The link to HyPace in Xen, as pacer/hypercall.h describes it. A domain has one at most. */
#include <linux/atomic.h>
#include <linux/interrupt.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <xen/events.h>
#include <xen/page.h>
#include <xen/xen.h>
#include <asm/xen/hypercall.h>

#include <pacer/hypercall.h>
#include <pacer/ring.h>

#include "link.h"

#define __HYPERVISOR_hypace_op HYPACE_HYPERCALL

static atomic_t in_use;
static int rings_irq, detached_irq; /* While in_use; not bound unless positive. */

static int hypercall(enum hypace_op op, void *argument)
{
	return _hypercall2(long, hypace_op, HYPACE_CALL(op), argument);
}

static irqreturn_t on_rings(int irq, void *link)
{
	gpace_link_wake(link);
	return IRQ_HANDLED;
}

static irqreturn_t on_detached(int irq, void *link)
{
	gpace_link_lost(link);
	return IRQ_HANDLED;
}

static int xen_link_command(struct gpace_link *link, struct pacer_command *command)
{
	return hypercall(HYPACE_OP_COMMAND, command);
}

static void xen_link_close(struct gpace_link *link)
{
	/* It fails only where Xen holds none of our pages. */
	hypercall(HYPACE_OP_DETACH, NULL);
	if (rings_irq > 0)
		unbind_from_irqhandler(rings_irq, link);
	if (detached_irq > 0)
		unbind_from_irqhandler(detached_irq, link);
	rings_irq = detached_irq = 0;
	vfree(link->region);
	link->region = NULL;
	atomic_set_release(&in_use, 0);
}

static const struct gpace_link_ops xen_link_ops = {
	.command = xen_link_command,
	.close = xen_link_close,
};

static int bind_virqs(struct gpace_link *link)
{
	rings_irq = bind_virq_to_irqhandler(HYPACE_VIRQ_RINGS, 0, on_rings, 0, "gpace", link);
	if (rings_irq < 0)
		return rings_irq;
	detached_irq = bind_virq_to_irqhandler(HYPACE_VIRQ_DETACHED, 0, on_detached, 0,
					       "gpace-detached", link);
	return min(detached_irq, 0);
}

static int share_region(struct gpace_link *link, struct hypace_attach *request)
{
	size_t count = pacer_region_size(&request->link.limits) / PAGE_SIZE;
	u64 *frames = kvmalloc_array(count, sizeof(*frames), GFP_KERNEL);
	int error;

	link->region = gpace_region_alloc(&request->link.limits);
	error = frames && link->region ? bind_virqs(link) : -ENOMEM;
	if (!error) {
		for (size_t i = 0; i < count; i++)
			frames[i] = xen_page_to_gfn(vmalloc_to_page(link->region + i * PAGE_SIZE));
		request->frames = (unsigned long)frames;
		request->frame_count = count;
		error = hypercall(HYPACE_OP_ATTACH, request);
	}
	kvfree(frames);
	return error;
}

int gpace_xen_open(struct gpace_link *link, struct pacer_command *command)
{
	struct pacer_guest_attach *attach = (void *)command->body;
	struct hypace_attach request = {
		.link = { .version = PACER_LINK_VERSION, .limits = attach->limits },
	};
	int error;

	if (!xen_domain())
		return -ENODEV;
	if (atomic_xchg(&in_use, 1))
		return -EISCONN;

	/* Finds out whether there is a HyPace for us, and lets go of an earlier kernel's pages. */
	error = hypercall(HYPACE_OP_DETACH, NULL) ?: share_region(link, &request);
	if (error || request.link.result != PACER_OK)
		xen_link_close(link);
	else
		link->ops = &xen_link_ops;

	command->result = request.link.result;
	attach->memory_left = request.link.memory_left;
	attach->flows_left = request.link.flows_left;
	attach->cells_per_epoch_left = request.link.cells_per_epoch_left;
	attach->memory = request.link.memory;
	return error;
}
