// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Stands in for gpace.ko, under rogue.py. /dev/frames maps some memory. Reading it gives the frame
 * of a live page table, which Xen must refuse, and then those of the memory. An ioctl on it is
 * HyPace's hypercall.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <xen/page.h>
#include <asm/xen/hypercall.h>

#define __HYPERVISOR_hypace_op 55
#define PAGES 2048

static void *memory;
static u64 frames[1 + PAGES];

static ssize_t frames_read(struct file *file, char __user *to, size_t bytes, loff_t *offset)
{
	frames[0] = virt_to_gfn(current->mm->pgd);
	return simple_read_from_buffer(to, bytes, offset, frames, sizeof(frames));
}

static int frames_mmap(struct file *file, struct vm_area_struct *area)
{
	return remap_vmalloc_range(area, memory, 0);
}

static long frames_ioctl(struct file *file, unsigned int call, unsigned long argument)
{
	return _hypercall2(long, hypace_op, call, argument);
}

static const struct file_operations operations = {
	.read = frames_read,
	.mmap = frames_mmap,
	.unlocked_ioctl = frames_ioctl,
};
static struct miscdevice device = { MISC_DYNAMIC_MINOR, "frames", &operations };

static int __init frames_init(void)
{
	memory = vmalloc_user(PAGES * PAGE_SIZE);
	if (!memory)
		return -ENOMEM;
	for (size_t i = 0; i < PAGES; i++)
		frames[1 + i] = xen_page_to_gfn(vmalloc_to_page(memory + i * PAGE_SIZE));
	return misc_register(&device);
}
module_init(frames_init);

MODULE_DESCRIPTION("Frames for the HyPace tests");
MODULE_LICENSE("Dual MIT/GPL");
