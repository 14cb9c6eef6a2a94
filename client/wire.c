// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "wire.h"

#include <string.h>

#include "bridge/frames.h"
#include "hypace/core/base.h"
#include "text.h"

#define QUEUE 1024
#define SOCKET_BUFFER (2 << 20)
#define LONGEST_WAIT (3600 * HP_SECOND)
#define IPV4_HEADER 20
#define IPV6_HEADER 40
#define UDP_HEADER 8
#define TCP_HEADER 34 /* with timestamps, and the frame's length */

static struct {
	uv_os_sock_t socket;
	bool tcp, connecting;
	uint32_t cell, overhead;
	uint64_t opened; /* how many ways have been */
	uint64_t sent, received;
	struct frames frames;

	uint32_t first, count;
	struct {
		uint64_t time;
		uint32_t length;
	} arrivals[QUEUE];
	uint8_t *packets;
} wire;

/* A packet that is too long is cut to a length that no cell has. */
static uint8_t *place(uint32_t index)
{
	return wire.packets + (size_t)(index % QUEUE) * hp_align(wire.cell + 1);
}

void wire_start(uint32_t cell)
{
	wire.socket = NO_SOCKET;
	wire.cell = cell;
	wire.packets = allocate(QUEUE * hp_align(cell + 1));
}

void wire_close(void)
{
	if (wire.socket != NO_SOCKET)
		socket_close(wire.socket);
	wire.socket = NO_SOCKET;
}

void wire_open(const struct way *way)
{
	wire_close();
	wire.socket = socket_connect(way->tcp ? SOCK_STREAM : SOCK_DGRAM, &way->address);
	wire.tcp = wire.connecting = way->tcp;
	wire.overhead = (way->address.any.sa_family == AF_INET ? IPV4_HEADER : IPV6_HEADER) +
			(way->tcp ? TCP_HEADER : UDP_HEADER);
	wire.opened++;
	wire.count = 0;
	if (wire.tcp)
		frames_start(&wire.frames, FRAMES_CELLS, true);
	else if (wire.socket != NO_SOCKET)
		socket_set(wire.socket, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER);
}

struct wire_report wire_report(void)
{
	return (struct wire_report){ wire.socket != NO_SOCKET, wire.sent, wire.received };
}

static void keep(size_t length)
{
	uint32_t index = (wire.first + wire.count++) % QUEUE;

	wire.arrivals[index].time = uv_hrtime();
	wire.arrivals[index].length = length;
	wire.received += length + wire.overhead;
}

/* An error may come of an ICMP message, which anybody can forge. */
static void read_datagrams(void)
{
	long length;

	while (wire.count < QUEUE &&
	       (length = socket_read(wire.socket, place(wire.first + wire.count), wire.cell + 1)) >=
		       0)
		keep(length);
}

static void read_stream(void)
{
	while (wire.count < QUEUE) {
		uint8_t *bytes;
		long length = frames_take(&wire.frames, &bytes);

		if (length >= 0) {
			length = hp_min(length, wire.cell + 1);
			memcpy(place(wire.first + wire.count), bytes, length);
			keep(length);
			continue;
		}
		if (length == FRAMES_NONE) {
			size_t room = frames_room(&wire.frames, &bytes);

			length = socket_read(wire.socket, bytes, room);
			if (length == GP_AGAIN)
				return;
		}
		if (length <= 0) {
			wire_close();
			return;
		}
		frames_read(&wire.frames, length);
	}
}

static void write_stream(void)
{
	uint8_t *bytes;
	size_t length = frames_output(&wire.frames, &bytes);
	long written;

	if (!length || wire.connecting || wire.socket == NO_SOCKET)
		return;
	written = socket_write(wire.socket, bytes, length);
	if (written == GP_FAILED)
		wire_close();
	else if (written > 0)
		frames_written(&wire.frames, written);
}

/* Only select() takes a time finer than a millisecond on every system. */
void wire_wait(uint64_t until, uv_os_sock_t bell)
{
	uint64_t left = hp_min(until - hp_min(until, uv_hrtime()), LONGEST_WAIT) + HP_US - 1;
	struct timeval timeout = { left / HP_SECOND, left % HP_SECOND / HP_US };
	uv_os_sock_t socket = wire.socket;
	fd_set readable, writable, failed;
	uint8_t *bytes, rings[64];

	FD_ZERO(&readable);
	FD_ZERO(&writable);
	FD_ZERO(&failed);
	FD_SET(bell, &readable);
	if (socket != NO_SOCKET) {
		if (wire.count < QUEUE)
			FD_SET(socket, &readable);
		if (wire.tcp && frames_output(&wire.frames, &bytes))
			FD_SET(socket, &writable);
		if (wire.connecting)
			FD_SET(socket, &failed);
	}
	if (select(FD_SETSIZE, &readable, &writable, &failed, &timeout) < 0)
		return;
	if (FD_ISSET(bell, &readable))
		socket_read(bell, rings, sizeof(rings));
	if (socket == NO_SOCKET)
		return;
	if (FD_ISSET(socket, &failed)) {
		wire_close();
	} else if (FD_ISSET(socket, &writable)) {
		wire.connecting = false;
		write_stream();
	}
	if (wire.socket != NO_SOCKET && FD_ISSET(socket, &readable))
		(wire.tcp ? read_stream : read_datagrams)();
}

uint64_t wire_arrival(void)
{
	return wire.count ? wire.arrivals[wire.first].time : HP_NEVER;
}

/* The engine keeps a session to one local address. Here the count of ways stands for it. */
void wire_deliver(struct hp_engine *engine, uint64_t epoch)
{
	struct hp_path path = { .remote = wire_server };

	hp_put64(path.local, wire.opened);
	hp_receive(engine, epoch, &path, place(wire.first), wire.arrivals[wire.first].length);
	wire.first = (wire.first + 1) % QUEUE;
	wire.count--;
}

static bool send_packet(const struct hp_packet *packet)
{
	if (!wire.tcp)
		return socket_write(wire.socket, packet->data, packet->length) > 0;
	if (frames_put(&wire.frames, packet->data, packet->length))
		return true;
	write_stream();
	return frames_put(&wire.frames, packet->data, packet->length);
}

/* A cell that finds no room is lost, as it would be on any full path. */
void wire_send(const struct hp_packet *packets, unsigned int count)
{
	for (unsigned int i = 0; i < count && wire.socket != NO_SOCKET; i++) {
		uint64_t way = hp_get64(packets[i].path.local);

		/* Cells of a session from an earlier way would name us on this one. */
		if ((!way || way == wire.opened) && send_packet(&packets[i]))
			wire.sent += packets[i].length + wire.overhead;
	}
	if (wire.tcp)
		write_stream();
}
