/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shared by the simulator's files. */
#ifndef SIM_INTERNAL_H
#define SIM_INTERNAL_H

#include "sim.h"

struct sim_flight {
	struct sim_flight *next; /* by time of arrival */
	struct sim_flight *last; /* in the first only */
	uint64_t arrival;
	struct pacer_address from;
	size_t length;
	uint8_t bytes[];
};

/* Both abort when memory runs out. sim_grow() makes room for one more than `count` entries. */
void *sim_allocate(size_t size);
void *sim_grow(void *array, size_t count, size_t size);

/* network.c */
void sim_send(struct sim_node *node, const struct hp_packet *packet);
/* The caller frees it. NULL if none has arrived by now. */
struct sim_flight *sim_arrival(struct sim_node *node, uint64_t now);

/* host.c */
void sim_host_start(struct sim_node *node);
/* The boundary of the node's next epoch that has work. */
uint64_t sim_host_due(struct sim_node *node);
void sim_host_command(struct sim_node *node, struct pacer_command *command);

/* apps.c */
extern const struct gp_ops sim_sockets;
/* Runs all that can run now, and returns when the next will. */
uint64_t sim_run_apps(struct sim *sim);

#endif
