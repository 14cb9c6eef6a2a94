/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The epoch driver, which every host runs: Xen, hypaced and the simulator. It is freestanding, as
 * the engine is, and one driver runs the tenants of one CPU.
 *
 *   cutoff                              boundary
 *   | collect | turn | turn | ... spin  | send | turn | turn | ... spin | the host's own work
 *               receive and prepare              release and wake
 *
 * How long a call into an engine takes is secret. So whatever others can see happens at an instant
 * that was fixed beforehand:
 *
 * - A packet belongs to the first epoch whose cutoff is after its arrival.
 * - A batch leaves at the end of a spin.
 * - A tenant can see when its engine runs. Each has a turn, as long as its share of the reserved
 *   cells, that begins at a fixed point however soon the one before it ended.
 * - The CPU is given back at the end of the last turn, and not when its work ends.
 *
 * Whatever misses its instant is counted, and waits for a later one. No wait is unbounded.
 */
#ifndef HP_DRIVER_H
#define HP_DRIVER_H

#include "../core/list.h"
#include "timing.h"

/* A host puts this in its own record of a tenant. */
struct hp_tenant {
	struct hp_link link;
	struct hp_engine *engine;
	uint32_t cells;	   /* reserved in an epoch */
	bool running;	   /* in the epoch at hand */
	uint64_t earliest; /* the engine has seen the epochs before this one */
};

struct hp_driver;

struct hp_driver_ops {
	uint64_t (*now)(struct hp_driver *driver);
	/* Keeps the CPU until then, and returns the time at which it saw that. */
	uint64_t (*spin)(struct hp_driver *driver, uint64_t until);
	/* Lets others have the CPU, and returns in good time for a spin until then. */
	void (*rest)(struct hp_driver *driver, uint64_t until);
	/* Takes the packets that have come for all tenants, up to a count, and opens none. */
	void (*collect)(struct hp_driver *driver);
	/* When the oldest of those that wait for a tenant came (any time, if it polls), or
	 * HP_NEVER. */
	uint64_t (*arrival)(struct hp_driver *driver, struct hp_tenant *tenant);
	/* hp_receive() of those that came before `ns`. False if the epoch's count ran out. */
	bool (*receive)(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch,
			uint64_t ns);
	/* hp_prepare(). Returns whether there are packets. */
	bool (*prepare)(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch);
	/*
	 * May be NULL. Goes through the motions of `send`, the margin before the boundary, so that
	 * how long sending takes does not depend on what the secret work has left in the caches.
	 */
	void (*rehearse)(struct hp_driver *driver);
	/* Sends all that was prepared for `epoch`. */
	void (*send)(struct hp_driver *driver, uint64_t epoch);
	/* hp_finish(), and wakes the tenant if that says so. */
	void (*finish)(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch);
};

struct hp_driver {
	/* The host sets these, and then calls hp_driver_start(). */
	const struct hp_driver_ops *ops;
	struct hp_timing timing;
	/*
	 * The CPU is ours alone, and packets bear no time. So every epoch is run, with `collect` at
	 * its very cutoff, and turns are kept even for one tenant.
	 */
	bool polls;
	bool own_packets; /* `collect` may set it: the host has something to send itself */

	/* Other threads may read single words of these, and the guard. */
	uint64_t late_batches, late_turns;

	struct hp_list tenants;
	uint32_t cells; /* of them all */
	uint64_t next;	/* the first epoch that has not been run */
	uint64_t least_guard_ns;
	uint64_t calm_from; /* the epoch in which the guard last changed */
};

void hp_driver_start(struct hp_driver *driver);
void hp_driver_join(struct hp_driver *driver, struct hp_tenant *tenant, struct hp_engine *engine,
		    uint32_t cells);
void hp_driver_leave(struct hp_driver *driver, struct hp_tenant *tenant);
/* Between two epochs. */
void hp_driver_command(struct hp_driver *driver, struct hp_tenant *tenant,
		       struct pacer_command *command);

/* The next epoch that has work, or HP_NEVER. The host may sleep till its cutoff, or an arrival. */
uint64_t hp_driver_due(struct hp_driver *driver);

/*
 * Runs the last epoch whose cutoff has passed, with the work of any that were missed. A host that
 * polls calls it shortly before a cutoff. Returns whether a batch was sent.
 */
bool hp_driver_run(struct hp_driver *driver);

/*
 * What came before the last boundary belongs to the next epoch, and a lone tenant need not wait for
 * its turn to take it. Else a late batch would leave the next one two epochs' arrivals.
 */
void hp_driver_work_ahead(struct hp_driver *driver);

/* await.c: these return at that instant of `epoch` or of a later one, and say of which. */
uint64_t hp_await_cutoff(struct hp_driver *driver, uint64_t epoch);
uint64_t hp_await_boundary(struct hp_driver *driver, uint64_t epoch);

#endif
