// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "batch.h"

#include <errno.h>
#include <string.h>

#include "util.h"

/* The C library has no name for it but an outdated one. */
#define KERNEL_MSG_PROBE 0x10

bool hd_batch_init(struct hd_batch *batch, const struct pacer_limits *limits)
{
	size_t count = limits->cells_per_epoch;
	size_t cells = (count * limits->cell + 63) / 64 * 64;

	batch->mapped = cells + count * (sizeof(*batch->packets) + sizeof(*batch->messages) +
					 sizeof(*batch->departures));
	batch->buffer = hd_map(batch->mapped);
	if (!batch->buffer)
		return false;
	batch->packets = (struct hp_packet *)(batch->buffer + cells);
	batch->messages = (struct mmsghdr *)(batch->packets + count);
	batch->departures = (struct hd_departure *)(batch->messages + count);
	return true;
}

void hd_batch_free(struct hd_batch *batch)
{
	hd_unmap(batch->buffer, batch->mapped);
}

static void count_error(struct hd_batch *batch, unsigned int packets, int error)
{
	hd_poke(batch->last_errno, error);
	hd_poke(batch->send_errors, batch->send_errors + packets);
}

/* In a train, all packets have one path and one size, though the last may be shorter. */
static unsigned int train_length(const struct hp_packet *packets, unsigned int count)
{
	unsigned int most = hd_min(HD_TRAIN_BYTES / packets->length, HD_TRAIN_CELLS);
	unsigned int length = 1;

	while (length < hd_min(count, most) && packets[length - 1].length == packets->length &&
	       packets[length].length <= packets->length &&
	       !memcmp(&packets[length].path, &packets->path, sizeof(packets->path)))
		length++;
	return length;
}

static struct msghdr describe(struct hd_departure *departure)
{
	const struct hp_packet *first = departure->packets, *last = first + departure->count - 1;
	struct msghdr message = {
		.msg_name = &departure->name,
		.msg_iov = &departure->vector,
		.msg_iovlen = 1,
		.msg_control = &departure->control,
	};

	departure->vector = (struct iovec){ first->data, last->data + last->length - first->data };
	hd_address_message(departure->socket, &message, &first->path,
			   first == last ? 0 : first->length);
	return message;
}

void hd_batch_pack(struct hd_batch *batch, unsigned int count, struct hd_endpoint *const *endpoints)
{
	batch->count = 0;
	for (unsigned int done = 0; done < count;) {
		struct hd_departure *departure = &batch->departures[batch->count];
		const struct hp_packet *packet = &batch->packets[done];
		uint32_t index = packet->path.endpoint;

		if (index >= PACER_ENDPOINTS_MAX || !endpoints[index]) {
			count_error(batch, 1, ENOTCONN);
			done++;
			continue;
		}
		if (!hp_is_for_stranger(packet))
			hd_shield_note(&endpoints[index]->shield, &packet->path.remote);
		departure->socket = &endpoints[index]->socket;
		departure->packets = packet;
		departure->count = departure->socket->gso ? train_length(packet, count - done) : 1;
		batch->messages[batch->count++].msg_hdr = describe(departure);
		done += departure->count;
	}
}

static void send_singly(struct hd_batch *batch, const struct hd_departure *train)
{
	for (unsigned int i = 0; i < train->count; i++) {
		struct hd_departure single = { .socket = train->socket,
					       .packets = train->packets + i,
					       .count = 1 };
		struct msghdr message = describe(&single);

		if (sendmsg(single.socket->fd, &message, 0) < 0)
			count_error(batch, 1, errno);
	}
}

/* A device without checksum offload, or a route through IPsec, refuses trains with EIO. */
static void refused(struct hd_batch *batch, const struct hd_departure *departure, int error)
{
	if (error != EIO || departure->count == 1) {
		count_error(batch, departure->count, error);
		return;
	}
	departure->socket->gso = false;
	hd_poke(batch->gso_failed, true);
	send_singly(batch, departure);
}

void hd_batch_rehearse(const struct hd_batch *batch)
{
	sendmmsg(batch->departures->socket->fd, batch->messages, 1, KERNEL_MSG_PROBE);
}

void hd_batch_send(struct hd_batch *batch)
{
	for (unsigned int done = 0, end = 0; done < batch->count;) {
		const struct hd_socket *sock = batch->departures[done].socket;
		int sent;

		while (end < batch->count && batch->departures[end].socket == sock)
			end++;
		sent = sendmmsg(sock->fd, batch->messages + done, end - done, 0);
		/* It stops at a bad message, and gives the reason only when that one is first. */
		if (sent > 0)
			done += sent;
		else
			refused(batch, &batch->departures[done++], errno);
	}
}
