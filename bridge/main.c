// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Carries datagrams over TCP, as frames.h says, for one socket of `pacer`:
 *
 *   cells    a TCP listener  connections from clients whose UDP is blocked -> the engine's port
 *   service  a TCP listener  GPace's connections -> a UDP service
 *   service  a UDP socket    each sender -> a connection to GPace's listener
 *
 * Cells are public and a service's datagrams are secret, so one process never has both.
 *
 * The first message on the control socket is a struct setup, with that socket's descriptor. Each
 * later one is answered with a struct report. The bridge ends when the control socket does.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

#define EVENTS 256
#define PAIRS_MAX 65536
#define PER_NETWORK 64
#define UNANSWERED_SECONDS 10
#define SILENT_SECONDS 90
#define NETWORK_BITS 22 /* of 127.64.0.0/10 */

struct setup {
	uint32_t kind;
	struct pacer_address target;
};

struct report {
	uint64_t connections, connections_taken, connections_refused, datagrams_dropped;
};

static struct setup setup;
static struct report report;
static struct pair_side control, ours;
static struct hp_list pairs; /* the oldest first; or for senders, the longest silent */
static uint64_t pairs_max, hash_key;
static uint8_t per_network[1 << 16];

static void drop(struct pair *pair)
{
	per_network[pair->network]--;
	report.connections--;
	pair_close(pair);
}

static struct pair *keep(struct pair *pair, uint16_t network)
{
	report.connections_refused += !pair;
	if (pair) {
		pair->network = network;
		per_network[network]++;
		report.connections++;
		report.connections_taken++;
		hp_append(&pairs, &pair->link);
	}
	return pair;
}

static bool is_loopback(const struct pacer_address *address)
{
	return gp_is_ipv4(address) && address->ip[12] == 127;
}

/* `source` may be NULL. Returns -1 if it fails. A stream may still be connecting. */
static int call_target(int type, const struct pacer_address *source)
{
	union gp_sockaddr name, from;
	int length = gp_to_sockaddr(&setup.target, &name);
	int fd = socket(name.any.sa_family, type | SOCK_NONBLOCK, 0);

	if (fd >= 0 && !(source && bind(fd, &from.any, gp_to_sockaddr(source, &from))) &&
	    (!connect(fd, &name.any, length) || errno == EINPROGRESS))
		return fd;
	if (fd >= 0)
		close(fd);
	return -1;
}

/* Strangers can't keep clients out by holding connections. */
static bool make_room(void)
{
	struct hp_link *link = pairs.first;

	if (report.connections < pairs_max)
		return true;
	while (link && hp_container(link, struct pair, link)->answered)
		link = link->next;
	if (!link || setup.kind != FRAMES_CELLS)
		return false;
	drop(hp_container(link, struct pair, link));
	return true;
}

/*
 * The engine caps tunnels by their address, and a service may tell clients by theirs. So each
 * network, an IPv4 address or an IPv6 /64, gets one of its own, and GPace's is passed on.
 */
static void accept_one(void)
{
	union gp_sockaddr name = { 0 };
	int tcp = accept4(ours.fd, &name.any, &(socklen_t){ sizeof(name) }, SOCK_NONBLOCK);
	struct pacer_address source;
	uint32_t network = 0;
	bool local;

	if (tcp < 0)
		return;
	gp_from_sockaddr(&name, &source);
	source.port = 0;
	if (setup.kind == FRAMES_CELLS) {
		network = (hp_get64(source.ip) ?: hp_get64(source.ip + 8)) * hash_key >>
			  (64 - NETWORK_BITS);
		source = (struct pacer_address){ .ip = { [10] = 0xff, 0xff } };
		hp_put32(source.ip + 12, 0x7f400000 | network);
	}
	if ((setup.kind == FRAMES_CELLS && per_network[(uint16_t)network] == PER_NETWORK) ||
	    !make_room()) {
		close(tcp);
		report.connections_refused++;
		return;
	}
	/* The engine is on this machine, so a loopback address reaches it at any of its own. */
	local = setup.kind == FRAMES_CELLS ? gp_is_ipv4(&setup.target) : is_loopback(&setup.target);
	keep(pair_open(setup.kind, tcp, call_target(SOCK_DGRAM, local ? &source : NULL), NULL),
	     network);
}

/* No sender's flow ends on a timer, which would show when its last datagram was. */
static struct pair *pair_of(const struct pacer_address *sender)
{
	for (struct hp_link *link = pairs.last; link; link = link->previous) {
		struct pair *pair = hp_container(link, struct pair, link);

		if (!memcmp(&pair->sender, sender, sizeof(*sender))) {
			hp_unlink(link);
			hp_append(&pairs, link);
			return pair;
		}
	}
	if (report.connections == FRAMES_SENDERS)
		drop(hp_first(&pairs, struct pair, link));
	return keep(pair_open(setup.kind, call_target(SOCK_STREAM, NULL), ours.fd, sender), 0);
}

static void take_datagram(void)
{
	static uint8_t datagram[FRAMES_DATAGRAM_MAX];
	union gp_sockaddr name = { 0 };
	ssize_t length = recvfrom(ours.fd, datagram, sizeof(datagram), 0, &name.any,
				  &(socklen_t){ sizeof(name) });
	struct pacer_address sender;
	struct pair *pair;

	if (length < 0 || !gp_from_sockaddr(&name, &sender) || !sender.port)
		return;
	pair = pair_of(&sender);
	if (pair)
		pair_carry(pair, datagram, length);
	if (pair && pair->ended)
		drop(pair);
}

/* A connection lasts only while the engine sends it cells. */
static void sweep(void)
{
	static time_t swept;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	if (now.tv_sec == swept)
		return;
	swept = now.tv_sec;
	for (struct hp_link *link = pairs.first, *next; link; link = next) {
		struct pair *pair = hp_container(link, struct pair, link);

		next = link->next;
		if (++pair->silence > (pair->answered ? SILENT_SECONDS : UNANSWERED_SECONDS))
			drop(pair);
	}
}

static void answer(void)
{
	if (recv(control.fd, &(char){ 0 }, 1, 0) <= 0)
		exit(0);
	report.datagrams_dropped = datagrams_dropped;
	send(control.fd, &report, sizeof(report), MSG_NOSIGNAL);
}

/* Returns whether our socket is a listener. */
static bool start(void)
{
	_Alignas(struct cmsghdr) uint8_t rights[CMSG_SPACE(sizeof(int))];
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &setup, sizeof(setup) },
		.msg_iovlen = 1,
		.msg_control = rights,
		.msg_controllen = sizeof(rights),
	};
	struct rlimit files;
	int type;

	if (recvmsg(control.fd, &message, 0) != sizeof(setup) || !CMSG_FIRSTHDR(&message) ||
	    setup.kind > FRAMES_SERVICE)
		errx(2, "no setup came");
	memcpy(&ours.fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(int));
	epoll = epoll_create1(0);
	if (epoll_ctl(epoll, EPOLL_CTL_ADD, control.fd,
		      &(struct epoll_event){ .events = EPOLLIN, .data.ptr = &control }) ||
	    epoll_ctl(epoll, EPOLL_CTL_ADD, ours.fd,
		      &(struct epoll_event){ .events = EPOLLIN, .data.ptr = &ours }) ||
	    getsockopt(ours.fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) ||
	    getrlimit(RLIMIT_NOFILE, &files) || getentropy(&hash_key, sizeof(hash_key)))
		err(1, "can't start");
	hash_key |= 1;
	pairs_max = hp_min(files.rlim_cur / 2 - 8, PAIRS_MAX);
	return type == SOCK_STREAM;
}

int main(int count, char **words)
{
	bool listens;

	if (count != 3 || strcmp(words[1], "--control-fd") != 0)
		errx(2, "pacer runs this; see its --listen-tcp and --udp");
	control.fd = strtol(words[2], NULL, 10);
	listens = start();
	for (;;) {
		struct epoll_event events[EVENTS];
		bool sweeps = setup.kind == FRAMES_CELLS && pairs.first, called = false;
		int ready = epoll_wait(epoll, events, EVENTS, sweeps ? 1000 : -1);
		struct hp_list ended = { 0 };

		/* No pair is closed until no event in hand can name it. */
		for (int i = 0; i < ready; i++) {
			struct pair_side *side = events[i].data.ptr;

			called |= side == &ours;
			if (side == &control)
				answer();
			if (side->pair)
				pair_ready(side, events[i].events);
			if (side->pair && side->pair->ended)
				hp_append(&ended, &side->pair->link);
		}
		while (ended.first)
			drop(hp_pop(&ended, struct pair, link));
		if (called)
			(listens ? accept_one : take_datagram)();
		if (sweeps)
			sweep();
	}
}
