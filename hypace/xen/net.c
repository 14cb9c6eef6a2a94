// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "net.h"

#define ETHER_IPV4 0x0800
#define ETHER_ARP 0x0806
#define IP_PLAIN_V4 0x45
#define IP_DONT_FRAGMENT 0x4000
#define IP_FRAGMENT 0x3fff
#define IP_UDP 17
#define IP_TTL 64
#define ARP_ETHERNET 1
#define ARP_REQUEST 1
#define ARP_REPLY 2
#define ARP_RETRY_NS 500000000ull
#define ARP_REFRESH_NS 30000000000ull

#define be16(value) __builtin_bswap16(value)
#define be32(value) __builtin_bswap32(value)
#define copy_mac(to, from) __builtin_memcpy(to, from, NET_MAC_BYTES)

struct ether_header {
	uint8_t to[NET_MAC_BYTES], from[NET_MAC_BYTES];
	uint16_t type;
} __attribute__((packed));

struct ip_header {
	uint8_t version, service;
	uint16_t bytes, id, fragment;
	uint8_t ttl, protocol;
	uint16_t checksum;
	uint32_t from, to;
} __attribute__((packed));

struct udp_header {
	uint16_t from, to, bytes, checksum;
} __attribute__((packed));

struct udp_frame {
	struct ether_header ether;
	struct ip_header ip;
	struct udp_header udp;
} __attribute__((packed));

struct arp_frame {
	struct ether_header ether;
	uint16_t hardware, protocol;
	uint8_t mac_bytes, address_bytes;
	uint16_t operation;
	uint8_t sender_mac[NET_MAC_BYTES];
	uint32_t sender;
	uint8_t target_mac[NET_MAC_BYTES];
	uint32_t target;
} __attribute__((packed));

_Static_assert(sizeof(struct udp_frame) == NET_HEADER_BYTES, "UDP headers");
_Static_assert(sizeof(struct arp_frame) == NET_HEADER_BYTES, "one length check serves both");

static uint16_t checksum(const struct ip_header *ip)
{
	const uint8_t *byte = (const uint8_t *)ip;
	uint32_t sum = 0;

	for (size_t i = 0; i < sizeof(*ip); i += 2)
		sum += byte[i] << 8 | byte[i + 1];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static bool on_link(const struct net *net, uint32_t address)
{
	return !((address ^ net->address) & net->netmask);
}

static struct net_neighbour *entry_for(struct net *net, uint32_t address)
{
	if (address == net->gateway.address || !on_link(net, address))
		return &net->gateway;
	return &net->neighbours[address % NET_NEIGHBOURS];
}

/* A reply to @mac, or a request if that is NULL. Both sides retry, so a full queue drops. */
static void queue_arp(struct net *net, uint32_t address, const uint8_t *mac)
{
	struct net_arp *arp = &net->arp[net->arp_tail % NET_ARP_QUEUE];

	if (net->arp_tail - net->arp_head == NET_ARP_QUEUE)
		return;
	net->arp_tail++;
	*arp = (struct net_arp){ .address = address, .reply = mac };
	if (mac)
		copy_mac(arp->mac, mac);
}

static void refresh(struct net *net, struct net_neighbour *neighbour)
{
	if (!neighbour->address || net->now < neighbour->ask_at)
		return;
	neighbour->ask_at = net->now + ARP_RETRY_NS;
	queue_arp(net, neighbour->address, NULL);
}

void net_tick(struct net *net, uint64_t now)
{
	net->now = now;
	refresh(net, &net->gateway);
}

static enum net_verdict receive_arp(struct net *net, const struct arp_frame *arp)
{
	uint32_t sender = be32(arp->sender);
	struct net_neighbour *neighbour = entry_for(net, sender);
	bool multicast = arp->sender_mac[0] & 1;
	bool for_us = arp->target == be32(net->address);

	if (arp->hardware != be16(ARP_ETHERNET) || arp->protocol != be16(ETHER_IPV4) ||
	    arp->mac_bytes != NET_MAC_BYTES || arp->address_bytes != sizeof(sender) || multicast)
		return NET_IGNORED;

	/* A stranger may take a free entry, which saves its first cell, but evicts nobody. */
	if (for_us && !neighbour->address && neighbour != &net->gateway)
		neighbour->address = sender;
	if (sender && neighbour->address == sender) {
		copy_mac(neighbour->mac, arp->sender_mac);
		neighbour->known = true;
		neighbour->ask_at = net->now + ARP_REFRESH_NS;
	}
	if (for_us && arp->operation == be16(ARP_REQUEST))
		queue_arp(net, sender, arp->sender_mac);
	return NET_ARP;
}

/* The UDP checksum goes unread, since the cell's tag covers the payload. */
static enum net_verdict receive_udp(const struct net *net, const struct udp_frame *frame,
				    size_t bytes, struct net_datagram *datagram)
{
	size_t ip_bytes = be16(frame->ip.bytes), udp_bytes = be16(frame->udp.bytes);

	if (frame->ip.version != IP_PLAIN_V4 || frame->ip.protocol != IP_UDP ||
	    frame->ip.to != be32(net->address) || (frame->ip.fragment & be16(IP_FRAGMENT)) ||
	    checksum(&frame->ip))
		return NET_IGNORED;
	if (sizeof(frame->ether) + ip_bytes > bytes || udp_bytes < sizeof(frame->udp) ||
	    sizeof(frame->ip) + udp_bytes != ip_bytes)
		return NET_IGNORED;

	*datagram = (struct net_datagram){
		.peer_address = be32(frame->ip.from),
		.peer_port = be16(frame->udp.from),
		.local_port = be16(frame->udp.to),
		.bytes = udp_bytes - sizeof(frame->udp),
	};
	return NET_DATAGRAM;
}

enum net_verdict net_receive(struct net *net, const uint8_t *frame, size_t bytes,
			     struct net_datagram *datagram)
{
	const struct ether_header *ether = (const void *)frame;

	if (bytes < NET_HEADER_BYTES)
		return NET_IGNORED;
	if (ether->type == be16(ETHER_IPV4))
		return receive_udp(net, (const void *)frame, bytes, datagram);
	if (ether->type == be16(ETHER_ARP))
		return receive_arp(net, (const void *)frame);
	return NET_IGNORED;
}

static const struct net_neighbour *next_hop(struct net *net, uint32_t address)
{
	struct net_neighbour *neighbour = entry_for(net, address);

	if (neighbour == &net->gateway)
		return neighbour;
	if (neighbour->address != address)
		*neighbour = (struct net_neighbour){ .address = address };
	refresh(net, neighbour);
	/* A router forwards within the subnet too, which bridges the wait for ARP. */
	return neighbour->known ? neighbour : &net->gateway;
}

size_t net_frame(struct net *net, uint8_t *frame, const struct net_datagram *datagram)
{
	const struct net_neighbour *hop = next_hop(net, datagram->peer_address);
	struct udp_frame *out = (void *)frame;

	if (!hop->known)
		return 0;

	copy_mac(out->ether.to, hop->mac);
	copy_mac(out->ether.from, net->mac);
	out->ether.type = be16(ETHER_IPV4);
	out->ip = (struct ip_header){
		.version = IP_PLAIN_V4,
		.bytes = be16(sizeof(out->ip) + sizeof(out->udp) + datagram->bytes),
		.fragment = be16(IP_DONT_FRAGMENT),
		.ttl = IP_TTL,
		.protocol = IP_UDP,
		.from = be32(net->address),
		.to = be32(datagram->peer_address),
	};
	out->ip.checksum = be16(checksum(&out->ip));
	/* No checksum, as RFC 3948 advises. */
	out->udp = (struct udp_header){
		.from = be16(datagram->local_port),
		.to = be16(datagram->peer_port),
		.bytes = be16(sizeof(out->udp) + datagram->bytes),
	};
	return sizeof(*out) + datagram->bytes;
}

size_t net_arp_frame(struct net *net, uint8_t *frame)
{
	const struct net_arp *arp = &net->arp[net->arp_head % NET_ARP_QUEUE];
	struct arp_frame *out = (void *)frame;

	if (net->arp_head == net->arp_tail)
		return 0;
	net->arp_head++;

	*out = (struct arp_frame){
		.ether = { .to = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff }, .type = be16(ETHER_ARP) },
		.hardware = be16(ARP_ETHERNET),
		.protocol = be16(ETHER_IPV4),
		.mac_bytes = NET_MAC_BYTES,
		.address_bytes = sizeof(out->sender),
		.operation = be16(arp->reply ? ARP_REPLY : ARP_REQUEST),
		.sender = be32(net->address),
		.target = be32(arp->address),
	};
	copy_mac(out->ether.from, net->mac);
	copy_mac(out->sender_mac, net->mac);
	if (arp->reply) {
		copy_mac(out->ether.to, arp->mac);
		copy_mac(out->target_mac, arp->mac);
	}
	return sizeof(*out);
}
