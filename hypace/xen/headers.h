/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The headers that net.c and neighbour.c both read and write, and the calls between the two. */
#ifndef HYPACE_XEN_HEADERS_H
#define HYPACE_XEN_HEADERS_H

#include "net.h"

#define ETHER_IPV4 0x0800
#define ETHER_ARP 0x0806
#define ETHER_VLAN 0x8100
#define ETHER_IPV6 0x86dd
#define IP_UDP 17
#define IP_ICMPV6 58

#define be16(value) __builtin_bswap16(value)
#define copy_mac(to, from) __builtin_memcpy(to, from, NET_MAC_BYTES)

struct ipv4_address {
	uint8_t bytes[4];
};

struct ipv6_header {
	uint8_t version, flow[3];
	uint16_t bytes;
	uint8_t protocol, hops;
	struct net_ip from, to;
} __attribute__((packed));

static inline struct net_ip from_ipv4(struct ipv4_address address)
{
	struct net_ip ip = { { [10] = 0xff, 0xff } };

	__builtin_memcpy(ip.bytes + NET_IPV4_OFFSET, &address, sizeof(address));
	return ip;
}

static inline struct ipv4_address to_ipv4(const struct net_ip *ip)
{
	struct ipv4_address address;

	__builtin_memcpy(&address, ip->bytes + NET_IPV4_OFFSET, sizeof(address));
	return address;
}

/* Writes Ethernet's header, with the tag. Returns where the packet goes. */
static inline void *put_ether(const struct net *net, uint8_t *frame, const uint8_t *to,
			      uint16_t type)
{
	uint16_t words[] = { be16(ETHER_VLAN), be16(net->config.vlan), be16(type) };
	size_t skipped = net->config.vlan ? 0 : 2, bytes = sizeof(words) - 2 * skipped;

	copy_mac(frame, to);
	copy_mac(frame + NET_MAC_BYTES, net->mac);
	frame += NET_MAC_BYTES + NET_MAC_BYTES;
	__builtin_memcpy(frame, words + skipped, bytes);
	return frame + bytes;
}

/* The Internet checksum, in the network's order. Its time depends only on the length. */
static inline uint16_t checksum(const void *data, size_t bytes, uint32_t sum)
{
	const uint8_t *byte = data;

	for (; bytes >= 2; bytes -= 2, byte += 2)
		sum += byte[0] | byte[1] << 8;
	if (bytes)
		sum += *byte;
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* Of what follows the header. The addresses come just before that, so one pass covers both. */
static inline uint16_t ipv6_checksum(const struct ipv6_header *ip)
{
	size_t from = __builtin_offsetof(struct ipv6_header, from);

	return checksum((const uint8_t *)ip + from, sizeof(*ip) - from + be16(ip->bytes),
			ip->bytes + be16(ip->protocol));
}

/* neighbour.c. `mac` is the frame's source. */
enum net_verdict net_receive_arp(struct net *net, const void *packet, size_t bytes);
enum net_verdict net_receive_icmpv6(struct net *net, const struct ipv6_header *ip,
				    const uint8_t *mac);
/* Returns the MAC address to send to, or NULL while that is unknown. */
const uint8_t *net_next_hop(struct net *net, const struct net_ip *address);

#endif
