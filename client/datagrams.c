// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "datagrams.h"

#include <stdlib.h>
#include <string.h>

#include "bridge/frames.h"
#include "tenant.h"
#include "text.h"

struct port {
	uv_udp_t udp;
	uint8_t service;
};

struct sender {
	struct end end;
	struct hp_link link;
	struct port *port;
	struct sockaddr_in address;
	bool broken;
	struct frames frames;
};

/* By their last datagrams. None ends on a timer, which would show when that was. */
static struct hp_list senders;
static unsigned int sender_count;

static struct sender *of(struct end *end)
{
	return hp_container(end, struct sender, end);
}

static void forget(struct end *end, bool reset)
{
	hp_unlink(&end->waiting);
	hp_unlink(&of(end)->link);
	sender_count--;
	free(of(end));
}

static void opened(struct end *end)
{
	tenant_ready(end, GP_READABLE | GP_WRITABLE);
}

static void refused(struct end *end, const char *sentence)
{
	forget(end, true);
}

static long read_sender(struct end *end, const struct gp_span *spans, int count)
{
	uint8_t *bytes;
	size_t length = hp_min(frames_output(&of(end)->frames, &bytes), spans->length);

	if (of(end)->broken)
		return GP_FAILED;
	memcpy(spans->data, bytes, length);
	frames_written(&of(end)->frames, length);
	return length ? (long)length : GP_AGAIN;
}

/* The core reads only when it is told that it can, and may not be told from inside a write. */
static void read_all(uv_idle_t *idle)
{
	struct hp_link *link, *next;

	uv_idle_stop(idle);
	for (link = senders.first; link; link = next) {
		next = link->next;
		tenant_ready(&hp_container(link, struct sender, link)->end, GP_READABLE);
	}
}

static void read_soon(void)
{
	static uv_idle_t idle;

	if (!idle.loop)
		uv_idle_init(uv_default_loop(), &idle);
	uv_idle_start(&idle, read_all);
}

static long write_sender(struct end *end, const struct gp_span *spans, int count)
{
	struct sender *sender = of(end);
	uint8_t *bytes;
	size_t taken = hp_min(frames_room(&sender->frames, &bytes), spans->length);
	long length;

	memcpy(bytes, spans->data, taken);
	frames_read(&sender->frames, taken);
	while ((length = frames_take(&sender->frames, &bytes)) >= 0) {
		uv_buf_t datagram = uv_buf_init((char *)bytes, length);

		uv_udp_try_send(&sender->port->udp, &datagram, 1, (void *)&sender->address);
	}
	if (frames_output(&sender->frames, &bytes))
		read_soon();
	return length == FRAMES_BAD ? GP_FAILED : (long)taken;
}

static void shut_sender(struct end *end)
{
	of(end)->broken = true;
	read_soon();
}

static const struct end_ops ops = {
	opened, refused, read_sender, write_sender, shut_sender, forget
};

static struct sender *find(const struct port *port, const struct sockaddr_in *address)
{
	for (struct hp_link *link = senders.last; link; link = link->previous) {
		struct sender *sender = hp_container(link, struct sender, link);

		if (sender->port == port && sender->address.sin_port == address->sin_port &&
		    sender->address.sin_addr.s_addr == address->sin_addr.s_addr)
			return sender;
	}
	return NULL;
}

static struct sender *add(struct port *port, const struct sockaddr_in *address)
{
	struct sender *sender = allocate(sizeof(*sender));

	if (sender_count == FRAMES_SENDERS) {
		struct end *oldest = &hp_first(&senders, struct sender, link)->end;

		if (oldest->flow)
			tenant_ready(oldest, GP_BROKEN);
		else
			forget(oldest, true);
	}
	sender_count++;
	sender->end = (struct end){ .ops = &ops, .service = port->service };
	sender->port = port;
	sender->address = *address;
	frames_start(&sender->frames, FRAMES_SERVICE, true);
	return sender;
}

static void lend(uv_handle_t *udp, size_t suggested, uv_buf_t *buffer)
{
	static char bytes[FRAMES_DATAGRAM_MAX];

	*buffer = uv_buf_init(bytes, sizeof(bytes));
}

static void received(uv_udp_t *udp, ssize_t length, const uv_buf_t *buffer,
		     const struct sockaddr *address, unsigned int flags)
{
	struct port *port = hp_container(udp, struct port, udp);
	struct sender *known, *sender;

	if (length < 0 || !address)
		return;
	known = find(port, (const void *)address);
	sender = known ?: add(port, (const void *)address);
	hp_unlink(&sender->link);
	hp_append(&senders, &sender->link);
	frames_put(&sender->frames, buffer->base, length);
	if (known)
		tenant_ready(&sender->end, GP_READABLE);
	else
		tenant_open(&sender->end);
}

void datagrams_start(uv_os_sock_t socket, uint8_t service)
{
	struct port *port = allocate(sizeof(*port));

	port->service = service;
	uv_udp_init(uv_default_loop(), &port->udp);
	uv_udp_open(&port->udp, socket);
	uv_udp_recv_start(&port->udp, lend, received);
}
