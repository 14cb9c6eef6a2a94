// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "endpoint.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "util.h"

#define READ_TRAINS 16
#define READ_BYTES 65536
#define BUDGET_MIN 256
/*
 * The kernel stamps a packet a little before it queues it. One that was stamped this close to a
 * cutoff belongs to the next epoch, or else its epoch would show how promptly the core woke.
 */
#define SETTLE_NS (10 * NS_PER_US)

/* Each cell that is sent may draw an acknowledgement, and the peers have cells of their own. */
uint32_t hd_receive_budget(const struct pacer_limits *limits)
{
	return hd_max(2 * limits->cells_per_epoch, BUDGET_MIN);
}

struct hd_endpoint *hd_endpoint_open(const struct pacer_bind *bind,
				     const struct pacer_limits *limits)
{
	uint32_t budget = hd_receive_budget(limits);
	size_t head = sizeof(struct hd_endpoint) + (budget + READ_TRAINS) * sizeof(struct hd_train);
	/* A train lies at most its own length past the one before. See keep(). */
	size_t size = head + 2 * (size_t)budget * limits->cell + (size_t)READ_TRAINS * READ_BYTES;
	struct hd_endpoint *endpoint = hd_map(size);
	int error;

	if (!endpoint)
		return NULL;
	*endpoint = (struct hd_endpoint){
		.index = bind->endpoint,
		.cell = limits->cell,
		.budget = budget,
		.trains = (struct hd_train *)(endpoint + 1),
		.bytes = (uint8_t *)endpoint + head,
		.mapped = size,
	};
	error = hd_shield_init(&endpoint->shield)
			? hd_socket_open(&endpoint->socket, &bind->address)
			: errno;
	if (!error)
		return endpoint;
	hd_unmap(endpoint, size);
	errno = error;
	return NULL;
}

void hd_endpoint_close(struct hd_endpoint *endpoint)
{
	if (!endpoint)
		return;
	close(endpoint->socket.fd);
	hd_unmap(endpoint, endpoint->mapped);
}

/* Appends a train, and closes the gap before it unless the gap is the smaller of the two. */
static void keep(struct hd_endpoint *endpoint, struct hd_train train)
{
	if (train.offset - endpoint->used > train.length) {
		memmove(endpoint->bytes + endpoint->used, endpoint->bytes + train.offset,
			train.length);
		train.offset = endpoint->used;
	}
	endpoint->used = train.offset + train.length;
	endpoint->trains[endpoint->count++] = train;
}

static void drop_delivered(struct hd_endpoint *endpoint)
{
	uint32_t first = endpoint->first, count = endpoint->count;

	endpoint->first = endpoint->count = 0;
	endpoint->used = 0;
	for (uint32_t i = first; i < count; i++)
		keep(endpoint, endpoint->trains[i]);
}

static uint32_t pieces(uint32_t length, uint32_t size)
{
	return length ? (length + size - 1) / size : 1;
}

/* An interruption between the two readings would move every arrival by its length. */
static void read_both_clocks(uint64_t *wall, uint64_t *now)
{
	for (int tries = 0; tries < 3; tries++) {
		uint64_t before = hd_now();

		*wall = hd_read_clock(CLOCK_REALTIME);
		*now = hd_now();
		if (*now - before < NS_PER_US)
			return;
	}
}

static int read_trains(struct hd_endpoint *endpoint)
{
	struct mmsghdr messages[READ_TRAINS];
	struct iovec vectors[READ_TRAINS];
	union hd_sockaddr names[READ_TRAINS];
	struct hd_control controls[READ_TRAINS];
	size_t start = endpoint->used;
	uint64_t wall, now;
	int count;

	for (size_t i = 0; i < READ_TRAINS; i++) {
		vectors[i] = (struct iovec){ endpoint->bytes + start + i * READ_BYTES, READ_BYTES };
		messages[i].msg_hdr = (struct msghdr){
			.msg_name = &names[i],
			.msg_namelen = sizeof(names[i]),
			.msg_iov = &vectors[i],
			.msg_iovlen = 1,
			.msg_control = &controls[i],
			.msg_controllen = sizeof(controls[i]),
		};
	}
	count = recvmmsg(endpoint->socket.fd, messages, READ_TRAINS, 0, NULL);
	read_both_clocks(&wall, &now);

	for (int i = 0; i < count; i++) {
		struct hd_train train = { .offset = start + (size_t)i * READ_BYTES,
					  .length = messages[i].msg_len };
		struct hd_arrival *arrival = &train.arrival;
		uint64_t age;

		hd_parse_message(&messages[i].msg_hdr, arrival);
		arrival->path.endpoint = endpoint->index;
		if (!arrival->segment)
			arrival->segment = train.length;
		/* The wall clock may have been set back since the stamp. */
		age = wall > arrival->time_ns ? wall - arrival->time_ns : 0;
		arrival->time_ns = now - hd_min(age, now);
		train.cost = pieces(train.length, hd_min(arrival->segment, endpoint->cell));
		endpoint->waiting += train.cost;
		keep(endpoint, train);
	}
	return count;
}

void hd_endpoint_read(struct hd_endpoint *endpoint)
{
	if (endpoint->waiting >= endpoint->budget)
		return;
	if (endpoint->first)
		drop_delivered(endpoint);
	while (read_trains(endpoint) == READ_TRAINS && endpoint->waiting < endpoint->budget)
		;
}

uint64_t hd_endpoint_arrival(const struct hd_endpoint *endpoint)
{
	if (!endpoint || endpoint->first == endpoint->count)
		return HP_NEVER;
	return endpoint->trains[endpoint->first].arrival.time_ns + SETTLE_NS;
}

static uint64_t dropped(const struct hp_engine *engine)
{
	const struct pacer_public_counters *counters = hp_counters(engine);

	return counters->junk_packets + counters->replayed_packets + counters->hellos_turned_away;
}

uint32_t hd_endpoint_deliver(struct hd_endpoint *endpoint, struct hp_engine *engine, uint64_t epoch)
{
	const struct hd_train *train = &endpoint->trains[endpoint->first++];
	uint64_t dropped_before = dropped(engine);
	uint32_t done = 0;

	do {
		uint32_t length = hd_min(train->arrival.segment, train->length - done);

		hp_receive(engine, epoch, &train->arrival.path,
			   endpoint->bytes + train->offset + done, length);
		done += length;
	} while (done < train->length);
	/* One large packet can take the budget of many cells. */
	if (dropped(engine) - dropped_before == pieces(train->length, train->arrival.segment))
		hd_poke(endpoint->shield.junk, endpoint->shield.junk + train->cost);
	endpoint->waiting -= train->cost;
	return train->cost;
}
