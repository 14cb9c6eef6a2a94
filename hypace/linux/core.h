/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A core: one thread that runs the epochs of its tenants. It takes no lock, never logs, and reads
 * no socket that a tenant can pass descriptors to, so no tenant can make it wait.
 */
#ifndef HYPACED_CORE_H
#define HYPACED_CORE_H

#include <semaphore.h>
#include <stdatomic.h>

#include "options.h"
#include "tenant.h"

enum hd_errand {
	HD_JOIN,
	HD_COMMANDS,
	HD_LEAVE,
};

/* Belongs to the core from hd_core_call() until that returns. */
struct hd_call {
	enum hd_errand errand;
	struct hd_tenant *tenant;
	unsigned int count;
	struct pacer_command commands[PACER_LINK_COMMANDS_AHEAD];
	/* For each PACER_OP_BIND: the endpoint to put in place, and back, the one it replaced. */
	struct hd_endpoint *endpoints[PACER_LINK_COMMANDS_AHEAD];

	struct hd_call *next;
	unsigned int farewells; /* HD_LEAVE: how many more batches may tell the peers */
	sem_t done;
};

struct hd_core {
	struct hp_driver driver; /* others may peek at its guard and its counts */
	int cpu;
	int priority;
	pid_t thread;
	uint32_t flags; /* PACER_HOST_* that hold for every tenant */
	atomic_bool realtime;
	sem_t started;

	struct hd_call *posted; /* a stack that any thread may push to */
	int wakeup;		/* an eventfd, written after a push */

	/* The rest is the core's own. */
	int epoll, timer;
	struct hd_call *calls;
};

/* Exits if the core can't start. It runs until the process ends. */
void hd_core_start(struct hd_core *core, const struct hd_options *options, int cpu);

/* Has the core run an errand between two epochs, and waits for it. */
void hd_core_call(struct hd_core *core, struct hd_call *call);

#endif
