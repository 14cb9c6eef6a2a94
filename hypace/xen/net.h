/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * As much Ethernet, IP and UDP as tunnels need: a VLAN tag, and for each of IPv4 and IPv6 one
 * address and one gateway. No options, extension headers or fragments, and no ICMP but neighbour
 * discovery. Freestanding and passive, like the engine.
 */
#ifndef HYPACE_XEN_NET_H
#define HYPACE_XEN_NET_H

#include <pacer/types.h>

#define NET_MAC_BYTES 6
#define NET_MAX_PAYLOAD 1472 /* Over IPv6, 20 less. */
#define NET_FRAME_MAX 1518   /* With a tag, and without the FCS. */
#define NET_QUERY_MAX 90     /* The longest frame of ARP or neighbour discovery. */
#define NET_NEIGHBOURS 256
#define NET_QUERIES 8
#define NET_GROUPS 2

/* An IPv4 address is ::ffff:a.b.c.d, as in struct pacer_address. */
#define NET_IPV4_OFFSET 12
struct net_ip {
	uint8_t bytes[16];
};

enum net_family {
	NET_IPV4,
	NET_IPV6,
	NET_FAMILIES
};

struct net_config {
	struct net_subnet {
		struct net_ip address, gateway; /* Each is zero if there is none. */
		unsigned int prefix;		/* Of 128 bits, for IPv4 too. */
	} subnets[NET_FAMILIES];
	unsigned int vlan; /* 0 for no tag. */
};

struct net_neighbour {
	struct net_ip address;
	uint8_t mac[NET_MAC_BYTES];
	bool known;
	uint64_t ask_at; /* When next to ask for its MAC address, if the entry is in use. */
};

/* A question or an answer of ARP or neighbour discovery, that waits to be sent. */
struct net_query {
	struct net_ip address;
	uint8_t mac[NET_MAC_BYTES];
	bool reply;
};

struct net {
	struct net_config config;
	uint8_t mac[NET_MAC_BYTES];
	struct net_neighbour gateways[NET_FAMILIES];
	/* By the address's last byte, so that no two collide in a /24. */
	struct net_neighbour neighbours[NET_FAMILIES][NET_NEIGHBOURS];
	struct net_query queries[NET_QUERIES];
	unsigned int query_head, query_tail;
	uint64_t now;
};

struct net_datagram {
	struct net_ip peer;
	uint16_t peer_port, local_port;
	uint16_t bytes;
	uint8_t *payload;
};

enum net_verdict {
	NET_IGNORED,
	NET_QUERY,
	NET_DATAGRAM
};

/* Linux's numbers, which tenants read. */
enum net_error {
	NET_EMSGSIZE = 90,
	NET_EAFNOSUPPORT = 97,
	NET_EHOSTUNREACH = 113
};

static inline enum net_family net_family_of(const struct net_ip *ip)
{
	static const uint8_t mapped[12] = { [10] = 0xff, 0xff };

	return __builtin_memcmp(ip->bytes, mapped, sizeof(mapped)) ? NET_IPV6 : NET_IPV4;
}

static inline bool net_same(const struct net_ip *a, const struct net_ip *b)
{
	return !__builtin_memcmp(a, b, sizeof(*a));
}

/* Neither :: nor 0.0.0.0. */
static inline bool net_is_set(const struct net_ip *ip)
{
	static const struct net_ip any6, any4 = { { [10] = 0xff, 0xff } };

	return !net_same(ip, &any6) && !net_same(ip, &any4);
}

/* neighbour.c */

/* Also whenever the link comes up: it forgets every neighbour, as the cable may have moved. */
void net_start(struct net *net, const struct net_config *config, const uint8_t *mac);
bool net_on_link(const struct net_subnet *subnet, const struct net_ip *address);
/* The multicast addresses that the NIC must accept. Returns how many there are. */
unsigned int net_groups(const struct net_config *config, uint8_t groups[][NET_MAC_BYTES]);
/* Once an epoch, with the time in nanoseconds. */
void net_tick(struct net *net, uint64_t now);
/* Writes the next waiting query. Returns the frame's length, or 0. */
size_t net_query_frame(struct net *net, uint8_t *frame);

/* net.c */

/* A datagram's payload is left in the frame. */
enum net_verdict net_receive(struct net *net, uint8_t *frame, size_t bytes,
			     struct net_datagram *datagram);
/* Returns the frame's length, or minus a net_error. */
int net_frame(struct net *net, uint8_t *frame, const struct net_datagram *datagram);

#endif
