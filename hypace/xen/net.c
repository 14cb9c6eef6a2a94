// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Datagrams into frames, and back. */
#include "headers.h"

#define ETHER_TYPE_AT 12
#define VLAN_ID 0x0fff
#define MTU 1500
#define IP_PLAIN_V4 0x45
#define IP_DONT_FRAGMENT 0x4000
#define IP_FRAGMENT 0x3fff
#define IP_HOPS 64

struct ipv4_header {
	uint8_t version, service;
	uint16_t bytes, id, fragment;
	uint8_t ttl, protocol;
	uint16_t checksum;
	struct ipv4_address from, to;
} __attribute__((packed));

struct udp_header {
	uint16_t from, to, bytes, checksum;
} __attribute__((packed));

/* The UDP checksum goes unread, since the cell's tag covers the payload. */
static enum net_verdict receive_udp(struct udp_header *udp, size_t bytes, struct net_ip from,
				    struct net_datagram *datagram)
{
	if (bytes < sizeof(*udp) || be16(udp->bytes) != bytes)
		return NET_IGNORED;
	*datagram = (struct net_datagram){
		.peer = from,
		.peer_port = be16(udp->from),
		.local_port = be16(udp->to),
		.bytes = bytes - sizeof(*udp),
		.payload = (uint8_t *)(udp + 1),
	};
	return NET_DATAGRAM;
}

static enum net_verdict receive_ipv4(const struct net *net, struct ipv4_header *ip, size_t bytes,
				     struct net_datagram *datagram)
{
	struct net_ip to;

	if (bytes < sizeof(*ip) || ip->version != IP_PLAIN_V4 || ip->protocol != IP_UDP ||
	    (ip->fragment & be16(IP_FRAGMENT)) || checksum(ip, sizeof(*ip), 0) ||
	    be16(ip->bytes) < sizeof(*ip) || be16(ip->bytes) > bytes)
		return NET_IGNORED;
	to = from_ipv4(ip->to);
	if (!net_same(&to, &net->config.subnets[NET_IPV4].address))
		return NET_IGNORED;
	return receive_udp((void *)(ip + 1), be16(ip->bytes) - sizeof(*ip), from_ipv4(ip->from),
			   datagram);
}

static enum net_verdict receive_ipv6(struct net *net, struct ipv6_header *ip, size_t bytes,
				     const uint8_t *mac, struct net_datagram *datagram)
{
	const struct net_ip *ours = &net->config.subnets[NET_IPV6].address;

	if (!net_is_set(ours) || bytes < sizeof(*ip) || ip->version >> 4 != 6 ||
	    sizeof(*ip) + be16(ip->bytes) > bytes || ip->from.bytes[0] == 0xff ||
	    net_family_of(&ip->from) != NET_IPV6)
		return NET_IGNORED;
	if (ip->protocol == IP_ICMPV6)
		return net_receive_icmpv6(net, ip, mac);
	if (ip->protocol != IP_UDP || !net_same(&ip->to, ours))
		return NET_IGNORED;
	return receive_udp((void *)(ip + 1), be16(ip->bytes), ip->from, datagram);
}

static unsigned int word_at(const uint8_t *frame, size_t at)
{
	return frame[at] << 8 | frame[at + 1];
}

enum net_verdict net_receive(struct net *net, uint8_t *frame, size_t bytes,
			     struct net_datagram *datagram)
{
	size_t at = ETHER_TYPE_AT;
	unsigned int type, vlan = 0;

	if (bytes < ETHER_TYPE_AT + 6)
		return NET_IGNORED;
	if (word_at(frame, at) == ETHER_VLAN) {
		vlan = word_at(frame, at + 2) & VLAN_ID;
		at += 4;
	}
	type = word_at(frame, at);
	at += 2;
	if (vlan != net->config.vlan)
		return NET_IGNORED;
	if (type == ETHER_IPV4)
		return receive_ipv4(net, (void *)(frame + at), bytes - at, datagram);
	if (type == ETHER_IPV6)
		return receive_ipv6(net, (void *)(frame + at), bytes - at, frame + NET_MAC_BYTES,
				    datagram);
	return type == ETHER_ARP ? net_receive_arp(net, frame + at, bytes - at) : NET_IGNORED;
}

static void put_udp(struct udp_header *udp, const struct net_datagram *datagram)
{
	*udp = (struct udp_header){
		.from = be16(datagram->local_port),
		.to = be16(datagram->peer_port),
		.bytes = be16(sizeof(*udp) + datagram->bytes),
	};
	__builtin_memcpy(udp + 1, datagram->payload, datagram->bytes);
}

/* Both return the packet's end. Over IPv4 there is no UDP checksum, as RFC 3948 advises. */
static uint8_t *put_ipv4(struct ipv4_header *ip, const struct net_ip *from,
			 const struct net_datagram *datagram)
{
	*ip = (struct ipv4_header){
		.version = IP_PLAIN_V4,
		.bytes = be16(sizeof(*ip) + sizeof(struct udp_header) + datagram->bytes),
		.fragment = be16(IP_DONT_FRAGMENT),
		.ttl = IP_HOPS,
		.protocol = IP_UDP,
		.from = to_ipv4(from),
		.to = to_ipv4(&datagram->peer),
	};
	ip->checksum = checksum(ip, sizeof(*ip), 0);
	put_udp((void *)(ip + 1), datagram);
	return (uint8_t *)ip + be16(ip->bytes);
}

static uint8_t *put_ipv6(struct ipv6_header *ip, const struct net_ip *from,
			 const struct net_datagram *datagram)
{
	struct udp_header *udp = (void *)(ip + 1);

	*ip = (struct ipv6_header){
		.version = 6 << 4,
		.bytes = be16(sizeof(*udp) + datagram->bytes),
		.protocol = IP_UDP,
		.hops = IP_HOPS,
		.from = *from,
		.to = datagram->peer,
	};
	put_udp(udp, datagram);
	udp->checksum = ipv6_checksum(ip) ?: 0xffff;
	return (uint8_t *)udp + be16(ip->bytes);
}

int net_frame(struct net *net, uint8_t *frame, const struct net_datagram *datagram)
{
	bool ipv4 = net_family_of(&datagram->peer) == NET_IPV4;
	const struct net_ip *from = &net->config.subnets[ipv4 ? NET_IPV4 : NET_IPV6].address;
	size_t header = ipv4 ? sizeof(struct ipv4_header) : sizeof(struct ipv6_header);
	const uint8_t *hop;
	void *packet;

	if (!net_is_set(from))
		return -NET_EAFNOSUPPORT;
	if (header + sizeof(struct udp_header) + datagram->bytes > MTU)
		return -NET_EMSGSIZE;
	hop = net_next_hop(net, &datagram->peer);
	if (!hop)
		return -NET_EHOSTUNREACH;
	packet = put_ether(net, frame, hop, ipv4 ? ETHER_IPV4 : ETHER_IPV6);
	return (ipv4 ? put_ipv4(packet, from, datagram) : put_ipv6(packet, from, datagram)) - frame;
}
