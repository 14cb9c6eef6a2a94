/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * As much Ethernet, ARP, IPv4 and UDP as tunnels need: one address, one gateway, no options,
 * fragments or ICMP. Freestanding and passive, like the engine. Addresses are in host order.
 */
#ifndef HYPACE_XEN_NET_H
#define HYPACE_XEN_NET_H

#include <pacer/types.h>

#define NET_MAC_BYTES 6
#define NET_HEADER_BYTES 42 /* Ethernet, IPv4 and UDP. */
#define NET_MAX_PAYLOAD 1472
#define NET_NEIGHBOURS 256
#define NET_ARP_QUEUE 8

struct net_neighbour {
	uint32_t address;
	uint8_t mac[NET_MAC_BYTES];
	bool known;
	uint64_t ask_at; /* When next to send an ARP request, if the entry is in use. */
};

struct net_arp {
	uint32_t address;
	uint8_t mac[NET_MAC_BYTES];
	bool reply;
};

struct net {
	/* Set by the caller, with all else zero. The gateway's address is zero if there is none. */
	uint8_t mac[NET_MAC_BYTES];
	uint32_t address, netmask;
	struct net_neighbour gateway;

	/* By the address's last byte, so that no two collide in a /24. */
	struct net_neighbour neighbours[NET_NEIGHBOURS];
	struct net_arp arp[NET_ARP_QUEUE];
	unsigned int arp_head, arp_tail;
	uint64_t now;
};

struct net_datagram {
	uint32_t peer_address;
	uint16_t peer_port, local_port;
	uint16_t bytes;
};

enum net_verdict {
	NET_IGNORED,
	NET_ARP,
	NET_DATAGRAM
};

/* Once an epoch, with the time in nanoseconds. */
void net_tick(struct net *net, uint64_t now);
/* A datagram's payload is at @frame + NET_HEADER_BYTES, in both directions. */
enum net_verdict net_receive(struct net *net, const uint8_t *frame, size_t bytes,
			     struct net_datagram *datagram);
/* Writes the headers. Returns the frame's length, or 0 while the next hop is unknown. */
size_t net_frame(struct net *net, uint8_t *frame, const struct net_datagram *datagram);
/* Writes the next waiting ARP frame. Returns its length, or 0. */
size_t net_arp_frame(struct net *net, uint8_t *frame);

#endif
