/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A TCP connection, and the UDP socket whose datagrams it carries. */
#ifndef BRIDGE_PAIR_H
#define BRIDGE_PAIR_H

#include "../gpace/core/address.h"
#include "../hypace/core/list.h"
#include "frames.h"

/* What epoll names. */
struct pair_side {
	struct pair *pair;
	int fd;
};

struct pair {
	struct hp_link link;
	struct pair_side tcp, udp;
	/* With an address, the UDP socket is shared, and not the pair's to read or close. */
	struct pacer_address sender;
	uint16_t network;  /* the caller's */
	bool answered;	   /* a datagram has come that is no greeting */
	uint32_t silence;  /* the caller counts seconds here, and such a datagram clears them */
	bool ended, stuck; /* the second: it waits to write */
	struct frames frames;
};

extern int epoll;
extern uint64_t datagrams_dropped;

/* `sender` may be NULL. It takes the sockets over, even if it fails and returns NULL. */
struct pair *pair_open(enum frames_kind kind, int tcp, int udp, const struct pacer_address *sender);
void pair_close(struct pair *pair);

/* These set pair->ended when it should be closed. */
void pair_ready(struct pair_side *side, uint32_t events);
void pair_carry(struct pair *pair, const uint8_t *datagram, size_t length);

#endif
