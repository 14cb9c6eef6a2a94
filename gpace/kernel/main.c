// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The module, and the node that takes indicators. See pacer/ioctl.h. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include <pacer/ioctl.h>
#include <pacer/link.h>

#include "host.h"

static long indicator_ioctl(struct file *file, unsigned int request, unsigned long argument)
{
	struct gpace_indicator indicator;
	struct socket *application;
	int result;

	if (request != GPACE_IOC_INDICATE)
		return -ENOTTY;
	if (copy_from_user(&indicator, (void __user *)argument, sizeof(indicator)))
		return -EFAULT;
	if (indicator.version != GPACE_INDICATOR_VERSION)
		return -EPROTONOSUPPORT;
	if (indicator.reserved)
		return -EINVAL;
	application = sockfd_lookup(indicator.fd, &result);
	if (!application)
		return result;
	result = gpace_tenants_indicate(application, indicator.class_id);
	sockfd_put(application);
	return result;
}

static const struct file_operations indicator_fops = {
	.owner = THIS_MODULE,
	.open = nonseekable_open,
	.unlocked_ioctl = indicator_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice indicator_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "gpace",
	.fops = &indicator_fops,
	.mode = 0666,
};

static struct miscdevice control_node = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = PACER_LINK_DEVICE,
	.fops = &gpace_control_fops,
	.mode = 0600,
};

static int __init gpace_init(void)
{
	int error = gpace_tenants_init();

	if (error)
		return error;
	error = misc_register(&indicator_node);
	if (error)
		goto no_indicator;
	error = misc_register(&control_node);
	if (error)
		goto no_control;
	return 0;

no_control:
	misc_deregister(&indicator_node);
no_indicator:
	gpace_tenants_exit();
	return error;
}

/* Every tenant is an open file, which holds the module, so none is left. */
static void __exit gpace_exit(void)
{
	misc_deregister(&control_node);
	misc_deregister(&indicator_node);
	gpace_tenants_exit();
}

module_init(gpace_init);
module_exit(gpace_exit);
MODULE_DESCRIPTION("GPace: moves bytes between TCP sockets and Pacer's rings");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(GPACE_VERSION);
