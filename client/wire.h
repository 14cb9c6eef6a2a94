/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Carries cells to and from the server, by UDP or by TCP. It belongs to the engine's thread, and
 * never looks inside a cell.
 *
 * No system but Linux stamps packets, so each is stamped as it is read. The thread reads whenever
 * it is not at work on an epoch, and what arrives during that work belongs to the next one anyway.
 */
#ifndef CLIENT_WIRE_H
#define CLIENT_WIRE_H

#include "hypace/core/hypace.h"
#include "system.h"

struct way {
	union address address;
	bool tcp;
};

struct wire_report {
	bool open;
	uint64_t sent, received; /* bytes, with about the headers that a provider counts */
};

void wire_start(uint32_t cell);
/* In the place of any other way. */
void wire_open(const struct way *way);
void wire_close(void);
struct wire_report wire_report(void);

/* Takes what arrives, and returns at that time, after an arrival, or when `bell` can be read. */
void wire_wait(uint64_t until, uv_os_sock_t bell);
/* When the oldest packet that waits came, or HP_NEVER. */
uint64_t wire_arrival(void);
void wire_deliver(struct hp_engine *engine, uint64_t epoch);
void wire_send(const struct hp_packet *packets, unsigned int count);

/* The engine calls this address, whichever way the cells take. */
static const struct pacer_address wire_server = { .ip = { [15] = 1 }, .port = 1 };

#endif
