// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The provider's command: decides which domains may use HyPace, and shows how it is doing. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hypacectl.h"

static const char usage[] =
	"usage: hypacectl allow DOMAIN --ports FIRST[-LAST] [--core N] [LIMIT]...\n"
	"       hypacectl limit DOMAIN [--ports FIRST[-LAST]] [LIMIT]...\n"
	"       hypacectl revoke DOMAIN\n"
	"       hypacectl list [--json]\n"
	"       hypacectl counters [--json]\n"
	"       hypacectl watch [FOLDER]\n"
	"\n"
	"watch allows each domain as it starts, if its file in FOLDER (default /etc/xen)\n"
	"has a line such as: hypace = \"--ports 4500 --cells 4\"\n"
	"--core chooses among several reserved cores (default 0).\n"
	"DOMAIN is a name or an id. Its grant ends when it is destroyed. Limits:\n"
	"  --cells N    cells in an epoch (default 2)\n"
	"  --flows N    flows at once (default 1024)\n"
	"  --memory N   MiB, shared region and engine together (default 256)\n"
	"  --heap N     MiB of Xen's own memory for the engine (default 4)\n";

#define NO_CORE UINT64_MAX

static const struct hypace_resources stock = {
	.memory = 256 * MIB,
	.heap = 4 * MIB,
	.flows = 1024,
	.cells_per_epoch = 2,
};

/* `rest` takes what follows the number. Without it, nothing may. */
static uint64_t number(const char *option, const char *text, uint64_t low, uint64_t high,
		       char **rest)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (!isdigit((unsigned char)*text) || (*end && !rest) || value < low || value > high)
		fail(EXIT_USAGE, "%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'.",
		     option, low, high, text);
	if (rest)
		*rest = end;
	return value;
}

static void parse_ports(const char *text, struct hypace_domain *grant)
{
	char *rest;

	grant->first_port = number("--ports", text, 1, UINT16_MAX, &rest);
	grant->last_port =
		*rest == '-' ? number("--ports", rest + 1, grant->first_port, UINT16_MAX, NULL)
			     : number("--ports", text, 1, UINT16_MAX, NULL);
}

/* Leaves what is not given as 0. Returns the domain's name or id. */
static const char *parse_grant(int argc, char **argv, struct hypace_domain *grant)
{
	static const struct option options[] = {
		{ "ports", required_argument, NULL, 'p' },
		{ "core", required_argument, NULL, 'o' },
		{ "cells", required_argument, NULL, 'c' },
		{ "flows", required_argument, NULL, 'f' },
		{ "memory", required_argument, NULL, 'm' },
		{ "heap", required_argument, NULL, 'h' },
		{ 0 },
	};
	struct hypace_resources *asked = &grant->granted;
	int option;

	while ((option = getopt_long(argc, argv, ":", options, NULL)) != -1) {
		if (option == 'p')
			parse_ports(optarg, grant);
		else if (option == 'o')
			grant->core = number("--core", optarg, 0, HYPACE_CORES_MAX - 1, NULL);
		else if (option == 'c')
			asked->cells_per_epoch =
				number("--cells", optarg, 2, PACER_CELLS_PER_EPOCH_MAX, NULL);
		else if (option == 'f')
			asked->flows = number("--flows", optarg, 1, PACER_FLOWS_MAX, NULL);
		else if (option == 'm')
			asked->memory = number("--memory", optarg, 1, 4096, NULL) * MIB;
		else if (option == 'h')
			asked->heap = number("--heap", optarg, 1, 4096, NULL) * MIB;
		else
			fail(EXIT_USAGE, "%s %s. See hypacectl --help.", argv[optind - 1],
			     option == ':' ? "needs a value" : "is not an option");
	}
	if (optind != argc - 1)
		fail(EXIT_USAGE, "%s takes one domain. See hypacectl --help.", argv[0]);
	return argv[optind];
}

static _Noreturn void explain(int error, const char *name, const struct hypace_domain *before)
{
	struct hypace_host host = get_core(before->core).host;

	switch (error) {
	case EADDRINUSE:
		fail(EXIT_FAILURE, "another domain has some of those ports. See hypacectl list.");
	case ENOSPC:
		fail(EXIT_FAILURE,
		     "that would oversubscribe the host: %s can have --cells %" PRIu64
		     " and --heap %" PRIu64 " at most.",
		     name,
		     host.cells_per_epoch - host.cells_per_epoch_granted +
			     before->granted.cells_per_epoch,
		     (host.heap - host.heap_granted + before->granted.heap) / MIB);
	case EMFILE:
		fail(EXIT_FAILURE, "this Xen was built for %u domains. Revoke one.",
		     host.max_domains);
	case EXDEV:
		fail(EXIT_FAILURE, "%s is on another core. To move it, revoke it first.", name);
	case EBUSY:
		fail(EXIT_FAILURE, "%s is using more than that. Stop pacer in it, or revoke it.",
		     name);
	default:
		fail(EXIT_FAILURE, "%s: %s", name, strerror(error));
	}
}

static void set_grant(int argc, char **argv, bool is_new)
{
	struct hypace_domain grant = { .core = NO_CORE }, before;
	struct hypace_resources *asked = &grant.granted;
	const char *name = parse_grant(argc, argv, &grant);
	const struct hypace_resources *base = is_new ? &stock : &before.granted;
	bool allowed;
	int error;

	if (is_new && !grant.first_port)
		fail(EXIT_USAGE, "allow needs --ports, such as --ports 4500-4509.");
	grant.domain = find_domain(name);
	allowed = next_domain(grant.domain, &before) && before.domain == grant.domain;
	if (allowed == is_new)
		fail(EXIT_FAILURE, "%s is %s. Use hypacectl %s.", name,
		     allowed ? "allowed already" : "not allowed", allowed ? "limit" : "allow");
	if (is_new)
		before = (struct hypace_domain){ .core = grant.core == NO_CORE ? 0 : grant.core };

	grant.core = grant.core == NO_CORE ? before.core : grant.core;
	get_core(grant.core);
	grant.first_port = grant.first_port ?: before.first_port;
	grant.last_port = grant.last_port ?: before.last_port;
	asked->memory = asked->memory ?: base->memory;
	asked->heap = asked->heap ?: base->heap;
	asked->flows = asked->flows ?: base->flows;
	asked->cells_per_epoch = asked->cells_per_epoch ?: base->cells_per_epoch;
	error = hypercall(HYPACE_OP_ALLOW, &grant, sizeof(grant));
	if (error)
		explain(error, name, &before);
}

static void end_grant(const char *name)
{
	struct hypace_domain grant = { .domain = find_domain(name) };

	if (hypercall(HYPACE_OP_REVOKE, &grant, sizeof(grant)))
		fail(EXIT_FAILURE, "%s is not allowed, so there is nothing to revoke.", name);
}

int main(int argc, char **argv)
{
	const char *command = argc > 1 ? argv[1] : "", *last = argv[argc - 1];
	bool json = argc == 3 && !strcmp(last, "--json");

	if (!strcmp(last, "--help") || !strcmp(last, "-h")) {
		fputs(usage, stdout);
	} else if (!strcmp(command, "allow") || !strcmp(command, "limit")) {
		set_grant(argc - 1, argv + 1, !strcmp(command, "allow"));
	} else if (!strcmp(command, "revoke") && argc == 3) {
		end_grant(last);
	} else if (!strcmp(command, "list") && (argc == 2 || json)) {
		show_list(json);
	} else if (!strcmp(command, "counters") && (argc == 2 || json)) {
		show_counters(json);
	} else if (!strcmp(command, "watch") && argc <= 3) {
		watch_domains(argc == 3 ? last : "/etc/xen");
	} else {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	if (fflush(stdout))
		fail(EXIT_FAILURE, "cannot write: %s", strerror(errno));
	return EXIT_SUCCESS;
}
