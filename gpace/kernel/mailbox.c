// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Lends the region to the controller that serves the mailbox, and wakes it. See pacer/guest.h. */
#include <linux/file.h>
#include <linux/socket.h>

#include "host.h"

int gpace_mailbox_open(struct gpace_tenant *tenant, int fd)
{
	int error;
	struct socket *bell = sockfd_lookup(fd, &error);

	if (!bell)
		return error;
	/* A socket that we hold could hold our own file in its queue, and neither would be freed.
	 */
	error = bell->ops->family == AF_UNIX && bell->type == SOCK_STREAM
			? kernel_sock_shutdown(bell, SHUT_RD)
			: -EPROTOTYPE;
	if (error) {
		sockfd_put(bell);
		return error;
	}
	gpace_mailbox_close(tenant);
	tenant->bell = bell;
	/* Pairs with the load in control_mmap(). */
	smp_store_release(&tenant->lent, tenant->link.region);
	return 0;
}

void gpace_mailbox_close(struct gpace_tenant *tenant)
{
	if (tenant->bell)
		sockfd_put(tenant->bell);
	tenant->bell = NULL;
}

/* A full bell is already ringing. */
void gpace_mailbox_check(struct gpace_tenant *tenant)
{
	struct msghdr message = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	char ring = 0;

	if (tenant->bell && gp_tenant_has_mail(tenant->state))
		kernel_sendmsg(tenant->bell, &message, &(struct kvec){ &ring, 1 }, 1, 1);
}
