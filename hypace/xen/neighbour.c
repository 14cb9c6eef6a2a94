// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Who has which MAC address: one table, fed by ARP (RFC 826) and neighbour discovery (RFC 4861). */
#include "headers.h"

#define RETRY_NS 500000000ull
#define REFRESH_NS 30000000000ull

#define ARP_ETHERNET 1
#define ARP_REQUEST 1
#define ARP_REPLY 2

#define ND_HOPS 255 /* Proof that no router forwarded it. */
#define ND_SOLICITATION 135
#define ND_ADVERTISEMENT 136
#define ND_SOLICITED 0x40
#define ND_OVERRIDE 0x20
#define ND_SOURCE_MAC 1
#define ND_TARGET_MAC 2

struct arp {
	uint16_t hardware, protocol;
	uint8_t mac_bytes, address_bytes;
	uint16_t operation;
	uint8_t sender_mac[NET_MAC_BYTES];
	struct ipv4_address sender;
	uint8_t target_mac[NET_MAC_BYTES];
	struct ipv4_address target;
} __attribute__((packed));

struct nd {
	uint8_t type, code;
	uint16_t checksum;
	uint8_t flags, reserved[3];
	struct net_ip target;
	struct nd_option {
		uint8_t type, units; /* Each unit is as long as this struct. */
		uint8_t mac[NET_MAC_BYTES];
	} options[];
} __attribute__((packed));

static const struct net_ip all_nodes = { { 0xff, 2, [15] = 1 } };

void net_start(struct net *net, const struct net_config *config, const uint8_t *mac)
{
	__builtin_memset(net, 0, sizeof(*net));
	net->config = *config;
	copy_mac(net->mac, mac);
	for (int family = 0; family < NET_FAMILIES; family++)
		net->gateways[family].address = config->subnets[family].gateway;
}

bool net_on_link(const struct net_subnet *subnet, const struct net_ip *address)
{
	unsigned int whole = subnet->prefix / 8, rest = subnet->prefix % 8;

	return !__builtin_memcmp(address, &subnet->address, whole) &&
	       (!rest || !((address->bytes[whole] ^ subnet->address.bytes[whole]) >> (8 - rest)));
}

static struct net_neighbour *entry_for(struct net *net, const struct net_ip *address)
{
	enum net_family family = net_family_of(address);
	const struct net_subnet *subnet = &net->config.subnets[family];

	if (net_same(address, &subnet->gateway) || !net_on_link(subnet, address))
		return &net->gateways[family];
	return &net->neighbours[family][address->bytes[15] % NET_NEIGHBOURS];
}

/* A reply to @mac, or a question if that is NULL. Both sides retry, so a full queue drops. */
static void enqueue(struct net *net, const struct net_ip *address, const uint8_t *mac)
{
	struct net_query *query = &net->queries[net->query_tail % NET_QUERIES];

	if (net->query_tail - net->query_head == NET_QUERIES)
		return;
	net->query_tail++;
	*query = (struct net_query){ .address = *address, .reply = mac };
	if (mac)
		copy_mac(query->mac, mac);
}

static void refresh(struct net *net, struct net_neighbour *neighbour)
{
	if (net->now < neighbour->ask_at || !net_is_set(&neighbour->address))
		return;
	neighbour->ask_at = net->now + RETRY_NS;
	enqueue(net, &neighbour->address, NULL);
}

void net_tick(struct net *net, uint64_t now)
{
	net->now = now;
	for (int family = 0; family < NET_FAMILIES; family++)
		refresh(net, &net->gateways[family]);
}

const uint8_t *net_next_hop(struct net *net, const struct net_ip *address)
{
	struct net_neighbour *gateway = &net->gateways[net_family_of(address)];
	struct net_neighbour *neighbour = entry_for(net, address);

	if (neighbour != gateway) {
		if (!net_same(&neighbour->address, address))
			*neighbour = (struct net_neighbour){ .address = *address };
		refresh(net, neighbour);
	}
	/* A router forwards within the subnet too, which bridges the wait for an answer. */
	return neighbour->known ? neighbour->mac : gateway->known ? gateway->mac : NULL;
}

/* @sender has said that it is at @mac. With @asks, it wants to know where we are. */
static enum net_verdict hear(struct net *net, const struct net_ip *sender, const uint8_t *mac,
			     bool for_us, bool asks)
{
	struct net_neighbour *neighbour = entry_for(net, sender);

	if (mac[0] & 1)
		return NET_IGNORED;
	/* A stranger may take a free entry, which saves its first cell, but evicts nobody. */
	if (for_us && !net_is_set(&neighbour->address) &&
	    neighbour != &net->gateways[net_family_of(sender)])
		neighbour->address = *sender;
	if (net_is_set(sender) && net_same(&neighbour->address, sender)) {
		copy_mac(neighbour->mac, mac);
		neighbour->known = true;
		neighbour->ask_at = net->now + REFRESH_NS;
	}
	if (for_us && asks)
		enqueue(net, sender, mac);
	return NET_QUERY;
}

enum net_verdict net_receive_arp(struct net *net, const void *packet, size_t bytes)
{
	const struct net_ip *ours = &net->config.subnets[NET_IPV4].address;
	const struct arp *arp = packet;
	struct net_ip sender, target;

	if (!net_is_set(ours) || bytes < sizeof(*arp) || arp->hardware != be16(ARP_ETHERNET) ||
	    arp->protocol != be16(ETHER_IPV4) || arp->mac_bytes != NET_MAC_BYTES ||
	    arp->address_bytes != sizeof(arp->sender))
		return NET_IGNORED;
	sender = from_ipv4(arp->sender);
	target = from_ipv4(arp->target);
	return hear(net, &sender, arp->sender_mac, net_same(&target, ours),
		    arp->operation == be16(ARP_REQUEST));
}

enum net_verdict net_receive_icmpv6(struct net *net, const struct ipv6_header *ip,
				    const uint8_t *mac)
{
	const struct net_ip *ours = &net->config.subnets[NET_IPV6].address;
	const struct nd *nd = (const void *)(ip + 1);
	size_t bytes = be16(ip->bytes), units;
	bool asks;

	if (bytes < sizeof(*nd) || (nd->type != ND_SOLICITATION && nd->type != ND_ADVERTISEMENT) ||
	    nd->code || ip->hops != ND_HOPS || net_family_of(&nd->target) != NET_IPV6 ||
	    ipv6_checksum(ip))
		return NET_IGNORED;
	asks = nd->type == ND_SOLICITATION;
	units = (bytes - sizeof(*nd)) / sizeof(*nd->options);
	for (size_t at = 0; at < units; at += nd->options[at].units) {
		if (!nd->options[at].units)
			return NET_IGNORED;
		if (nd->options[at].type == (asks ? ND_SOURCE_MAC : ND_TARGET_MAC))
			mac = nd->options[at].mac;
	}
	if (asks)
		return hear(net, &ip->from, mac, net_same(&nd->target, ours), true);
	return hear(net, &nd->target, mac, false, false);
}

static struct net_ip solicited_node(const struct net_ip *address)
{
	struct net_ip group = { { 0xff, 2, [11] = 1, 0xff } };

	__builtin_memcpy(group.bytes + 13, address->bytes + 13, 3);
	return group;
}

static void mac_of_group(uint8_t *mac, const struct net_ip *group)
{
	mac[0] = mac[1] = 0x33;
	__builtin_memcpy(mac + 2, group->bytes + 12, 4);
}

unsigned int net_groups(const struct net_config *config, uint8_t groups[][NET_MAC_BYTES])
{
	const struct net_ip *ours = &config->subnets[NET_IPV6].address;
	struct net_ip solicited = solicited_node(ours);

	mac_of_group(groups[0], &all_nodes);
	mac_of_group(groups[1], &solicited);
	return net_is_set(ours) ? NET_GROUPS : 0;
}

/* Both return the frame's end. */
static uint8_t *put_arp(const struct net *net, uint8_t *frame, const struct net_query *query)
{
	static const uint8_t broadcast[] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	struct arp *arp = put_ether(net, frame, query->reply ? query->mac : broadcast, ETHER_ARP);

	*arp = (struct arp){
		.hardware = be16(ARP_ETHERNET),
		.protocol = be16(ETHER_IPV4),
		.mac_bytes = NET_MAC_BYTES,
		.address_bytes = sizeof(arp->sender),
		.operation = be16(query->reply ? ARP_REPLY : ARP_REQUEST),
		.sender = to_ipv4(&net->config.subnets[NET_IPV4].address),
		.target = to_ipv4(&query->address),
	};
	copy_mac(arp->sender_mac, net->mac);
	copy_mac(arp->target_mac, query->mac);
	return (uint8_t *)(arp + 1);
}

/* A question from :: comes from one who would take our address. Everyone hears the answer. */
static uint8_t *put_nd(const struct net *net, uint8_t *frame, const struct net_query *query)
{
	const struct net_ip *ours = &net->config.subnets[NET_IPV6].address;
	bool to_asker = query->reply && net_is_set(&query->address);
	struct net_ip group = query->reply ? all_nodes : solicited_node(&query->address);
	uint8_t group_mac[NET_MAC_BYTES];
	struct ipv6_header *ip;
	struct nd *nd;

	mac_of_group(group_mac, &group);
	ip = put_ether(net, frame, to_asker ? query->mac : group_mac, ETHER_IPV6);
	*ip = (struct ipv6_header){
		.version = 6 << 4,
		.bytes = be16(sizeof(*nd) + sizeof(*nd->options)),
		.protocol = IP_ICMPV6,
		.hops = ND_HOPS,
		.from = *ours,
		.to = to_asker ? query->address : group,
	};
	nd = (void *)(ip + 1);
	*nd = (struct nd){
		.type = query->reply ? ND_ADVERTISEMENT : ND_SOLICITATION,
		.flags = (query->reply ? ND_OVERRIDE : 0) | (to_asker ? ND_SOLICITED : 0),
		.target = query->reply ? *ours : query->address,
	};
	nd->options[0].type = query->reply ? ND_TARGET_MAC : ND_SOURCE_MAC;
	nd->options[0].units = 1;
	copy_mac(nd->options[0].mac, net->mac);
	nd->checksum = ipv6_checksum(ip);
	return (uint8_t *)(nd->options + 1);
}

size_t net_query_frame(struct net *net, uint8_t *frame)
{
	const struct net_query *query = &net->queries[net->query_head % NET_QUERIES];

	if (net->query_head == net->query_tail)
		return 0;
	net->query_head++;
	if (net_family_of(&query->address) == NET_IPV4)
		return put_arp(net, frame, query) - frame;
	return put_nd(net, frame, query) - frame;
}
