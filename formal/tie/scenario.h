/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Seeded runs of the simulator: a schedule, a lossy network, and applications good and bad. */
#ifndef SCENARIO_H
#define SCENARIO_H

#include "sim.h"

#define SCENARIO_CONNECTIONS 3
#define SCENARIO_CLASSES 3
#define SCENARIO_PARTS 24 /* of all classes, under visits */
#define SCENARIO_STEPS 64

struct scenario {
	struct sim_config config;
	struct pacer_class classes[SCENARIO_PARTS];
	struct sim_step scripts[SCENARIO_CONNECTIONS][2][SCENARIO_STEPS];
	uint64_t starts[SCENARIO_CONNECTIONS]; /* in order */
	unsigned int connections;
	/* One engine's host does not run from the first of these times to the second. */
	uint64_t stall_from, stall_until;
	enum sim_side stalled;
	struct sim *sim; /* while it runs */
};

/* `harsh` adds what the model leaves out: resets, and shortage of credit, memory and flows. */
void scenario_draw(struct scenario *scenario, uint64_t seed, bool harsh);
void scenario_run(struct scenario *scenario);

#endif
