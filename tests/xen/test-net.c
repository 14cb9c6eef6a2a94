// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Xen's ARP and IPv4. The VM tests check them against QEMU's own stack. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#define SUBNET 0xc0000200 /* 192.0.2.0 */
#define FAR_AWAY 0xc6336401
#define SECOND 1000000000ull
#define PAYLOAD 100
#define FRAME (NET_HEADER_BYTES + PAYLOAD)

static uint8_t frame[FRAME];
static struct net_datagram received;

static struct net host(uint8_t number, uint32_t gateway)
{
	return (struct net){
		.mac = { 2, 0, 0, 0, 0, number },
		.address = SUBNET + number,
		.netmask = 0xffffff00,
		.gateway.address = gateway,
	};
}

/* Returns the last byte of the MAC address that the frame goes to, or 0 if it can't go. */
static uint8_t send_to(struct net *net, uint32_t address)
{
	struct net_datagram datagram = { address, 4500, 4501, PAYLOAD };

	return net_frame(net, frame, &datagram) == FRAME ? frame[NET_MAC_BYTES - 1] : 0;
}

static unsigned int pass_arp(struct net *from, struct net *to)
{
	unsigned int count = 0;

	for (size_t bytes; (bytes = net_arp_frame(from, frame)); count++)
		assert(net_receive(to, frame, bytes, &received) == NET_ARP);
	return count;
}

static void test_neighbours(void)
{
	struct net a = host(10, 0), b = host(11, 0);

	assert(!send_to(&a, b.address) && !send_to(&a, b.address) && !send_to(&a, FAR_AWAY));
	assert(pass_arp(&a, &b) == 1 && pass_arp(&b, &a) == 1);
	assert(send_to(&b, a.address) == 10 && send_to(&a, b.address) == 11);
	assert(net_receive(&b, frame, FRAME, &received) == NET_DATAGRAM);
	assert(received.peer_address == a.address && received.peer_port == 4501);
	assert(received.local_port == 4500 && received.bytes == PAYLOAD);
	assert(net_receive(&a, frame, FRAME, &received) == NET_IGNORED);

	/* An old entry is asked for again, and serves meanwhile. */
	net_tick(&a, 31 * SECOND);
	b.mac[NET_MAC_BYTES - 1] = 99;
	assert(send_to(&a, b.address) == 11);
	assert(pass_arp(&a, &b) == 1 && pass_arp(&b, &a) == 1);
	assert(send_to(&a, b.address) == 99);
}

static void test_gateway(void)
{
	struct net router = host(1, 0), a = host(10, router.address), stranger = host(12, 0);

	net_tick(&a, 0);
	assert(pass_arp(&a, &stranger) == 1 && pass_arp(&stranger, &a) == 0);
	net_tick(&a, SECOND);
	assert(pass_arp(&a, &router) == 1 && pass_arp(&router, &a) == 1);
	assert(send_to(&a, FAR_AWAY) == 1 && send_to(&a, stranger.address) == 1);
}

static void test_arp_queue_is_bounded(void)
{
	struct net a = host(10, 0), b = host(11, 0);

	for (uint32_t number = 20; number < 200; number++)
		send_to(&a, SUBNET + number);
	assert(pass_arp(&a, &b) == NET_ARP_QUEUE);
}

static enum net_verdict receive_copy(struct net *net, size_t bytes)
{
	uint8_t *copy = memcpy(malloc(bytes ?: 1), frame, bytes);
	enum net_verdict verdict = net_receive(net, copy, bytes, &received);

	free(copy);
	return verdict;
}

static void test_damaged_frames(void)
{
	struct net a = host(10, 0), b = host(11, 0);

	send_to(&a, b.address);
	pass_arp(&a, &b);
	assert(send_to(&b, a.address));
	for (size_t bytes = 0; bytes < FRAME; bytes++)
		assert(receive_copy(&a, bytes) == NET_IGNORED);

	/* Only the MAC addresses, the ports and the UDP checksum may be anything. */
	for (size_t at = 12; at < NET_HEADER_BYTES; at++) {
		bool any = (at >= 34 && at < 38) || at >= 40;

		for (unsigned int change = 1; change < 256; change++) {
			frame[at] ^= change;
			assert(receive_copy(&a, FRAME) == (any ? NET_DATAGRAM : NET_IGNORED));
			frame[at] ^= change;
		}
	}
}

int main(void)
{
	test_neighbours();
	test_gateway();
	test_arp_queue_is_bounded();
	test_damaged_frames();
	puts("ARP and IPv4 behave");
	return 0;
}
