// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "udp.h"

#include <errno.h>
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

/* Rides out a stall of 20 ms at 3 Gbit/s. Only what is queued costs memory. */
#define BUFFER_BYTES (8 << 20)

static const uint8_t any_ip[16];
static const uint8_t mapped_prefix[12] = { [10] = 0xff, [11] = 0xff };

static bool is_ipv4(const uint8_t *ip)
{
	return !memcmp(ip, mapped_prefix, sizeof(mapped_prefix));
}

static void map_ipv4(uint8_t *ip, const struct in_addr *v4)
{
	memcpy(ip, mapped_prefix, sizeof(mapped_prefix));
	memcpy(ip + sizeof(mapped_prefix), v4, sizeof(*v4));
}

/* An IPv6 address for an IPv4 socket keeps its family, so the kernel refuses it. */
static socklen_t to_sockaddr(union hd_sockaddr *name, int family,
			     const struct pacer_address *address)
{
	if (family == AF_INET && is_ipv4(address->ip)) {
		name->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
						 .sin_port = htons(address->port) };
		memcpy(&name->v4.sin_addr, address->ip + sizeof(mapped_prefix), 4);
		return sizeof(name->v4);
	}
	name->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					  .sin6_port = htons(address->port),
					  .sin6_scope_id = address->scope };
	memcpy(&name->v6.sin6_addr, address->ip, sizeof(address->ip));
	return sizeof(name->v6);
}

static struct pacer_address from_sockaddr(const union hd_sockaddr *name)
{
	struct pacer_address address = { 0 };

	if (name->any.sa_family == AF_INET) {
		map_ipv4(address.ip, &name->v4.sin_addr);
		address.port = ntohs(name->v4.sin_port);
	} else {
		memcpy(address.ip, &name->v6.sin6_addr, sizeof(address.ip));
		address.port = ntohs(name->v6.sin6_port);
		address.scope = name->v6.sin6_scope_id;
	}
	return address;
}

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

static bool configure(struct hd_socket *sock)
{
	int fd = sock->fd;

	if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES))
		set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, BUFFER_BYTES))
		set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	sock->gso = set_option(fd, SOL_UDP, UDP_SEGMENT, 0);
	sock->gro = set_option(fd, SOL_UDP, UDP_GRO, 1);

	/* PROBE never fragments, and ignores the path MTU, which a forged ICMP message can lower.
	 */
	if (!set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
	    !set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE))
		return false;
	if (sock->family == AF_INET)
		return set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
	return set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) &&
	       set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) &&
	       set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE) &&
	       set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
}

int hd_socket_open(struct hd_socket *sock, const struct pacer_address *address)
{
	const int type = SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
	struct pacer_address wanted = *address;
	union hd_sockaddr name;
	socklen_t length;
	int error;

	sock->family = is_ipv4(wanted.ip) ? AF_INET : AF_INET6;
	sock->fd = socket(sock->family, type, 0);
	if (sock->fd < 0 && errno == EAFNOSUPPORT && !memcmp(wanted.ip, any_ip, sizeof(any_ip))) {
		map_ipv4(wanted.ip, &(struct in_addr){ INADDR_ANY });
		sock->family = AF_INET;
		sock->fd = socket(AF_INET, type, 0);
	}
	if (sock->fd < 0)
		return errno;

	length = to_sockaddr(&name, sock->family, &wanted);
	if (configure(sock) && !bind(sock->fd, &name.any, length) &&
	    !getsockname(sock->fd, &name.any, &length)) {
		sock->address = *address;
		sock->address.port = from_sockaddr(&name).port;
		return 0;
	}
	error = errno;
	close(sock->fd);
	return error;
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
	struct cmsghdr *header =
		(struct cmsghdr *)((uint8_t *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(size));
	header->cmsg_len = CMSG_LEN(size);
	header->cmsg_level = level;
	header->cmsg_type = type;
	memcpy(CMSG_DATA(header), data, size);
	message->msg_controllen += CMSG_SPACE(size);
}

void hd_address_message(const struct hd_socket *sock, struct msghdr *message,
			const struct hp_path *path, uint16_t segment)
{
	message->msg_namelen = to_sockaddr(message->msg_name, sock->family, &path->remote);
	message->msg_controllen = 0;
	if (segment)
		add_control(message, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment));
	if (!memcmp(path->local, any_ip, sizeof(any_ip)))
		return;
	if (sock->family == AF_INET) {
		struct in_pktinfo info = { 0 };

		memcpy(&info.ipi_spec_dst, path->local + sizeof(mapped_prefix), 4);
		add_control(message, IPPROTO_IP, IP_PKTINFO, &info, sizeof(info));
	} else {
		struct in6_pktinfo info = { .ipi6_ifindex = path->remote.scope };

		memcpy(&info.ipi6_addr, path->local, sizeof(path->local));
		add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof(info));
	}
}

void hd_parse_message(struct msghdr *message, struct hd_arrival *arrival)
{
	*arrival = (struct hd_arrival){ .path.remote = from_sockaddr(message->msg_name) };
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		const void *data = CMSG_DATA(header);
		int level = header->cmsg_level, type = header->cmsg_type;

		if (level == SOL_SOCKET && type == SCM_TIMESTAMPNS)
			arrival->time_ns = hd_ns(*(const struct timespec *)data);
		else if (level == SOL_UDP && type == UDP_GRO)
			arrival->segment = *(const int *)data;
		else if (level == IPPROTO_IP && type == IP_PKTINFO)
			map_ipv4(arrival->path.local, &((const struct in_pktinfo *)data)->ipi_addr);
		else if (level == IPPROTO_IPV6 && type == IPV6_PKTINFO)
			memcpy(arrival->path.local, data, sizeof(arrival->path.local));
	}
}
