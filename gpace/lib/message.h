/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What libpacer and gpaced both do with sockets. */
#ifndef GPACE_MESSAGE_H
#define GPACE_MESSAGE_H

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "../core/address.h"

/* Sends one message, with a descriptor. Returns 0 or minus errno. */
static inline int gp_send_with_fd(int socket, const void *message, size_t length, int fd)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} control = { .room = { 0 } };
	struct iovec data = { (void *)message, length };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	control.header.cmsg_len = CMSG_LEN(sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

/* Both addresses of a TCP connection. Returns 0, -EBADF, -ENOTSOCK, or else -ENOTCONN. */
static inline int gp_tcp_addresses(int fd, struct pacer_address *local,
				   struct pacer_address *remote)
{
	union gp_sockaddr near = { 0 }, far = { 0 };
	socklen_t size = sizeof(int), near_size = sizeof(near), far_size = sizeof(far);
	int protocol, type;

	if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size))
		return errno == ENOTSOCK ? -ENOTSOCK : -EBADF;
	/* A raw socket can have TCP's protocol and any addresses. */
	if (protocol != IPPROTO_TCP || getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) ||
	    type != SOCK_STREAM || getsockname(fd, &near.any, &near_size) ||
	    getpeername(fd, &far.any, &far_size))
		return -ENOTCONN;
	return gp_from_sockaddr(&near, local) && gp_from_sockaddr(&far, remote) ? 0 : -ENOTCONN;
}

#endif
