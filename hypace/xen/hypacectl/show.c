// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tables for people, and JSON for programs. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "hypacectl.h"

#define JSON_FORMAT 1

#define for_each_domain(d) \
	for (bool more = next_domain(0, d); more; more = next_domain((d)->domain + 1, d))

#define for_each_core(c) for (unsigned int n = 0; find_core(n, c); n++)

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

/* Valid until the next call. Empty if the address is all zeros. */
static const char *address_text(int family, const uint8_t *address)
{
	static char text[INET6_ADDRSTRLEN];

	inet_ntop(family, address, text, sizeof(text));
	return text[strspn(text, "0.:")] ? text : "";
}

static void json_core(const struct hypace_core *core)
{
	const struct hypace_host *host = &core->host;

	printf("\"address\": \"%s\", ", address_text(AF_INET, host->address));
	printf("\"address6\": \"%s\", ", address_text(AF_INET6, core->address6));
	printf("\"driver\": \"%s\", \"vlan\": %u, ", core->driver, core->vlan);
	printf("\"cpu\": %u, \"link_up\": %s, ", host->cpu, host->link_up ? "true" : "false");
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
	printf("{\"below_ns\": null, \"batches\": %" PRIu64 "}]",
	       host->lateness[HYPACE_LATENESS_BUCKETS - 1]);
}

/* Both commands give the same document. The first core's fields are also at its top. */
static void show_json(void)
{
	struct hypace_core core = get_core(0);
	struct hypace_domain domain;
	const char *comma = "";

	printf("{\"format\": %d, ", JSON_FORMAT);
	json_core(&core);
	printf(", \"cores\": [");
	for_each_core(&core) {
		printf("%s{", core.index ? ", " : "");
		json_core(&core);
		printf("}");
	}
	printf("], \"domains\": [");
	for_each_domain(&domain) {
		printf("%s{\"id\": %u, \"name\": \"", comma, domain.domain);
		print_name(domain.domain, true);
		printf("\", \"attached\": %s, \"ports\": [%u, %u], ",
		       domain.attached ? "true" : "false", domain.first_port, domain.last_port);
		printf("\"core\": %" PRIu64 ", ", domain.core);
		json_resources("granted", &domain.granted);
		json_resources("used", &domain.used);
		json_counters(domain_counters, domain.counters_room);
		printf("}");
		comma = ", ";
	}
	printf("]}\n");
}

static void print_core(const struct hypace_core *core)
{
	const struct hypace_host *host = &core->host;

	printf("%sHyPace on CPU%u (core %u) at", core->index ? "\n" : "", host->cpu, core->index);
	if (*address_text(AF_INET, host->address))
		printf(" %s,", address_text(AF_INET, host->address));
	if (*address_text(AF_INET6, core->address6))
		printf(" %s,", address_text(AF_INET6, core->address6));
	if (core->vlan)
		printf(" VLAN %u,", core->vlan);
	printf(" %s NIC %02x:%02x.%u (", core->driver, host->nic >> 8, host->nic >> 3 & 31,
	       host->nic & 7);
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

static void list_core(const struct hypace_core *core)
{
	struct hypace_domain domain;

	print_core(core);
	printf("\n%-6s%-10s%-12s%-12s%-12s%-12s%-12s%s\n", "ID", "STATE", "PORTS", "CELLS", "FLOWS",
	       "MEMORY MiB", "HEAP MiB", "NAME");
	for_each_domain(&domain) {
		if (domain.core != core->index)
			continue;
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

void show_list(bool json)
{
	struct hypace_core core;

	if (json)
		return show_json();
	for_each_core(&core)
		list_core(&core);
}

static void print_counters(const struct counter *counters, const uint64_t *values)
{
	for (size_t i = 0; counters[i].name; i++)
		printf("  %-24s%12" PRIu64 "%s\n", counters[i].name, values[i],
		       counters[i].departure && values[i] ? "  (departure)" : "");
}

static void print_core_counters(const struct hypace_core *core)
{
	const struct hypace_host *host = &core->host;

	print_core(core);
	print_counters(host_counters, host->counters_room);

	printf("\nBatches, by the time from their boundary to the doorbell\n");
	for (int i = 0; i < HYPACE_LATENESS_BUCKETS; i++) {
		bool last = i == HYPACE_LATENESS_BUCKETS - 1;

		if (host->lateness[i])
			printf("  %s %15.3f us%12" PRIu64 "\n", last ? "above" : "below",
			       (double)(1ul << (i - last)) / 1000, host->lateness[i]);
	}
}

void show_counters(bool json)
{
	struct hypace_domain domain;
	struct hypace_core core;

	if (json)
		return show_json();
	for_each_core(&core)
		print_core_counters(&core);
	for_each_domain(&domain) {
		printf("\nDomain %u, ", domain.domain);
		print_name(domain.domain, false);
		printf("%s\n", domain.attached ? "" : ": not attached");
		if (domain.attached)
			print_counters(domain_counters, domain.counters_room);
	}
}
