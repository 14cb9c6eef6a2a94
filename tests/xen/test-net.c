// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Xen's small network stack, against itself. The VM tests check it against Linux's. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#define SECOND 1000000000ull
#define PAYLOAD 101

/* Each test runs for both families, with and without a tag. */
static enum net_family family;
static unsigned int vlan;

static struct net a, b, c;
static uint8_t frame[NET_FRAME_MAX], payload[NET_MAX_PAYLOAD] = "cell";
static struct net_datagram received;
static int length;

/* Subnet 0 is ours. */
static struct net_ip address(uint8_t subnet, uint8_t number)
{
	if (family == NET_IPV4)
		return (struct net_ip){ { [10] = 0xff, 0xff, 192, 0, 2 + subnet, number } };
	return (struct net_ip){ { 0x20, 1, 0x0d, 0xb8, [7] = subnet, [15] = number } };
}

static void start(struct net *net, uint8_t number, uint8_t gateway)
{
	struct net_config config = { .vlan = vlan };

	config.subnets[family].address = address(0, number);
	config.subnets[family].prefix = family == NET_IPV4 ? 120 : 64;
	if (gateway)
		config.subnets[family].gateway = address(0, gateway);
	net_start(net, &config, (const uint8_t[]){ 2, 0, 0, 0, 0, number });
}

/* Returns the last byte of the MAC address that the frame goes to, or 0 if it can't go. */
static uint8_t send_bytes(struct net *net, struct net_ip to, uint16_t bytes)
{
	length = net_frame(net, frame, &(struct net_datagram){ to, 4500, 4501, bytes, payload });
	return length > 0 ? frame[NET_MAC_BYTES - 1] : 0;
}

static uint8_t send_to(struct net *net, uint8_t number)
{
	return send_bytes(net, address(0, number), PAYLOAD);
}

static unsigned int pass_queries(struct net *from, struct net *to)
{
	unsigned int count = 0;

	for (size_t bytes; (bytes = net_query_frame(from, frame)); count++)
		assert(bytes <= NET_QUERY_MAX &&
		       net_receive(to, frame, bytes, &received) == NET_QUERY);
	return count;
}

static void meet(void)
{
	start(&a, 10, 0);
	start(&b, 11, 0);
	assert(!send_to(&a, 11) && !send_to(&a, 11) && length == -NET_EHOSTUNREACH);
	assert(pass_queries(&a, &b) == 1 && pass_queries(&b, &a) == 1);
}

static void test_neighbours(void)
{
	struct net_ip sender = address(0, 10);

	meet();
	assert(!send_bytes(&a, address(1, 11), PAYLOAD));
	assert(send_to(&b, 10) == 10 && send_to(&a, 11) == 11);
	assert(net_receive(&b, frame, length, &received) == NET_DATAGRAM);
	assert(net_same(&received.peer, &sender) && received.peer_port == 4501);
	assert(received.local_port == 4500 && received.bytes == PAYLOAD);
	assert(!memcmp(received.payload, payload, PAYLOAD));
	assert(net_receive(&a, frame, length, &received) == NET_IGNORED);

	/* An old entry is asked for again, and serves meanwhile. */
	net_tick(&a, 31 * SECOND);
	b.mac[NET_MAC_BYTES - 1] = 99;
	assert(send_to(&a, 11) == 11);
	assert(pass_queries(&a, &b) == 1 && pass_queries(&b, &a) == 1);
	assert(send_to(&a, 11) == 99);
}

static void test_gateway(void)
{
	start(&a, 10, 1);
	start(&b, 1, 0);
	start(&c, 12, 0);
	net_tick(&a, 0);
	assert(pass_queries(&a, &c) == 1 && pass_queries(&c, &a) == 0);
	net_tick(&a, SECOND);
	assert(pass_queries(&a, &b) == 1 && pass_queries(&b, &a) == 1);
	assert(send_bytes(&a, address(1, 7), PAYLOAD) == 1 && send_to(&a, 12) == 1);
}

static void test_limits(void)
{
	uint16_t most = NET_MAX_PAYLOAD - (family == NET_IPV6 ? 20 : 0);

	meet();
	assert(send_bytes(&a, address(0, 11), most) && length == NET_FRAME_MAX - (vlan ? 0 : 4));
	assert(!send_bytes(&a, address(0, 11), most + 1) && length == -NET_EMSGSIZE);
	family = !family;
	assert(!send_to(&a, 11) && length == -NET_EAFNOSUPPORT);
	family = !family;
	for (int number = 20; number < 200; number++)
		send_to(&a, number);
	assert(pass_queries(&a, &b) == NET_QUERIES);
}

static void test_other_vlans_are_ignored(void)
{
	meet();
	send_to(&a, 11);
	for (b.config.vlan = 0; b.config.vlan < 4095; b.config.vlan++)
		assert((net_receive(&b, frame, length, &received) == NET_DATAGRAM) ==
		       (b.config.vlan == vlan));
}

static enum net_verdict receive_copy(struct net *net, size_t bytes)
{
	uint8_t *copy = memcpy(malloc(bytes ?: 1), frame, bytes);
	enum net_verdict verdict = net_receive(net, copy, bytes, &received);

	free(copy);
	return verdict;
}

static void test_short_frames(void)
{
	meet();
	send_to(&a, 11);
	for (int bytes = 0; bytes < length; bytes++)
		assert(receive_copy(&b, bytes) == NET_IGNORED);
	send_to(&a, 12);
	length = net_query_frame(&a, frame);
	for (int bytes = 0; bytes < length; bytes++)
		assert(receive_copy(&b, bytes) == NET_IGNORED);
}

/* Changes each of these bytes in every way. They are counted as in a frame with no tag. */
static void damage(int from, int to, enum net_verdict verdict)
{
	for (int at = from + (vlan ? 4 : 0); at < to + (vlan ? 4 : 0); at++) {
		for (unsigned int change = 1; change < 256; change++) {
			frame[at] ^= change;
			assert(receive_copy(&b, length) == verdict);
			frame[at] ^= change;
		}
	}
}

static void test_damaged_frames(void)
{
	int udp = family == NET_IPV4 ? 34 : 54;

	meet();
	send_to(&a, 11);
	damage(family == NET_IPV4 ? 12 : 38, udp, NET_IGNORED);
	damage(udp, udp + 4, NET_DATAGRAM);
	damage(udp + 4, udp + 6, NET_IGNORED);
	if (family == NET_IPV6) {
		damage(18, 21, NET_IGNORED);
		send_to(&a, 12);
		length = net_query_frame(&a, frame);
		damage(18, 86, NET_IGNORED);
	}
}

int main(void)
{
	for (family = 0; family < NET_FAMILIES; family++) {
		for (vlan = 0; vlan <= 300; vlan += 300) {
			test_neighbours();
			test_gateway();
			test_limits();
			test_other_vlans_are_ignored();
			test_short_frames();
			test_damaged_frames();
		}
	}
	puts("IPv4, IPv6, their neighbours and VLANs behave");
	return 0;
}
