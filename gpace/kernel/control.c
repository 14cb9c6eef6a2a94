// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The control node. See pacer/ioctl.h and pacer/guest.h. */
#include <linux/capability.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include <pacer/ioctl.h>

#include "host.h"

static int set_backend(struct gpace_tenant *tenant, const struct pacer_backend *settings,
		       bool present)
{
	struct gp_backend *backend = present ? kmalloc(sizeof(*backend), GFP_KERNEL) : NULL;

	if (present && !backend)
		return -ENOMEM;
	backend = gp_backend_swap(tenant->state, settings, backend);
	if (!backend)
		return present ? 0 : -ENOENT;
	kfree(backend);
	return 0;
}

static void get_status(struct gpace_tenant *tenant, struct pacer_guest_status *status)
{
	*status = (struct pacer_guest_status){
		.flags = PACER_GUEST_KERNEL | PACER_GUEST_PRIORITY |
			 (tenant->running ? PACER_GUEST_LINKED : 0),
		.link = tenant->link_kind,
	};
	if (tenant->state)
		gp_tenant_status(tenant->state, status);
	gpace_log_status(tenant, status);
}

static int run_locked(struct gpace_tenant *tenant, struct pacer_command *command)
{
	void *body = command->body;

	if (command->op == PACER_OP_STATUS) {
		get_status(tenant, body);
		return 0;
	}
	if (!tenant->running)
		return -EPIPE;
	if (command->op == PACER_OP_ASSIGN) {
		gp_tenant_assign(tenant->state, body);
		return 0;
	}
	if (command->op == PACER_OP_MAILBOX) {
		gp_tenant_find_mailbox(tenant->state, body);
		return gpace_mailbox_open(tenant, ((struct pacer_guest_mailbox *)body)->fd);
	}
	if (command->op == PACER_OP_LISTEN)
		return gpace_listen(tenant, body);
	if (command->op == PACER_OP_UNLISTEN)
		return gpace_unlisten(tenant, &((struct pacer_listen *)body)->address);
	return set_backend(tenant, body, command->op == PACER_OP_BACKEND);
}

static int pass_on(struct gpace_tenant *tenant, struct pacer_command *command)
{
	if (gpace_tenant_is_lost(tenant) || tenant->link.ops->command(&tenant->link, command)) {
		gpace_link_lost(&tenant->link);
		return -EPIPE;
	}
	mutex_lock(&tenant->lock);
	gp_note_answer(tenant->state, command);
	mutex_unlock(&tenant->lock);
	return 0;
}

static int run(struct gpace_tenant *tenant, struct pacer_command *command)
{
	int error;

	if (command->op < PACER_OP_GUEST)
		return pass_on(tenant, command);
	if (command->op == PACER_OP_ATTACH)
		return gpace_tenant_attach(tenant, command);
	if (command->op == PACER_OP_LOG) {
		int fd = ((struct pacer_log *)command->body)->fd;

		gpace_log_end(tenant);
		return fd == -1 ? 0 : gpace_log_start(tenant, fd);
	}
	mutex_lock(&tenant->lock);
	error = run_locked(tenant, command);
	mutex_unlock(&tenant->lock);
	return error;
}

static void answer(struct gpace_tenant *tenant, struct pacer_command *command)
{
	int error = 0;

	/* Whoever was lent a region has not been given control. */
	command->result =
		tenant->region ? PACER_BAD_COMMAND : gp_check_command(tenant->state, command);
	command->host_errno = 0;
	if (command->result == PACER_OK)
		error = run(tenant, command);
	if (error) {
		command->result = PACER_HOST_ERROR;
		command->host_errno = -error;
	}
	if (command->op == PACER_OP_PEER)
		memzero_explicit(command->peer.key, sizeof(command->peer.key));
	command->version = PACER_ABI_VERSION;
}

static int command_ioctl(struct gpace_tenant *tenant, void __user *argument)
{
	struct pacer_command *command = kmalloc(sizeof(*command), GFP_KERNEL);
	int error = -EFAULT;

	if (!command)
		return -ENOMEM;
	if (!copy_from_user(command, argument, sizeof(*command))) {
		answer(tenant, command);
		if (!copy_to_user(argument, command, sizeof(*command)))
			error = 0;
	}
	kfree_sensitive(command);
	return error;
}

void *gpace_region_alloc(const struct pacer_limits *limits)
{
	size_t size = pacer_region_size(limits);

	/* It can't be swapped, and asking for too much would set off the OOM killer. */
	return size / PAGE_SIZE > si_mem_available() / 4 * 3 ? NULL : vmalloc_user(size);
}

static int region_ioctl(struct gpace_tenant *tenant, const void __user *argument)
{
	struct pacer_limits limits;
	void *region;

	if (copy_from_user(&limits, argument, sizeof(limits)))
		return -EFAULT;
	if (limits.version != PACER_ABI_VERSION)
		return -EPROTONOSUPPORT;
	if (!gp_limits_in_range(&limits))
		return -EINVAL;
	if (tenant->state || tenant->region)
		return -EBUSY;
	region = gpace_region_alloc(&limits);
	if (!region)
		return -ENOMEM;
	tenant->region_size = pacer_region_size(&limits);
	/* Pairs with the loads that take no lock. */
	smp_store_release(&tenant->region, region);
	return 0;
}

void *gpace_region_of(struct file *file, const struct pacer_limits *limits)
{
	struct gpace_tenant *owner = file->private_data;
	void *region;

	if (file->f_op != &gpace_control_fops)
		return NULL;
	region = smp_load_acquire(&owner->region);
	return region && owner->region_size == pacer_region_size(limits) ? region : NULL;
}

static long control_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	struct gpace_tenant *tenant = file->private_data;
	int error = -ENOTTY;

	if (mutex_lock_killable(&tenant->command_lock))
		return -EINTR;
	if (request == GPACE_IOC_COMMAND)
		error = command_ioctl(tenant, (void __user *)argument);
	else if (request == GPACE_IOC_REGION)
		error = region_ioctl(tenant, (void __user *)argument);
	mutex_unlock(&tenant->command_lock);
	return error;
}

/* command_lock is held over page faults, so this can't take it. */
static int control_mmap(struct file *file, struct vm_area_struct *area)
{
	struct gpace_tenant *tenant = file->private_data;
	void *region = smp_load_acquire(&tenant->region) ?: smp_load_acquire(&tenant->lent);

	if (!region || !(area->vm_flags & VM_SHARED))
		return -EINVAL;
	return remap_vmalloc_range(area, region, area->vm_pgoff);
}

static __poll_t control_poll(struct file *file, poll_table *table)
{
	struct gpace_tenant *tenant = file->private_data;

	poll_wait(file, &tenant->hangup, table);
	return gpace_tenant_is_lost(tenant) ? EPOLLHUP : 0;
}

static int control_open(struct inode *inode, struct file *file)
{
	if (!capable(CAP_NET_ADMIN))
		return -EPERM;
	file->private_data = gpace_tenant_new();
	return file->private_data ? nonseekable_open(inode, file) : -ENOMEM;
}

static int control_release(struct inode *inode, struct file *file)
{
	gpace_tenant_free(file->private_data);
	return 0;
}

const struct file_operations gpace_control_fops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.release = control_release,
	.unlocked_ioctl = control_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = control_mmap,
	.poll = control_poll,
};
