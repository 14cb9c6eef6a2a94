/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Lends the region to the controller that serves the mailbox, and wakes it. See pacer/guest.h. */
#include "gpaced.h"
#include "message.h"

#include <fcntl.h>
#include <unistd.h>

int mailbox_region = -1;
static int bell = -1;

int mailbox_open(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	int error = copy < 0 ? -errno : gp_send_with_fd(copy, "", 1, mailbox_region);

	if (error) {
		if (copy >= 0)
			close(copy);
		return error;
	}
	if (bell >= 0)
		close(bell);
	bell = copy;
	return 0;
}

/* A full bell is already ringing. */
void mailbox_check(void)
{
	if (bell >= 0 && gp_tenant_has_mail(tenant))
		send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
