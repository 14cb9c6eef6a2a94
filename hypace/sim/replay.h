/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Private to `pacer simulate`, which is always installed with the library. Times are in ns. */
#ifndef SIM_REPLAY_H
#define SIM_REPLAY_H

#include "sim.h"

struct replay {
	const struct pacer_shape *shape;
	const struct pacer_class *classes;
	const struct sim_step *scripts[2];
	uint64_t class_count;
	uint64_t blocks; /* of each pool */
	uint64_t latency;
	uint64_t start, deadline; /* of the connection */
	uint64_t tail, at_least;  /* how long to watch after it has ended; and until when, anyway */

	/* Results. They start as zeros. */
	uint64_t finished;     /* when the last byte was delivered */
	int64_t (*packets)[2]; /* as seen at the client: time, and length (negative if received) */
	uint64_t packet_count;
	struct pacer_counters counters[2];
};

/* Returns whether every byte arrived, intact, by the deadline. Call replay_free() in any case. */
bool replay_run(struct replay *replay);
void replay_free(struct replay *replay);

#endif
