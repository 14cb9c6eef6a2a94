/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A node, as a host of the epoch driver. Its work takes no time, so it needs no guard. */
#include <stdlib.h>

#include "internal.h"

static struct sim_node *node_of(struct hp_driver *driver)
{
	return hp_container(driver, struct sim_node, driver);
}

static uint64_t now(struct hp_driver *driver)
{
	return node_of(driver)->sim->now;
}

static uint64_t spin(struct hp_driver *driver, uint64_t until)
{
	return until;
}

static void rest(struct hp_driver *driver, uint64_t until)
{
}

static void collect(struct hp_driver *driver)
{
}

/* A packet that arrives at a boundary is still in time for it. */
static uint64_t arrival(struct hp_driver *driver, struct hp_tenant *tenant)
{
	const struct sim_flight *flight = node_of(driver)->inbox;

	return flight ? hp_max(flight->arrival, 1) - 1 : HP_NEVER;
}

static bool receive(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch, uint64_t ns)
{
	struct sim_flight *flight;

	while ((flight = sim_arrival(node_of(driver), ns))) {
		struct hp_path path = { .remote = flight->from };

		hp_receive(tenant->engine, epoch, &path, flight->bytes, flight->length);
		free(flight);
	}
	return true;
}

static void serve_mailbox(struct sim_node *node)
{
	if (node->sim->config.greeter)
		node->sim->config.greeter->serve(node);
}

static bool prepare(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	struct sim_node *node = node_of(driver);

	serve_mailbox(node);
	node->batch_count = hp_prepare(tenant->engine, epoch, node->batch, node->buffer);
	return node->batch_count;
}

static void send(struct hp_driver *driver, uint64_t epoch)
{
	struct sim_node *node = node_of(driver);

	for (unsigned int i = 0; i < node->batch_count; i++)
		sim_send(node, &node->batch[i]);
}

static void finish(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	if (hp_finish(tenant->engine, epoch))
		gp_service(node_of(driver)->gpace);
	serve_mailbox(node_of(driver));
}

static const struct hp_driver_ops ops = {
	.now = now,
	.spin = spin,
	.rest = rest,
	.collect = collect,
	.arrival = arrival,
	.receive = receive,
	.prepare = prepare,
	.send = send,
	.finish = finish,
};

/* The first epoch that the node can still run, if it runs nothing before `time`. */
static uint64_t epoch_from(const struct sim_node *node, uint64_t time)
{
	uint64_t length = node->driver.timing.epoch_ns;

	return hp_max(node->driver.next, (time + length - 1) / length);
}

void sim_host_start(struct sim_node *node)
{
	const struct sim_config *config = &node->sim->config;

	node->driver =
		(struct hp_driver){ .ops = &ops, .timing.epoch_ns = config->epoch_ns[node->side] };
	hp_driver_start(&node->driver);
	hp_driver_join(&node->driver, &node->tenant, node->engine,
		       config->limits[node->side].cells_per_epoch);
}

uint64_t sim_host_due(struct sim_node *node)
{
	uint64_t due = hp_driver_due(&node->driver);
	uint64_t free_from = epoch_from(node, hp_max(node->stalled_until, node->sim->now));

	return due == HP_NEVER ? due : hp_boundary(&node->driver.timing, hp_max(due, free_from));
}

/* Another host would be woken by the command, and run an empty epoch first. */
void sim_host_command(struct sim_node *node, struct pacer_command *command)
{
	node->driver.next = epoch_from(node, node->sim->now);
	hp_driver_command(&node->driver, &node->tenant, command);
}
