/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The command line. */
#ifndef HYPACED_OPTIONS_H
#define HYPACED_OPTIONS_H

#include <sys/types.h>

#include "clock.h"
#include "hypace.h"

#define HD_CORES_MAX 64
#define HD_LINKS_MAX 256

struct hd_options {
	const char *socket;
	mode_t socket_mode;
	int links[HD_LINKS_MAX];
	unsigned int link_count;
	int ready_fd; /* or -1 */

	struct hp_timing timing; /* but for the origin */
	uint64_t phase_ns;
	int cpus[HD_CORES_MAX]; /* -1 leaves a core unpinned */
	unsigned int core_count;
	int priority;
	bool gso;
	const char *cipher; /* or NULL */
	const char *key_file;

	uint16_t first_port, last_port;
	struct hp_budget total; /* its cells are for each core */
	struct hp_budget tenant;
};

/* Exits on bad usage. */
void hd_parse_options(struct hd_options *options, int argc, char **argv);

#endif
