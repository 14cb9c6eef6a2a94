/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An epoch's packets, laid out beforehand so that only the system call is left for the boundary. */
#ifndef HYPACED_BATCH_H
#define HYPACED_BATCH_H

#include "endpoint.h"

struct hd_departure {
	struct hd_socket *socket;
	const struct hp_packet *packets;
	unsigned int count;
	struct iovec vector;
	union hd_sockaddr name;
	struct hd_control control;
};

struct hd_batch {
	uint8_t *buffer;
	struct hp_packet *packets;
	struct mmsghdr *messages; /* one for each departure */
	struct hd_departure *departures;
	unsigned int count; /* of messages */
	size_t mapped;

	/* Other threads may peek at these. */
	uint64_t send_errors;
	int last_errno;
	bool gso_failed;
};

bool hd_batch_init(struct hd_batch *batch, const struct pacer_limits *limits);
void hd_batch_free(struct hd_batch *batch);

/* Joins the first `count` packets into trains. Those for an unbound endpoint are dropped. */
void hd_batch_pack(struct hd_batch *batch, unsigned int count,
		   struct hd_endpoint *const *endpoints);

/* Takes the first packet through the kernel as far as its route, and sends nothing. */
void hd_batch_rehearse(const struct hd_batch *batch);
/* Never blocks. What the kernel refuses is counted and lost, as it might be on the path. */
void hd_batch_send(struct hd_batch *batch);

#endif
