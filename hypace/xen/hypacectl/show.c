// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tables for people, and JSON for programs. */
#include <inttypes.h>
#include <stdio.h>

#include "hypacectl.h"

#define JSON_FORMAT 1

#define for_each_domain(d) \
	for (bool more = next_domain(0, d); more; more = next_domain((d)->domain + 1, d))

struct counter {
	const char *name;
	bool departure;
};

#define COUNTER(name, departure, help) { #name, departure },
static const struct counter host_counters[] = { HYPACE_HOST_COUNTERS(COUNTER){ 0 } };
static const struct counter domain_counters[] = { PACER_PUBLIC_COUNTERS(COUNTER){ 0 } };

/* Names come from xenstore, so they may hold anything. */
static void print_name(uint16_t id, bool json)
{
	for (const unsigned char *c = (const void *)domain_name(id); *c; c++) {
		if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
			printf(json ? "\\u%04x" : "\\x%02x", *c);
		else
			putchar(*c);
	}
}

static void json_counters(const struct counter *counters, const uint64_t *values)
{
	printf("\"counters\": {");
	for (size_t i = 0; counters[i].name; i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "", counters[i].name, values[i]);
	printf("}");
}

static void json_resources(const char *name, const struct hypace_resources *resources)
{
	printf("\"%s\": {\"cells_per_epoch\": %" PRIu64 ", \"flows\": %" PRIu64
	       ", \"memory\": %" PRIu64 ", \"heap\": %" PRIu64 "}, ",
	       name, resources->cells_per_epoch, resources->flows, resources->memory,
	       resources->heap);
}

static void print_address(const struct hypace_host *host)
{
	printf("%u.%u.%u.%u", host->address[0], host->address[1], host->address[2],
	       host->address[3]);
}

/* Both commands give the same document. */
static void show_json(const struct hypace_host *host)
{
	struct hypace_domain domain;
	const char *comma = "";

	printf("{\"format\": %d, \"address\": \"", JSON_FORMAT);
	print_address(host);
	printf("\", \"cpu\": %u, \"link_up\": %s, ", host->cpu, host->link_up ? "true" : "false");
#define FIELD(name) printf("\"" #name "\": %" PRIu64 ", ", host->name)
	FIELD(epoch_ns);
	FIELD(guard_ns);
	FIELD(guard_cap_ns);
	FIELD(heap);
	FIELD(heap_granted);
	FIELD(cells_per_epoch);
	FIELD(cells_per_epoch_granted);
	json_counters(host_counters, host->counters_room);

	printf(", \"lateness\": [");
	for (int i = 0; i < HYPACE_LATENESS_BUCKETS - 1; i++)
		printf("{\"below_ns\": %lu, \"batches\": %" PRIu64 "}, ", 1ul << i,
		       host->lateness[i]);
	printf("{\"below_ns\": null, \"batches\": %" PRIu64 "}], \"domains\": [",
	       host->lateness[HYPACE_LATENESS_BUCKETS - 1]);

	for_each_domain(&domain) {
		printf("%s{\"id\": %u, \"name\": \"", comma, domain.domain);
		print_name(domain.domain, true);
		printf("\", \"attached\": %s, \"ports\": [%u, %u], ",
		       domain.attached ? "true" : "false", domain.first_port, domain.last_port);
		json_resources("granted", &domain.granted);
		json_resources("used", &domain.used);
		json_counters(domain_counters, domain.counters_room);
		printf("}");
		comma = ", ";
	}
	printf("]}\n");
}

static void print_host(const struct hypace_host *host)
{
	printf("HyPace on CPU%u at ", host->cpu);
	print_address(host);
	printf(", NIC %02x:%02x.%u (", host->nic >> 8, host->nic >> 3 & 31, host->nic & 7);
	for (size_t i = 0; i < sizeof(host->mac); i++)
		printf("%s%02x", i ? ":" : "", host->mac[i]);
	printf("), link %s\n", host->link_up ? "up" : "DOWN");
	printf("Epoch %" PRIu64 " us, guard %" PRIu64 " us (cap %" PRIu64 ")\n",
	       host->epoch_ns / 1000, host->guard_ns / 1000, host->guard_cap_ns / 1000);
	printf("Granted: %" PRIu64 " of %" PRIu64 " cells an epoch, %" PRIu64 " of %" PRIu64
	       " MiB of heap\n",
	       host->cells_per_epoch_granted, host->cells_per_epoch, host->heap_granted / MIB,
	       host->heap / MIB);
}

static void print_pair(uint64_t first, char separator, uint64_t second, uint64_t unit)
{
	char text[48];

	snprintf(text, sizeof(text), "%" PRIu64 "%c%" PRIu64, (first + unit - 1) / unit, separator,
		 second / unit);
	printf("%-12s", text);
}

void show_list(bool json)
{
	struct hypace_host host = get_host();
	struct hypace_domain domain;

	if (json)
		return show_json(&host);
	print_host(&host);
	printf("\n%-6s%-10s%-12s%-12s%-12s%-12s%-12s%s\n", "ID", "STATE", "PORTS", "CELLS", "FLOWS",
	       "MEMORY MiB", "HEAP MiB", "NAME");
	for_each_domain(&domain) {
		printf("%-6u%-10s", domain.domain, domain.attached ? "attached" : "allowed");
		print_pair(domain.first_port, '-', domain.last_port, 1);
		print_pair(domain.used.cells_per_epoch, '/', domain.granted.cells_per_epoch, 1);
		print_pair(domain.used.flows, '/', domain.granted.flows, 1);
		print_pair(domain.used.memory, '/', domain.granted.memory, MIB);
		print_pair(domain.used.heap, '/', domain.granted.heap, MIB);
		print_name(domain.domain, false);
		putchar('\n');
	}
}

static void print_counters(const struct counter *counters, const uint64_t *values)
{
	for (size_t i = 0; counters[i].name; i++)
		printf("  %-24s%12" PRIu64 "%s\n", counters[i].name, values[i],
		       counters[i].departure && values[i] ? "  (departure)" : "");
}

void show_counters(bool json)
{
	struct hypace_host host = get_host();
	struct hypace_domain domain;

	if (json)
		return show_json(&host);
	print_host(&host);
	print_counters(host_counters, host.counters_room);

	printf("\nBatches, by the time from their boundary to the doorbell\n");
	for (int i = 0; i < HYPACE_LATENESS_BUCKETS; i++) {
		bool last = i == HYPACE_LATENESS_BUCKETS - 1;

		if (host.lateness[i])
			printf("  %s %15.3f us%12" PRIu64 "\n", last ? "above" : "below",
			       (double)(1ul << (i - last)) / 1000, host.lateness[i]);
	}

	for_each_domain(&domain) {
		printf("\nDomain %u, ", domain.domain);
		print_name(domain.domain, false);
		printf("%s\n", domain.attached ? "" : ": not attached");
		if (domain.attached)
			print_counters(domain_counters, domain.counters_room);
	}
}
