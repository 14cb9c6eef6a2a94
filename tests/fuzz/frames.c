/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Ethernet, ARP, IPv4 and UDP, as HyPace in Xen reads them from its NIC. */
#include "input.h"
#include "net.h"

#define OURS 0x0a000001
#define THEIRS 0x0a000002
#define IP_HEADER 14
#define IP_CHECKSUM 24

static struct net net, peer;

static void sign(uint8_t *frame)
{
	uint32_t sum = 0;

	memset(frame + IP_CHECKSUM, 0, 2);
	for (int i = IP_HEADER; i < IP_HEADER + 20; i += 2)
		sum += frame[i] << 8 | frame[i + 1];
	sum = ~(sum % 0xffff);
	frame[IP_CHECKSUM] = sum >> 8;
	frame[IP_CHECKSUM + 1] = sum;
}

/* The frame has memory of just its length, so that ASan sees a read past its end. */
static void receive(const uint8_t *bytes, size_t length)
{
	uint8_t *frame = memcpy(malloc(length), bytes, length), reply[NET_HEADER_BYTES];
	unsigned int queued = net.arp_tail;
	struct net_datagram datagram;
	enum net_verdict verdict = net_receive(&net, frame, length, &datagram);

	REQUIRE(net.arp_tail - queued <= (verdict == NET_ARP));
	if (verdict == NET_DATAGRAM) {
		size_t whole = NET_HEADER_BYTES + datagram.bytes;
		size_t made = net_frame(&net, reply, &datagram);

		REQUIRE(whole <= length);
		/* A cell never goes to a group's address. */
		REQUIRE(!made || (made == whole && !(reply[0] & 1)));
	}
	free(frame);
}

static void step(struct input *input)
{
	uint8_t frame[NET_HEADER_BYTES + 256] = { 0 }, choice = take_byte(input);
	struct net_datagram datagram = { .peer_address = OURS, .bytes = take_byte(input) };
	size_t length;

	peer.address = take_value(input, THEIRS);
	peer.arp[0] = (struct net_arp){ .address = OURS, .reply = choice & 2 };
	peer.arp_head = 0;
	peer.arp_tail = 1;
	length = choice & 1 ? net_arp_frame(&peer, frame) : net_frame(&peer, frame, &datagram);
	edit_fields(input, frame, NET_HEADER_BYTES, true);
	if ((choice & 3) == 2)
		sign(frame);
	if (choice & 4)
		length = take_value(input, length) % sizeof(frame);
	receive(frame, length);
	if (choice & 8)
		net_tick(&net, net.now + (1ull << take_below(input, 36)));
	while (choice & 16 && net_arp_frame(&net, frame))
		REQUIRE(!memcmp(frame + NET_MAC_BYTES, net.mac, NET_MAC_BYTES));
	REQUIRE(net.arp_tail - net.arp_head <= NET_ARP_QUEUE);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct input input = { bytes, length };
	uint8_t choice = take_byte(&input);

	net = (struct net){
		.mac = { 2, 0, 0, 0, 0, 1 },
		.address = OURS,
		.netmask = ~0u << choice % 32,
		.gateway.address = choice & 32 ? THEIRS : 0,
	};
	peer = (struct net){ .mac = { 2, 0, 0, 0, 0, 2 }, .gateway = { OURS, .known = true } };
	receive(bytes, length);
	while (input.left)
		step(&input);
	return 0;
}
