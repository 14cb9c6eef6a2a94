// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <pacer/link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "util.h"

#define UNSET UINT64_MAX
#define EPOCH_US_MAX 100000
#define MEMORY_MB_MAX (1ull << 30)

static const char usage[] =
	"usage: hypaced (--socket PATH | --link FD)... [options]\n"
	"Runs one HyPace engine for each tenant that attaches.\n"
	"\n"
	"Tenants\n"
	"  --socket PATH         accept links on this socket\n"
	"  --socket-mode OCTAL   who may attach (0600)\n"
	"  --link FD             serve an inherited link; without --socket, exit after the last\n"
	"  --ready-fd FD         write a newline here, and close it, when ready\n"
	"Timing\n"
	"  --epoch-us N          time between batches (1000)\n"
	"  --guard-us N          time allowed to prepare a batch (a quarter of the epoch)\n"
	"  --guard-cap-us N      how far late batches may raise it (0.6 of the epoch)\n"
	"  --phase-us N          boundaries fall this long after round times (0.9 of the epoch)\n"
	"  --cpus N,N...         run a pinned core on each of these CPUs (one core, unpinned)\n"
	"  --priority N          ask for this real-time priority, under a watchdog (none)\n"
	"  --no-gso              send each packet on its own\n"
	"  --cipher NAME         openssl or ipsec-mb (the latter, where it is built in)\n"
	"Reservations (no limit unless given)\n"
	"  --ports LOW-HIGH      UDP ports that tenants may name (with --socket, 1024-65535)\n"
	"  --memory-mb N, --flows N                 for all tenants together\n"
	"  --cells N                                an epoch, for all tenants of a core\n"
	"  --tenant-memory-mb N, --tenant-flows N, --tenant-cells N   for each tenant\n"
	"Debugging\n"
	"  --export-keys FILE    append every traffic key, as Wireshark's esp_sa table\n"
	"  --help, --version\n";

static const struct option known[] = {
	{ "socket", required_argument, NULL, 's' },
	{ "socket-mode", required_argument, NULL, 'o' },
	{ "link", required_argument, NULL, 'l' },
	{ "ready-fd", required_argument, NULL, 'r' },
	{ "epoch-us", required_argument, NULL, 'e' },
	{ "guard-us", required_argument, NULL, 'g' },
	{ "guard-cap-us", required_argument, NULL, 'G' },
	{ "phase-us", required_argument, NULL, 'a' },
	{ "cpus", required_argument, NULL, 'u' },
	{ "priority", required_argument, NULL, 'i' },
	{ "no-gso", no_argument, NULL, 'n' },
	{ "cipher", required_argument, NULL, 'x' },
	{ "ports", required_argument, NULL, 'p' },
	{ "memory-mb", required_argument, NULL, 'M' },
	{ "flows", required_argument, NULL, 'F' },
	{ "cells", required_argument, NULL, 'C' },
	{ "tenant-memory-mb", required_argument, NULL, 'm' },
	{ "tenant-flows", required_argument, NULL, 'f' },
	{ "tenant-cells", required_argument, NULL, 'c' },
	{ "export-keys", required_argument, NULL, 'k' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'v' },
	{ 0 },
};

/* An option's text, read from left to right. */
struct value {
	const char *name;
	char *rest;
};

/* Reads a number, which the end of the text or `separator` must follow. */
static uint64_t field(struct value *value, int base, uint64_t low, uint64_t high, char separator)
{
	const char *text = value->rest;
	uint64_t read = strtoull(text, &value->rest, base);

	if (!isdigit((unsigned char)*text) || read < low || read > high ||
	    (*value->rest && (*value->rest != separator || !*++value->rest)))
		hd_die(HD_EXIT_USAGE,
		       base == 8 ? "--%s: expected an octal number from %lo to %lo, not '%s'"
				 : "--%s: expected a whole number from %lu to %lu, not '%s'",
		       value->name, low, high, text);
	return read;
}

static uint64_t number(struct value *value, uint64_t low, uint64_t high)
{
	return field(value, 10, low, high, 0);
}

static void parse_cpus(struct hd_options *options, struct value *value)
{
	options->core_count = 0;
	do {
		int cpu = field(value, 10, 0, CPU_SETSIZE - 1, ',');

		for (unsigned int i = 0; i < options->core_count; i++)
			if (options->cpus[i] == cpu)
				hd_die(HD_EXIT_USAGE, "--cpus: CPU %d is named twice", cpu);
		if (options->core_count == HD_CORES_MAX)
			hd_die(HD_EXIT_USAGE, "--cpus: name at most %d", HD_CORES_MAX);
		options->cpus[options->core_count++] = cpu;
	} while (*value->rest);
}

static void parse_option(struct hd_options *options, int letter, struct value *value)
{
	switch (letter) {
	case 's':
		options->socket = value->rest;
		break;
	case 'o':
		options->socket_mode = field(value, 8, 0, 0777, 0);
		break;
	case 'l':
		if (options->link_count == HD_LINKS_MAX)
			hd_die(HD_EXIT_USAGE, "--link: give at most %d", HD_LINKS_MAX);
		options->links[options->link_count++] = number(value, 0, INT_MAX);
		break;
	case 'r':
		options->ready_fd = number(value, 0, INT_MAX);
		break;
	case 'e':
		options->timing.epoch_ns = number(value, 50, EPOCH_US_MAX) * NS_PER_US;
		break;
	case 'g':
		options->timing.guard_ns = number(value, 5, EPOCH_US_MAX) * NS_PER_US;
		break;
	case 'G':
		options->timing.guard_cap_ns = number(value, 5, EPOCH_US_MAX) * NS_PER_US;
		break;
	case 'a':
		options->phase_ns = number(value, 0, EPOCH_US_MAX) * NS_PER_US;
		break;
	case 'u':
		parse_cpus(options, value);
		break;
	case 'i':
		options->priority = number(value, 0, 99);
		break;
	case 'n':
		options->gso = false;
		break;
	case 'x':
		options->cipher = value->rest;
		break;
	case 'p':
		options->first_port = field(value, 10, 1, UINT16_MAX, '-');
		options->last_port = *value->rest ? number(value, options->first_port, UINT16_MAX)
						  : options->first_port;
		break;
	case 'M':
		options->total.memory = number(value, 1, MEMORY_MB_MAX) << 20;
		break;
	case 'F':
		options->total.flows = number(value, 1, UINT32_MAX);
		break;
	case 'C':
		options->total.cells_per_epoch = number(value, 2, UINT32_MAX);
		break;
	case 'm':
		options->tenant.memory = number(value, 1, MEMORY_MB_MAX) << 20;
		break;
	case 'f':
		options->tenant.flows = number(value, 1, UINT32_MAX);
		break;
	case 'c':
		options->tenant.cells_per_epoch = number(value, 2, UINT32_MAX);
		break;
	case 'k':
		options->key_file = value->rest;
		break;
	case 'h':
		fputs(usage, stdout);
		exit(0);
	case 'v':
		printf("hypaced %s (link %d, ABI %d)\n", PACER_VERSION, PACER_LINK_VERSION,
		       PACER_ABI_VERSION);
		exit(0);
	default:
		hd_die(HD_EXIT_USAGE, "see hypaced --help");
	}
}

static void settle_timing(struct hd_options *options)
{
	struct hp_timing *timing = &options->timing;

	if (timing->guard_ns == UNSET)
		timing->guard_ns = hd_min(timing->epoch_ns / 4, timing->guard_cap_ns);
	if (timing->guard_cap_ns == UNSET)
		timing->guard_cap_ns = hd_max(timing->epoch_ns * 6 / 10, timing->guard_ns);
	/* The kernel's tick falls on round times, and this keeps it out of the guard. */
	if (options->phase_ns == UNSET)
		options->phase_ns = timing->epoch_ns * 9 / 10;

	if (timing->guard_ns > timing->guard_cap_ns)
		hd_die(HD_EXIT_USAGE, "--guard-us must not be above --guard-cap-us");
	if (timing->guard_cap_ns > timing->epoch_ns * 9 / 10)
		hd_die(HD_EXIT_USAGE,
		       "the guard and its cap must leave a tenth of the epoch for sending: "
		       "lower them, or raise --epoch-us");
	if (options->phase_ns >= timing->epoch_ns)
		hd_die(HD_EXIT_USAGE, "--phase-us must be below --epoch-us");
}

void hd_parse_options(struct hd_options *options, int argc, char **argv)
{
	const struct hp_budget unlimited = { INT64_MAX, INT64_MAX, INT64_MAX };
	int letter, index = 0;

	*options = (struct hd_options){
		.socket_mode = 0600,
		.ready_fd = -1,
		.timing = { .epoch_ns = 1000 * NS_PER_US,
			    .guard_ns = UNSET,
			    .guard_cap_ns = UNSET },
		.phase_ns = UNSET,
		.cpus = { -1 },
		.core_count = 1,
		.gso = true,
		.total = unlimited,
		.tenant = unlimited,
	};
	while ((letter = getopt_long(argc, argv, "", known, &index)) != -1)
		parse_option(options, letter, &(struct value){ known[index].name, optarg });
	if (optind < argc)
		hd_die(HD_EXIT_USAGE, "unexpected '%s': see hypaced --help", argv[optind]);
	if (!options->socket && !options->link_count)
		hd_die(HD_EXIT_USAGE, "give --socket PATH or --link FD: see hypaced --help");
	if (!options->first_port) {
		options->first_port = options->socket ? 1024 : 1;
		options->last_port = UINT16_MAX;
	}
	settle_timing(options);
}
