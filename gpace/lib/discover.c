/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds gpaced from a socket alone, by asking the kernel who owns what. See pacer/indicator.h. */
#include "discover.h"
#include "message.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <pacer/indicator.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* What the kernel calls every user that the caller's namespace has no name for. */
#define OVERFLOW_UID 65534

union reply {
	struct nlmsghdr header;
	char room[8192];
};

static int ask(int netlink, const void *request, size_t length, uint16_t flags)
{
	struct nlmsghdr header = {
		.nlmsg_len = NLMSG_LENGTH(length),
		.nlmsg_type = SOCK_DIAG_BY_FAMILY,
		.nlmsg_flags = NLM_F_REQUEST | flags,
	};
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)request, length } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	return sendmsg(netlink, &message, 0) < 0 ? -errno : 0;
}

/* The kernel answers within our own calls, so this need never wait. Only root can forge one. */
static ssize_t hear(int netlink, union reply *reply)
{
	ssize_t length = recv(netlink, reply, sizeof(*reply), MSG_DONTWAIT);

	if (length < 0)
		return -errno;
	if (!NLMSG_OK(&reply->header, length))
		return -EPROTO;
	if (reply->header.nlmsg_type == NLMSG_ERROR)
		return ((const struct nlmsgerr *)NLMSG_DATA(&reply->header))->error;
	return length;
}

static bool sees_all_users(void)
{
	int fd = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
	char map[64] = "";
	bool all;

	if (fd < 0)
		return false;
	all = read(fd, map, sizeof(map) - 1) > 0 && strstr(map, " 4294967295\n");
	close(fd);
	return all;
}

static int find_owner(int netlink, const struct pacer_address *local,
		      const struct pacer_address *remote, uid_t *owner)
{
	size_t skipped = gp_is_ipv4(local) ? 12 : 0;
	struct inet_diag_req_v2 request = {
		.sdiag_family = skipped ? AF_INET : AF_INET6,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_states = ~0u,
		.id.idiag_sport = htons(remote->port),
		.id.idiag_dport = htons(local->port),
		.id.idiag_if = remote->scope,
		.id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE },
	};
	union reply reply = { .room = { 0 } };
	const struct inet_diag_msg *found = NLMSG_DATA(&reply.header);
	ssize_t result;

	memcpy(request.id.idiag_src, remote->ip + skipped, 16 - skipped);
	memcpy(request.id.idiag_dst, local->ip + skipped, 16 - skipped);
	result = ask(netlink, &request, sizeof(request), 0);
	if (!result)
		result = hear(netlink, &reply);
	if (result < 0)
		return result == -ENOENT ? -ENOTCONN : result;
	/* The lookup falls back to listeners, and a socket that has been closed has no owner. */
	if (result < (ssize_t)NLMSG_LENGTH(sizeof(*found)) || found->idiag_state == TCP_LISTEN ||
	    !found->idiag_inode)
		return -ENOTCONN;
	*owner = found->idiag_uid;
	return *owner != OVERFLOW_UID || sees_all_users() ? 0 : -EPERM;
}

static void consider(const struct nlmsghdr *header, const char *prefix,
		     struct pacer_daemons *daemons)
{
	const struct rtattr *field = (void *)((struct unix_diag_msg *)NLMSG_DATA(header) + 1);
	int left = header->nlmsg_len - NLMSG_LENGTH(sizeof(struct unix_diag_msg));
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	size_t length = 0;
	bool owned = false;

	for (; RTA_OK(field, left); field = RTA_NEXT(field, left)) {
		if (field->rta_type == UNIX_DIAG_NAME &&
		    RTA_PAYLOAD(field) < sizeof(name.sun_path)) {
			length = RTA_PAYLOAD(field);
			memcpy(name.sun_path, RTA_DATA(field), length);
		} else if (field->rta_type == UNIX_DIAG_UID) {
			owned = *(const uint32_t *)RTA_DATA(field) == daemons->owner;
		}
	}
	if (!owned || name.sun_path[0] || strncmp(name.sun_path + 1, prefix, strlen(prefix)) != 0 ||
	    daemons->count == PACER_DAEMONS_MAX)
		return;
	daemons->listeners[daemons->count].name = name;
	daemons->listeners[daemons->count++].length = sizeof(name.sun_family) + length;
}

static int find_listeners(int netlink, uint16_t port, struct pacer_daemons *daemons)
{
	struct unix_diag_req request = {
		.sdiag_family = AF_UNIX,
		.udiag_states = 1 << TCP_LISTEN,
		.udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_UID,
	};
	ssize_t left = ask(netlink, &request, sizeof(request), NLM_F_DUMP);
	union reply reply;
	char prefix[32];

	snprintf(prefix, sizeof(prefix), PACER_INDICATOR_PREFIX, port);
	while (left >= 0 && (left = hear(netlink, &reply)) > 0) {
		struct nlmsghdr *header = &reply.header;

		for (; NLMSG_OK(header, left); header = NLMSG_NEXT(header, left)) {
			if (header->nlmsg_type == NLMSG_DONE)
				return 0;
			consider(header, prefix, daemons);
		}
	}
	/* The kernel can't list AF_UNIX sockets. ENOENT would read as an unknown class. */
	return left == -ENOENT ? -EOPNOTSUPP : left;
}

static int open_netlink(void)
{
	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	return fd < 0 ? -errno : fd;
}

int pacer_discover(int tcp, struct pacer_daemons *daemons)
{
	struct pacer_address local, remote;
	int netlink, result = gp_tcp_addresses(tcp, &local, &remote);

	daemons->count = 0;
	if (result)
		return result;
	netlink = open_netlink();
	if (netlink < 0)
		return netlink;
	result = find_owner(netlink, &local, &remote, &daemons->owner);
	if (!result)
		result = find_listeners(netlink, local.port, daemons);
	close(netlink);
	return result;
}

int pacer_prepare_discovery(void)
{
	struct pacer_address nowhere = { .ip = { [10] = 0xff, [11] = 0xff } };
	struct pacer_daemons daemons = { 0 };
	int netlink = open_netlink(), result;

	if (netlink < 0)
		return netlink;
	result = find_owner(netlink, &nowhere, &nowhere, &daemons.owner);
	if (!result || result == -ENOTCONN)
		result = find_listeners(netlink, 0, &daemons);
	close(netlink);
	return result;
}
