/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Visits: loads of one class have one shape on any path, and what does not fit is counted. */
#include "check.h"

#define PAGE 7
#define OTHER_PAGE 9
#define CLICK SECOND
#define THINK (40 * MS)
#define DOWN(id, cells)                 \
	{                               \
		id, 6000, cells, 200000 \
	}
#define UP(id, wait_ms, cells)               \
	{                                    \
		id, (wait_ms)*1000, cells, 0 \
	}

static const struct pacer_class rounds[] = {
	DOWN(0, 4),	     UP(0, 10, 2),	   DOWN(0, 4),	    UP(0, 20, 2),
	DOWN(0, 4),	     UP(0, 40, 2),	   DOWN(PAGE, 100), UP(PAGE, 40, 6),
	DOWN(PAGE, 400),     UP(PAGE, 40, 2),	   DOWN(PAGE, 10),  UP(PAGE, 100, 1),
	DOWN(OTHER_PAGE, 9), UP(OTHER_PAGE, 5, 1),
};

static struct sim_config visits(void)
{
	struct sim_config config = sim_defaults();

	config.shape = (struct pacer_shape){
		.mode = PACER_MODE_VISITS,
		.grid_us = 5000,
		.max_part = 256,
		.usual = { .request_cells = 3,
			   .decide_us = 5000,
			   .delay_us = 6000,
			   .cells = 16,
			   .spacing_ns = 200000 },
		.burst_us = 20000,
	};
	config.classes = rounds;
	config.class_count = sizeof(rounds) / sizeof(*rounds);
	return config;
}

struct page {
	uint64_t document, image, script, font, think;
	uint64_t ping_after, close_after; /* the browser's own timers */
	struct sim_step steps[4][24];
};

static void set_steps(struct sim_step *to, const struct sim_step *from)
{
	do
		*to++ = *from;
	while (from++->op != SIM_END);
}

/* A handshake and a document; a script, and on a second connection an image; then a font. */
static struct sim *load(const struct sim_config *config, struct page *page)
{
	struct sim *sim = start(config);

	set_steps(page->steps[0],
		  STEPS(WRITE(2000), READ(3000), WAIT(3 * MS), WRITE(500), READ(page->document),
			WAIT(page->think), { SIM_CONNECT, 1 }, WRITE(100), READ(page->script),
			WAIT(page->think), WRITE(100), READ(page->font), WAIT(page->ping_after),
			WRITE(39), READ(39), WAIT(page->close_after), SHUTDOWN, READ_ALL, CLOSE));
	set_steps(page->steps[1],
		  STEPS(READ(2000), WRITE(3000), READ(500), INDICATE(PAGE), WRITE(page->document),
			READ(100), INDICATE(0), WRITE(page->script), READ(100), WRITE(page->font),
			READ(39), WRITE(39), READ_ALL, CLOSE));
	set_steps(page->steps[2], STEPS(WRITE(300), READ_ALL, CLOSE));
	set_steps(page->steps[3], STEPS(READ(300), WRITE(page->image),
					WAIT(page->close_after + SECOND * 8), WRITE(63), CLOSE));
	sim_connect(sim, CLICK, page->steps[0], page->steps[1]);
	sim_connect(sim, HP_NEVER, page->steps[2], page->steps[3]);
	return sim;
}

static struct page smallest(void)
{
	return (struct page){ 1, 1, 1, 1, 0, 10 * SECOND, SECOND, {} };
}

static struct page largest(void)
{
	return (struct page){ 100 * PAYLOAD,  300 * PAYLOAD, 100 * PAYLOAD, 10 * PAYLOAD,
			      THINK - 2 * MS, 11 * SECOND,   3 * SECOND,    {} };
}

static void finish_load(struct sim *sim)
{
	CHECK(sim_finish(sim, sim->now + 60 * SECOND));
	check_whole(sim->connections[0]);
	check_whole(sim->connections[1]);
	finish_clean(sim);
}

TEST(a_visit_sends_the_cells_of_its_class)
{
	struct sim_config config = visits();
	struct page page = largest();
	struct sim *sim = load(&config, &page);

	sim_run(sim, 3 * SECOND);
	EQUAL(cells_between(sim, SIM_SERVER, CLICK, HP_NEVER), 4 + 100 + 400 + 10 + 1);
	EQUAL(cells_between(sim, SIM_CLIENT, CLICK, HP_NEVER), 3 + 2 + 6 + 2 + 1);
	EQUAL(sim->connections[0]->apps[SIM_CLIENT].read, 3000 + 210 * PAYLOAD);
	EQUAL(PUBLIC(sim, SIM_CLIENT, visits) + PUBLIC(sim, SIM_SERVER, visits), 2);
	EQUAL(departures(sim), 0);
	finish_load(sim);
}

TEST(loads_of_a_class_look_alike_on_any_path)
{
	for (current_seed = 0; current_seed < 30; current_seed++) {
		uint64_t state = current_seed;
		struct sim_config config = visits();
		struct page one = current_seed % 2 ? smallest() : largest(), other = largest();
		struct sim *a, *b;

		config.network = (struct sim_network){
			.seed = current_seed,
			.latency = draw(&state, 0, 150) * MS,
			.jitter = draw(&state, 0, 1) * 10 * MS,
			.loss = draw(&state, 0, 40000),
			.duplication = 10000,
		};
		other.document = draw(&state, 1, other.document);
		other.image = draw(&state, 1, other.image);
		other.script = draw(&state, 1, other.script);
		other.think = draw(&state, 0, other.think);
		other.ping_after = draw(&state, 10 * SECOND, 14 * SECOND);
		a = load(&config, &one);
		b = load(&config, &other);
		sim_run(a, 40 * SECOND);
		sim_run(b, 40 * SECOND);
		CHECK(same_trace(a, b));
		EQUAL(departures(a) + departures(b), 0);
		EQUAL(PUBLIC(a, SIM_SERVER, visits), 1);
		finish_load(a);
		finish_load(b);
	}
}

static void check_outruns(struct page page, bool begins_again)
{
	struct sim_config config = visits();
	struct page fitting = largest();
	struct sim *sim = load(&config, &page), *usual = load(&config, &fitting);

	sim_run(sim, 9 * SECOND);
	sim_run(usual, 9 * SECOND);
	CHECK(!same_trace(sim, usual));
	EQUAL(PUBLIC(sim, SIM_SERVER, unnamed_visits) > 0, begins_again);
	CHECK(begins_again || PUBLIC(sim, SIM_SERVER, added_rounds));
	EQUAL(PUBLIC(sim, SIM_CLIENT, added_rounds), PUBLIC(sim, SIM_SERVER, added_rounds));
	EQUAL(PUBLIC(sim, SIM_CLIENT, unnamed_visits), PUBLIC(sim, SIM_SERVER, unnamed_visits));
	finish_load(sim);
	sim_destroy(usual);
}

TEST(a_load_that_outruns_its_class_is_counted_and_whole)
{
	struct page large = largest(), slow = largest();

	large.image = 3000000;
	check_outruns(large, false);
	slow.think = SECOND;
	check_outruns(slow, true);
}

TEST(added_rounds_double_either_way)
{
	for (enum sim_side side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		struct sim_config config = visits();
		struct sim *sim = start(&config);
		uint64_t cells = side == SIM_CLIENT ? 3 + 2 + 2 + 2 : 4 + 4 + 4,
			 bytes[2] = { 99, 1 };

		cells += 16 + 32 + 64 + 128 + 256 + 256;
		bytes[side] = cells * PAYLOAD;
		sim_connect(sim, CLICK, STEPS(WRITE(bytes[0]), READ(bytes[1]), CLOSE),
			    STEPS(READ(bytes[0]), WRITE(bytes[1]), READ_ALL, CLOSE));
		sim_run(sim, 3 * SECOND);
		EQUAL(cells_between(sim, side, CLICK, HP_NEVER), cells + side);
		EQUAL(PUBLIC(sim, SIM_SERVER, added_rounds), 6);
		EQUAL(PUBLIC(sim, SIM_SERVER, unnamed_visits), 1);
		CHECK(sim_finish(sim, 20 * SECOND));
		check_whole(sim->connections[0]);
		finish_clean(sim);
	}
}

TEST(a_second_page_takes_over_from_the_first)
{
	struct sim_config config = visits();
	struct sim *sim = start(&config);

	sim_connect(sim, CLICK, STEPS(WRITE(99), READ(1), WRITE(99), READ_ALL, CLOSE),
		    STEPS(READ(99), INDICATE(PAGE), WRITE(1), READ(99), INDICATE(OTHER_PAGE),
			  WRITE(9 * PAYLOAD), CLOSE));
	sim_run(sim, 3 * SECOND);
	EQUAL(cells_between(sim, SIM_SERVER, CLICK, HP_NEVER), 100 + 9 + 1);
	EQUAL(departures(sim), 0);
	CHECK(sim_finish(sim, 20 * SECOND));
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(a_server_that_speaks_first_waits_for_an_idle_round)
{
	struct sim_config config = visits();
	struct sim *sim = start(&config), *idle = start(&config);

	sim_connect(sim, CLICK, STEPS(READ_ALL, CLOSE), STEPS(WRITE(PAYLOAD), CLOSE));
	sim_run(sim, 20 * SECOND);
	sim_run(idle, 20 * SECOND);
	check_whole(sim->connections[0]);
	CHECK(same_trace(sim, idle));
	EQUAL(cells_between(idle, SIM_CLIENT, CLICK, HP_NEVER), 7);
	finish_clean(sim);
	finish_clean(idle);
}

TEST(a_reload_may_take_away_the_class_of_a_running_visit)
{
	struct sim_config config = visits();
	struct page page = largest();
	struct sim *sim = load(&config, &page);

	sim_run(sim, CLICK + 60 * MS);
	sim->config.class_count = 6;
	EQUAL(sim_reload(sim), PACER_OK);
	sim_run(sim, 5 * SECOND);
	CHECK(PUBLIC(sim, SIM_SERVER, added_rounds));
	finish_load(sim);
}

TEST(rounds_that_make_no_sense_are_refused)
{
	static const struct pacer_class bad[][2] = {
		{ DOWN(1, 4), UP(2, 10, 1) },
		{ DOWN(1, 0), UP(1, 10, 1) },
		{ DOWN(1, 4), UP(1, 10, 0) },
		{ DOWN(1, 4), UP(1, 60001, 1) },
		{ DOWN(1, 4), UP(1, 10, PACER_VISIT_UP_MAX + 1) },
		{ DOWN(1, 4), { 1, 1500, 1, 0 } },
		{ { 1, 5000, 4, 200000 }, UP(1, 10, 1) },
	};
	struct sim_config config = visits();
	struct sim *sim = start(&config);

	for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++) {
		sim->config.classes = bad[i];
		sim->config.class_count = 2;
		CHECK(sim_reload(sim) != PACER_OK);
	}
	sim_destroy(sim);
}
