/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Runs a fuzzer's input as a program for the simulator: a configuration, then steps. The rig has
 * the honest steps (connections, loss, stalls, restarts, reloads), and each target adds its lies.
 *
 * At the end, whatever happened: every flow, socket and block comes back once the peers are
 * removed, and under new keys the same engines carry a stream whole. If nobody lied, no byte was
 * wrong, only whole streams ended in FIN, and no side blamed the other.
 */
#ifndef FUZZ_RIG_H
#define FUZZ_RIG_H

#include "input.h"
#include "sim.h"

#define RIG_TUNNELS 2
#define RIG_CELL_MAX 512
#define RIG_KEPT 16

struct packet {
	size_t length;
	uint8_t bytes[RIG_CELL_MAX];
};

struct target {
	void (*step)(struct input *input);
	/* May be NULL. Sees each packet as it leaves, and may change it. */
	void (*sent)(struct input *input, enum sim_side from, uint8_t *bytes, size_t length);
	/* Blocks are found through the region, so a tenant that scribbles may lose its own. */
	bool scribbles;
};

extern struct rig {
	struct sim *sim;
	bool lied;
	/* The latest packets, by their sender, then whether they are greetings. */
	struct packet kept[2][2][RIG_KEPT];
	uint32_t kept_count[2][2];
} rig;

/* Encrypts nothing, and its tag shows only which key was used. So any edit passes as genuine. */
extern const struct hp_cipher lax_cipher;

struct sim_config rig_config(struct input *input);
void rig_run(const struct target *target, const uint8_t *bytes, size_t length);
/* A copy of a recent packet. Its length is 0 if there is none. */
struct packet rig_recall(struct input *input, enum sim_side from, bool greeting);
void rig_check_whole(const struct sim_connection *connection);

#endif
