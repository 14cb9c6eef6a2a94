/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The network between the two nodes, and the trace of what enters it. */
#include <stdlib.h>
#include <string.h>

#include "base.h"
#include "internal.h"

#define MILLION 1000000

static void deliver(struct sim_node *to, const struct pacer_address *from, uint64_t arrival,
		    const uint8_t *bytes, size_t length)
{
	struct sim_flight *flight = sim_allocate(sizeof(*flight) + length), **place = &to->inbox;
	struct sim_flight *last = to->inbox ? to->inbox->last : NULL;

	flight->arrival = arrival;
	flight->from = *from;
	flight->length = length;
	memcpy(flight->bytes, bytes, length);
	if (last && last->arrival <= arrival)
		place = &last->next;
	while (*place && (*place)->arrival <= arrival)
		place = &(*place)->next;
	flight->next = *place;
	*place = flight;
	to->inbox->last = flight->next ? last : flight;
}

struct sim_flight *sim_arrival(struct sim_node *node, uint64_t now)
{
	struct sim_flight *flight = node->inbox;

	if (!flight || flight->arrival > now)
		return NULL;
	node->inbox = flight->next;
	if (node->inbox)
		node->inbox->last = flight->last;
	return flight;
}

void sim_inject(struct sim *sim, enum sim_side to, uint64_t time, const uint8_t *bytes,
		size_t length)
{
	deliver(&sim->nodes[to], &sim->nodes[!to].address, time, bytes, length);
}

static struct sim_fate draw_fate(const struct sim_network *network, enum sim_side from,
				 uint64_t index)
{
	uint64_t state = network->seed;
	struct sim_fate fate;
	unsigned int i;

	state = sim_random(&state) ^ (2 * index + from) * 0xd1342543de82ef95;
	fate.copies = 1 + (sim_random(&state) % MILLION < network->duplication);
	if (sim_random(&state) % MILLION < network->loss)
		fate.copies = 0;
	/* No packet arrives in the instant at which it left. */
	for (i = 0; i < 2; i++)
		fate.delay[i] =
			hp_max(network->latency, 1) + sim_random(&state) % (network->jitter + 1);
	return fate;
}

void sim_send(struct sim_node *node, const struct hp_packet *packet)
{
	struct sim *sim = node->sim;
	struct sim_node *peer = &sim->nodes[!node->side];
	struct sim_fate fate = draw_fate(&sim->config.network, node->side, node->sent);
	bool greeting = !hp_get32(packet->data);
	struct sim_packet seen = {
		.time = sim->now,
		.number = greeting ? 0 : hp_get64(packet->data + 8),
		.length = packet->length,
		.port = packet->path.remote.port,
		.from = node->side,
		.tunnel = packet->data[greeting ? 19 : 3],
	};
	unsigned int i;

	if (sim->config.greeter) {
		if (!greeting && hp_get32(packet->data) != node->spi) {
			node->spi = hp_get32(packet->data);
			node->first_iv = seen.number;
		}
		seen.number = greeting ? 0 : seen.number - node->first_iv + 1;
		seen.tunnel = 0;
	}
	sim->trace = sim_grow(sim->trace, sim->trace_length, sizeof(seen));
	sim->trace[sim->trace_length++] = seen;
	if (sim->config.network.meddle)
		sim->config.network.meddle(sim, &seen, packet->data, node->sent, &fate);
	node->sent++;
	if (memcmp(&packet->path.remote, &peer->address, sizeof(peer->address)) != 0)
		return;
	for (i = 0; i < fate.copies && i < 2; i++)
		deliver(peer, &node->address, sim->now + fate.delay[i], packet->data,
			packet->length);
}
