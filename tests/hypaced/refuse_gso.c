// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Preloaded: answers trains as a kernel does when the device has no checksum offload. */
#include <errno.h>
#include <netinet/udp.h>
#include <sys/socket.h>

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	struct msghdr *message = &messages->msg_hdr;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_SEGMENT) {
			errno = EIO;
			return -1;
		}
	}
	return sendmsg(fd, message, flags) < 0 ? -1 : 1;
}
