/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ethernet, ARP, neighbour discovery, IP and UDP, as HyPace in Xen reads them from its NIC. */
#include "headers.h"
#include "input.h"

#define HEADERS_MAX NET_QUERY_MAX
#define IPV4_BYTES 20
#define IPV4_CHECKSUM 10

static struct net net, peer;

static struct net_ip address(enum net_family family, uint8_t subnet, uint8_t number)
{
	if (family == NET_IPV4)
		return from_ipv4((struct ipv4_address){ { 192, 0, subnet, number } });
	return (struct net_ip){ { 0x20, 1, 0x0d, 0xb8, [7] = subnet, [15] = number } };
}

/* Mends the checksum that guards the rest of the parser. */
static void sign(enum net_family family, uint8_t *packet, size_t room)
{
	struct ipv6_header *ip = (void *)packet;
	uint8_t *field = packet + (family == NET_IPV4 ? IPV4_CHECKSUM : sizeof(*ip) + 2);
	uint16_t sum;

	if (family == NET_IPV6 && sizeof(*ip) + be16(ip->bytes) > room)
		return;
	memset(field, 0, sizeof(sum));
	sum = family == NET_IPV4 ? checksum(packet, IPV4_BYTES, 0) : ipv6_checksum(ip);
	memcpy(field, &sum, sizeof(sum));
}

/* The frame has memory of just its length, so that ASan sees a read past its end. */
static void receive(const uint8_t *bytes, size_t length)
{
	uint8_t *frame = memcpy(malloc(length), bytes, length), reply[NET_FRAME_MAX];
	unsigned int queued = net.query_tail;
	struct net_datagram datagram;
	enum net_verdict verdict = net_receive(&net, frame, length, &datagram);

	REQUIRE(net.query_tail - queued <= (verdict == NET_QUERY));
	if (verdict == NET_DATAGRAM) {
		REQUIRE(datagram.payload + datagram.bytes <= frame + length);
		/* A cell never goes to a group's address. */
		REQUIRE(net_frame(&net, reply, &datagram) < 0 || !(reply[0] & 1));
	}
	free(frame);
}

static void step(struct input *input)
{
	static uint8_t payload[256];
	uint8_t frame[HEADERS_MAX + sizeof(payload)] = { 0 }, choice = take_byte(input);
	enum net_family family = choice & 32 ? NET_IPV6 : NET_IPV4;
	struct net_ip ours = address(family, 2, 1);
	struct net_datagram datagram = { ours, .bytes = take_byte(input), .payload = payload };
	size_t length, packet = net.config.vlan ? 18 : 14;

	peer.config.subnets[family].address =
		address(family, 2 + !!(choice & 64), take_value(input, 2));
	peer.queries[0] = (struct net_query){ .address = ours, .reply = choice & 2 };
	peer.query_head = 0;
	peer.query_tail = 1;
	length = choice & 1 ? net_query_frame(&peer, frame)
			    : (size_t)net_frame(&peer, frame, &datagram);
	edit_fields(input, frame, HEADERS_MAX, true);
	if (choice & 128)
		sign(family, frame + packet, sizeof(frame) - packet);
	if (choice & 4)
		length = take_value(input, length);
	receive(frame, length % sizeof(frame));
	if (choice & 8)
		net_tick(&net, net.now + (1ull << take_below(input, 36)));
	while (choice & 16 && net_query_frame(&net, frame))
		REQUIRE(!memcmp(frame + NET_MAC_BYTES, net.mac, NET_MAC_BYTES));
	REQUIRE(net.query_tail - net.query_head <= NET_QUERIES);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct input input = { bytes, length };
	uint8_t choice = take_byte(&input);
	struct net_config config = { .vlan = choice & 64 ? 7 : 0 };

	net_start(&peer, &config, (const uint8_t[]){ 2, 0, 0, 0, 0, 2 });
	for (int family = 0; family < NET_FAMILIES; family++) {
		config.subnets[family].address = address(family, 2, 1);
		config.subnets[family].prefix =
			family == NET_IPV4 ? 96 + choice % 32 : choice % 32 * 4;
		if (choice & 32)
			config.subnets[family].gateway = address(family, 2, 2);
		peer.config.subnets[family].gateway = address(family, 2, 1);
		peer.gateways[family].known = true;
	}
	net_start(&net, &config, (const uint8_t[]){ 2, 0, 0, 0, 0, 1 });
	receive(bytes, length);
	while (input.left)
		step(&input);
	return 0;
}
