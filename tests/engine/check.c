/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "check.h"

#include <inttypes.h>
#include <stdarg.h>

#define TESTS_MAX 128

static struct {
	const char *name;
	void (*run)(void);
} tests[TESTS_MAX];
static int test_count;

uint64_t current_seed;

void add_test(const char *name, void (*run)(void))
{
	if (test_count == TESTS_MAX)
		abort();
	tests[test_count].name = name;
	tests[test_count++].run = run;
}

void fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fprintf(stderr, "%s:%d: seed %" PRIu64 ": ", file, line, current_seed);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	_Exit(1);
}

void check_that(const char *file, int line, const char *text, bool holds)
{
	if (!holds)
		fail(file, line, "failed: %s", text);
}

void check_equal(const char *file, int line, const char *text, uint64_t got, uint64_t expected)
{
	if (got != expected)
		fail(file, line, "%s is %" PRIu64 ", not %" PRIu64, text, got, expected);
}

uint64_t draw(uint64_t *state, uint64_t low, uint64_t high)
{
	return low + sim_random(state) % (high - low + 1);
}

struct sim_config exchanges(void)
{
	static const struct pacer_class classes[] = {
		{ .id = 7, .delay_us = 15000, .cells = 72, .spacing_ns = 500000 },
		{ .id = 9, .delay_us = 30000, .cells = 8, .spacing_ns = 5000000 },
	};
	struct sim_config config = sim_defaults();

	config.classes = classes;
	config.class_count = 2;
	return config;
}

struct sim_config cover(uint32_t down_ns, uint32_t up_ns, uint32_t burst_us)
{
	struct sim_config config = sim_defaults();

	config.shape = (struct pacer_shape){
		.mode = PACER_MODE_COVER,
		.grid_us = 10000,
		.down_ns = down_ns,
		.up_ns = up_ns,
		.burst_us = burst_us,
	};
	return config;
}

struct sim *start(const struct sim_config *config)
{
	struct sim *sim = sim_create(config);

	if (!sim)
		fail(__FILE__, __LINE__, "the configuration was refused");
	return sim;
}

uint64_t cells_between(const struct sim *sim, enum sim_side from, uint64_t begin, uint64_t end)
{
	uint64_t count = 0;

	for (size_t i = 0; i < sim->trace_length; i++) {
		const struct sim_packet *packet = &sim->trace[i];

		count += packet->from == from && packet->length != PACER_SHORT_CELL &&
			 packet->time >= begin && packet->time < end;
	}
	return count;
}

uint64_t departures(struct sim *sim)
{
	uint64_t sum = 0;

	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		struct pacer_counters counters = sim_counters(sim, side);

#define ADD_PUBLIC(name, departure, help) sum += departure * counters.open.name;
#define ADD_SECRET(name, departure, help) sum += departure * counters.secret.name;
#define ADD_GUEST(name, departure, help) sum += departure * sim->nodes[side].gpace->counters.name;
		PACER_PUBLIC_COUNTERS(ADD_PUBLIC)
		PACER_SECRET_COUNTERS(ADD_SECRET)
		PACER_GUEST_COUNTERS(ADD_GUEST)
	}
	return sum;
}

bool same_trace(const struct sim *a, const struct sim *b)
{
	for (size_t i = 0; i < a->trace_length && i < b->trace_length; i++) {
		const struct sim_packet *x = &a->trace[i], *y = &b->trace[i];

		if (x->time != y->time || x->from != y->from || x->length != y->length ||
		    x->number != y->number || x->port != y->port || x->tunnel != y->tunnel)
			return false;
	}
	return a->trace_length == b->trace_length;
}

void check_whole(const struct sim_connection *connection)
{
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		const struct sim_app *app = &connection->apps[side];

		CHECK(app->finished);
		CHECK(!app->corrupt);
		CHECK(!app->got_reset);
		EQUAL(app->delivered, connection->apps[!side].written);
		CHECK(app->got_fin);
	}
}

void finish_clean(struct sim *sim)
{
	CHECK(sim_finish(sim, sim->now + 60 * SECOND));
	sim->config.network.loss = 0;
	sim_run(sim, sim->now + (sim->config.shape.mode == PACER_MODE_COVER ? 1 : 5) * SECOND);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		const struct gp_core *gpace = sim->nodes[side].gpace;

		for (uint32_t i = 0; i < sim->config.limits[SIM_CLIENT].tunnels; i++)
			EQUAL(sim_status(sim, side, i).flows, 0);
		EQUAL(PUBLIC(sim, side, flows_closed), PUBLIC(sim, side, flows_opened));
		EQUAL(sim_counters(sim, side).rx_blocks_used, 0);
		EQUAL(pacer_pool_free(&gpace->tx), gpace->tx.count);
		EQUAL(SECRET(sim, side, ring_faults) + SECRET(sim, side, peer_faults), 0);
	}
	sim_destroy(sim);
}

int main(int argc, char **argv)
{
	for (int i = 0; i < test_count; i++) {
		if (argc < 2) {
			puts(tests[i].name);
		} else if (!strcmp(argv[1], tests[i].name)) {
			tests[i].run();
			return 0;
		}
	}
	return argc < 2 ? 0 : 2;
}
