/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The command line. */
#ifndef CLIENT_OPTIONS_H
#define CLIENT_OPTIONS_H

#include "tunnel.h"

#define UDP_PORTS_MAX 16

struct options {
	enum {
		BROWSE,
		RUN,
		STATUS,
		FORGET
	} command;
	const char *invitation, *folder, *browser; /* the first and the last may be NULL */
	bool json;
	uint16_t port;
	enum via via;
	uint64_t cap, idle_ms;
	unsigned int udp_count;
	struct {
		uint8_t service;
		uint16_t port;
	} udp[UDP_PORTS_MAX];
};

/* Ends the program if they are wrong, or ask only for help. */
struct options options_read(int count, char **words);

#endif
