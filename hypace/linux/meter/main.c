// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * hypace-meter: times each step of an epoch, for `pacer calibrate` and the benchmarks.
 *
 * It runs a server and a client in turn on one thread, over loopback, with the code that hypaced
 * uses. It prints one JSON object, with a row of nanoseconds and counts for each epoch.
 */
#include <errno.h>
#include <malloc.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cipher.h"
#include "cpu.h"
#include "end.h"
#include "realtime.h"
#include "util.h"

#define SETTLE_EPOCHS 60
#define OPEN_EPOCHS_MAX 100000
#define ESP_HEADER 16
#define REALTIME_PERCENT 90

/* clang-format off */
#define COLUMNS(X) \
	X(wake)     /* from when the sleep should have ended */ \
	X(read)     /* the kernel's share of receiving */ \
	X(prepare)  /* open what came, then fill and seal the batch */ \
	X(send)     \
	X(finish)   \
	X(sent)     /* full cells */ \
	X(received) /* stream bytes */
/* clang-format on */

#define FIELD(name) uint64_t name;
struct steps {
	COLUMNS(FIELD)
};

struct row {
	struct steps server, client;
	uint64_t bare; /* sealing and sending as many cells as the server did, with no engine */
};

static struct load load = { .cell = PACER_CELL_STOCK, .cells = 128, .tunnels = 1, .flows = 1 };
static uint32_t epochs = 1000, pause_us, priority, cpu = UINT32_MAX, bare;
static const char *cipher_name;
static struct end server, client;
static uint64_t epoch;

static void parse_word(const char *word)
{
	static const struct {
		const char *name;
		uint32_t *value, low, high;
	} known[] = {
		{ "cell=", &load.cell, PACER_CELL_MIN, PACER_CELL_MAX },
		{ "cells=", &load.cells, 1, PACER_CELLS_PER_EPOCH_MAX },
		{ "tunnels=", &load.tunnels, 1, PACER_TUNNELS_MAX },
		{ "flows=", &load.flows, 0, PACER_FLOWS_MAX },
		{ "idle_flows=", &load.idle_flows, 0, PACER_FLOWS_MAX },
		{ "both=", &load.both, 0, 1 },
		{ "reply=", &load.reply, 0, 4096 },
		{ "bare=", &bare, 0, 1 },
		{ "epochs=", &epochs, 1, 10000000 },
		{ "pause_us=", &pause_us, 0, 1000000 },
		{ "priority=", &priority, 0, 99 },
		{ "cpu=", &cpu, 0, 1023 },
	};

	if (!strncmp(word, "cipher=", strlen("cipher="))) {
		cipher_name = word + strlen("cipher=");
		return;
	}
	for (size_t i = 0; i < hd_count(known); i++) {
		size_t length = strlen(known[i].name);
		unsigned long value;
		char *rest;

		if (strncmp(word, known[i].name, length) != 0)
			continue;
		value = strtoul(word + length, &rest, 10);
		if (*rest || value < known[i].low || value > known[i].high)
			break;
		*known[i].value = value;
		return;
	}
	hd_die(HD_EXIT_USAGE, "hypace-meter can't take '%s'; run it through pacer calibrate", word);
}

static uint64_t lap(uint64_t *since)
{
	uint64_t before = *since;

	*since = hd_now();
	return *since - before;
}

static struct steps run_end(struct end *end, uint64_t pause_ns)
{
	struct hd_tenant *tenant = &end->tenant;
	uint64_t sent = hp_counters(tenant->engine)->cells_sent, received = end->bytes_received;
	uint64_t clock = hd_now() + pause_ns;
	struct steps steps;

	hd_sleep_until(clock);
	steps.wake = lap(&clock);
	hd_endpoint_read(tenant->endpoints[0]);
	steps.read = lap(&clock);
	hd_tenant_receive(tenant, epoch, HP_NEVER);
	hd_tenant_prepare(tenant, epoch);
	steps.prepare = lap(&clock);
	hd_batch_send(&tenant->batch);
	steps.send = lap(&clock);
	hp_finish(tenant->engine, epoch);
	steps.finish = lap(&clock);
	serve_guest(end);
	steps.sent = hp_counters(tenant->engine)->cells_sent - sent;
	steps.received = end->bytes_received - received;
	return steps;
}

static struct row run_epoch(uint64_t pause_ns)
{
	struct row row = { 0 };

	epoch++;
	row.server = run_end(&server, pause_ns);
	row.client = run_end(&client, 0);
	return row;
}

/* The floor for the server's work: the same cipher, and trains to a socket like the client's. */
static uint64_t run_bare(uint64_t cells)
{
	static _Alignas(64) uint8_t context[4096], discard[HD_TRAIN_BYTES];
	static struct hd_socket source, sink;
	static const uint8_t key[PACER_KEY_BYTES];
	uint64_t train = hd_min(HD_TRAIN_BYTES / load.cell, HD_TRAIN_CELLS), clock;
	uint8_t *buffer = server.tenant.batch.buffer;

	if (!source.fd) {
		struct pacer_address address = server.tenant.endpoints[0]->socket.address;
		union hd_sockaddr name;
		socklen_t length = sizeof(name);

		address.port = 0;
		if (hd_socket_open(&source, &address) || hd_socket_open(&sink, &address) ||
		    getsockname(sink.fd, &name.any, &length) ||
		    connect(source.fd, &name.any, length) ||
		    setsockopt(source.fd, SOL_UDP, UDP_SEGMENT, &load.cell, sizeof(load.cell)))
			hd_die(HD_EXIT_FAILED, "can't set up the bare loop: %s", strerror(errno));
		hd_cipher->set_key(context, key);
	}
	clock = hd_now();
	for (uint8_t *cell = buffer; cell < buffer + cells * load.cell; cell += load.cell)
		hd_cipher->seal(context, key, cell, cell + ESP_HEADER,
				load.cell - ESP_HEADER - HP_TAG_BYTES);
	for (uint64_t done = 0; done < cells; done += train)
		send(source.fd, buffer + done * load.cell, hd_min(train, cells - done) * load.cell,
		     0);
	clock = hd_now() - clock;
	while (recv(sink.fd, discard, sizeof(discard), 0) > 0)
		;
	return clock;
}

static void warm_up(void)
{
	while (hp_counters(server.tenant.engine)->handshakes < load.tunnels &&
	       epoch < OPEN_EPOCHS_MAX)
		run_epoch(0);
	for (int i = 0; i < SETTLE_EPOCHS; i++)
		run_epoch(0);
	open_flows(&client);
	while (server.guest->sockets < load.flows + load.idle_flows) {
		if (epoch >= OPEN_EPOCHS_MAX)
			hd_die(HD_EXIT_FAILED, "the meter's flows did not open; is loopback up?");
		run_epoch(0);
	}
	/* Congestion windows must open, and a server looks at a new flow for two seconds. */
	client.asking = load.reply;
	for (int i = 0; i < (load.reply ? 2100 : SETTLE_EPOCHS); i++)
		run_epoch(0);
}

static void print_column(const char *name, const struct row *rows, size_t offset)
{
	printf(",\n\"%s\": [", name);
	for (uint32_t i = 0; i < epochs; i++)
		printf("%s%lu", i ? "," : "",
		       *(const uint64_t *)((const uint8_t *)&rows[i] + offset));
	putchar(']');
}

#define PRINT(name)                                                             \
	print_column("server_" #name, rows, offsetof(struct row, server.name)); \
	print_column("client_" #name, rows, offsetof(struct row, client.name));

int main(int argc, char **argv)
{
	const struct hd_tenant *tenant = &server.tenant;
	size_t heap, memory;
	struct row *rows;
	atomic_bool realtime = false;

	for (int i = 1; i < argc; i++)
		parse_word(argv[i]);
	hd_cipher = hd_choose_cipher(cipher_name);
	rows = hd_map(epochs * sizeof(*rows));
	if (!hd_cipher || !rows || (cpu != UINT32_MAX && !hd_pin(cpu)))
		hd_die(HD_EXIT_USAGE, "the meter lacks that cipher, that CPU, or memory");
	prctl(PR_SET_TIMERSLACK, 1);

	start_ends(&server, &client, &load);
	heap = mallinfo2().uordblks;
	warm_up();
	/* OpenSSL keeps keys on the heap, and half of those are the client's. */
	memory = hp_size(&tenant->limits, hd_cipher) +
		 (hd_max(mallinfo2().uordblks, heap) - heap) / 2;

	if (priority)
		realtime_enter(priority, REALTIME_PERCENT, &realtime);
	for (uint32_t i = 0; i < epochs; i++) {
		rows[i] = run_epoch(pause_us * NS_PER_US);
		rows[i].bare = bare ? run_bare(rows[i].server.sent) : 0;
	}

	printf("{\"memory\": %zu, \"realtime\": %s, \"cipher\": \"%s\"", memory,
	       realtime ? "true" : "false",
	       hd_cipher == &hp_openssl_cipher ? "openssl" : "ipsec-mb");
	COLUMNS(PRINT)
	print_column("bare", rows, offsetof(struct row, bare));
	puts("}");
	hd_unmap(rows, epochs * sizeof(*rows));
	return 0;
}
