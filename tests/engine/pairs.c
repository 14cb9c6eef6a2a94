/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Rule 1. Two runs share a public seed, which gives the schedule, the network and the classes, and
 * differ in a secret one, which gives sizes, content, think times and how each flow ends.
 */
#include "check.h"

#define CLASSES 3
#define CONNECTIONS 4
#define STEPS_MAX 64

struct script {
	struct sim_step steps[STEPS_MAX];
	int count;
};

struct scenario {
	struct sim_config config;
	struct pacer_class classes[CLASSES];
	struct script scripts[CONNECTIONS][2];
	uint64_t open, secret; /* the two random streams */
	bool cheat;	       /* the server may break a deadline or a size */
	struct sim *sim;
};

static bool identities;

static void add(struct script *script, enum sim_op op, uint64_t value)
{
	CHECK(script->count < STEPS_MAX - 1);
	script->steps[script->count++] = (struct sim_step){ op, value };
}

/* The ends of a range are where the bugs are. */
static uint64_t draw_secret(struct scenario *s, uint64_t low, uint64_t high)
{
	switch (draw(&s->secret, 0, 3)) {
	case 0:
		return low;
	case 1:
		return high;
	default:
		return draw(&s->secret, low, high);
	}
}

/* Spends some of the time that is left before a deadline. */
static void think(struct scenario *s, struct script *script, uint64_t *left)
{
	uint64_t time = draw_secret(s, 0, *left);

	add(script, SIM_WAIT, time);
	*left -= time;
}

static void write_in_pieces(struct scenario *s, struct script *script, uint64_t bytes,
			    uint64_t *left)
{
	uint64_t first = draw_secret(s, 0, bytes);

	think(s, script, left);
	add(script, SIM_WRITE, first);
	think(s, script, left);
	add(script, SIM_WRITE, bytes - first);
}

static void end_flow(struct scenario *s, struct script *script, uint64_t *left)
{
	think(s, script, left);
	add(script, draw(&s->secret, 0, 1) ? SIM_CLOSE : SIM_RESET, 0);
}

static struct pacer_timing draw_timing(uint64_t *open)
{
	struct pacer_timing timing = { .request_cells = draw(open, 1, 20) };

	timing.decide_us = 1000 * draw(open, 1, 10);
	timing.delay_us = timing.decide_us + 1000 * draw(open, 1, 10);
	timing.cells = draw(open, 1, 6);
	timing.spacing_ns = draw(open, 20000, 1500000);
	return timing;
}

static void draw_config(struct scenario *s)
{
	struct sim_config *config = &s->config;
	uint64_t *open = &s->open;

	*config = sim_defaults();
	config->seed = s->secret;
	config->shape.grid_us = 1000 * draw(open, 2, 15);
	config->shape.first = draw_timing(open);
	config->shape.usual = draw_timing(open);
	for (int i = 0; i < CLASSES; i++) {
		s->classes[i].id = i + 1;
		s->classes[i].delay_us = 1000 * draw(open, 11, 25);
		s->classes[i].cells = draw(open, 1, 20 << i);
		s->classes[i].spacing_ns = draw(open, 20000, 1500000);
	}
	config->classes = s->classes;
	config->class_count = CLASSES;
	config->epoch_ns[SIM_SERVER] = draw(open, 0, 1) ? MS : 125 * SIM_US;
	config->limits[SIM_SERVER].cells_per_epoch = draw(open, 2, 40);
	/* Tight memory, so that parts wait for one another. */
	if (!draw(open, 0, 3)) {
		config->limits[SIM_SERVER].tx_blocks = config->limits[SIM_CLIENT].rx_blocks = 128;
		config->shape.max_part = 80;
	}
	config->network.seed = sim_random(open);
	config->network.latency = draw(open, 100 * SIM_US, 20 * MS);
	if (draw(open, 0, 3)) {
		config->network.jitter = draw(open, 0, 5 * MS);
		config->network.loss = draw(open, 0, 80000);
		config->network.duplication = draw(open, 0, 50000);
	}
	if (identities) {
		sim_use_identities(config, 1000 * draw(open, 1, 20), 1);
		config->gate.flags = draw(open, 0, 1) * PACER_GATE_COOKIES;
	}
}

/* A closed loop: each side acts only on what the other did. Returns what is left of a reaction. */
static uint64_t draw_flow(struct scenario *s, struct script *client, struct script *server,
			  uint64_t reaction)
{
	const struct pacer_shape *shape = &s->config.shape;
	int count = draw(&s->open, 1, 3);
	bool server_first = !draw(&s->open, 0, 4), server_ends = draw(&s->secret, 0, 1);
	uint64_t left = 0;

	for (int i = 0; i < count; i++) {
		const struct pacer_timing *timing = i ? &shape->usual : &shape->first;
		uint64_t id = draw(&s->open, 0, CLASSES);
		uint64_t cells = id ? s->classes[id - 1].cells : timing->cells;
		uint64_t delay = (id ? s->classes[id - 1].delay_us : timing->delay_us) * SIM_US;
		bool last = server_ends && i == count - 1;
		uint64_t request = draw_secret(s, 1, timing->request_cells * PAYLOAD);
		uint64_t reply = draw_secret(s, !last, cells * PAYLOAD);
		uint64_t decide = timing->decide_us * SIM_US;

		if (s->cheat && !draw(&s->secret, 0, 2)) {
			uint64_t *broken =
				(uint64_t *[]){ &reply, &decide, &delay }[draw(&s->secret, 0, 2)];

			*broken += draw(&s->secret, 1,
					4 * (broken == &reply ? cells * PAYLOAD : delay));
			delay = delay > decide ? delay : decide;
		}
		if (i || !server_first) {
			write_in_pieces(s, client, request, &reaction);
			add(server, SIM_READ, request);
		}
		left = delay - decide;
		if (id) {
			think(s, server, &decide);
			add(server, SIM_INDICATE, id);
		}
		left += decide;
		write_in_pieces(s, server, reply, &left);
		add(client, last ? SIM_READ_ALL : SIM_READ, reply);
		reaction = shape->grid_us * SIM_US;
	}
	end_flow(s, client, &reaction);
	if (!server_ends) {
		add(server, SIM_READ_ALL, 0);
		left = shape->usual.delay_us * SIM_US;
	}
	end_flow(s, server, &left);
	return reaction;
}

/* One client makes its connections in a row, each in reaction to the last. Another runs beside it.
 */
static void set_up(struct scenario *s, uint64_t open, uint64_t secret, bool cheat)
{
	uint64_t reaction = 0, begin = 0;
	int count;

	*s = (struct scenario){ .open = open, .secret = secret, .cheat = cheat };
	draw_config(s);
	s->sim = start(&s->config);
	count = draw(&s->open, 1, CONNECTIONS);
	/* So that flows run when the first session is replaced. */
	if (identities)
		begin = draw(&s->open, 700, 800) * MS;
	for (int i = 0; i < count; i++) {
		struct script *scripts = s->scripts[i];
		bool beside = i == CONNECTIONS - 1;

		reaction = draw_flow(s, &scripts[SIM_CLIENT], &scripts[SIM_SERVER],
				     beside ? 0 : reaction);
		if (i + 1 < count && i + 1 < CONNECTIONS - 1) {
			think(s, &scripts[SIM_CLIENT], &reaction);
			add(&scripts[SIM_CLIENT], SIM_CONNECT, i + 1);
		}
		sim_connect(s->sim, beside || !i ? begin : HP_NEVER, scripts[SIM_CLIENT].steps,
			    scripts[SIM_SERVER].steps);
	}
}

static void check_delivery(struct scenario *s)
{
	struct sim *sim = s->sim;

	CHECK(sim_finish(sim, sim->now));
	for (size_t i = 0; i < sim->connection_count; i++) {
		const struct sim_app *apps = sim->connections[i]->apps;

		CHECK(!apps[SIM_CLIENT].corrupt && !apps[SIM_SERVER].corrupt);
		if (s->cheat)
			continue;
		/* As in TCP, a reset discards what is still in the socket, for want of memory. */
		if (apps[SIM_SERVER].reset && PUBLIC(sim, SIM_SERVER, memory_waits))
			EQUAL(apps[SIM_CLIENT].read, apps[SIM_SERVER].taken);
		else
			EQUAL(apps[SIM_CLIENT].read, apps[SIM_SERVER].written);
		EQUAL(apps[SIM_SERVER].read, apps[SIM_CLIENT].written);
	}
}

static bool alike(struct scenario *a, struct scenario *b)
{
	uint64_t end;

	sim_finish(a->sim, 100 * SECOND);
	sim_finish(b->sim, 100 * SECOND);
	/* Well past the closing exchanges. */
	end = (a->sim->now > b->sim->now ? a->sim->now : b->sim->now) + SECOND;
	sim_run(a->sim, end);
	sim_run(b->sim, end);
	return same_trace(a->sim, b->sim);
}

static void check_pair(struct scenario *a, struct scenario *b)
{
	if (!alike(a, b))
		fail(__FILE__, __LINE__, "LEAK: the traces differ");
	check_delivery(a);
	check_delivery(b);
	EQUAL(departures(a->sim) + departures(b->sim), 0);
	sim_destroy(a->sim);
	finish_clean(b->sim);
}

TEST(secrets_do_not_change_the_trace)
{
	struct scenario a, b;

	for (current_seed = 1; current_seed <= 2000; current_seed++) {
		set_up(&a, current_seed, 2 * current_seed, false);
		set_up(&b, current_seed, 2 * current_seed + 1, false);
		check_pair(&a, &b);
	}
}

/* How long each tenant takes over a handshake is one more secret. */
TEST(nor_across_a_change_of_session)
{
	struct scenario a, b;
	int changed = 0;

	identities = true;
	for (current_seed = 1; current_seed <= 300; current_seed++) {
		set_up(&a, current_seed, 2 * current_seed, false);
		set_up(&b, current_seed, 2 * current_seed + 1, false);
		sim_run(a.sim, 700 * MS);
		changed -= PUBLIC(a.sim, SIM_SERVER, renewals);
		sim_finish(a.sim, 100 * SECOND);
		changed += PUBLIC(a.sim, SIM_SERVER, renewals);
		check_pair(&a, &b);
	}
	CHECK(changed > 150);
}

static void drop_one(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		     uint64_t index, struct sim_fate *fate)
{
	fate->copies = 2 * index + packet->from != *(uint64_t *)sim->config.context;
}

/* Cells, their acknowledgements and the handshake alike, in both directions. */
TEST(nor_with_any_one_packet_dropped)
{
	struct scenario runs[2];

	for (current_seed = 1; current_seed <= 6; current_seed++) {
		uint64_t packets = 1;

		for (uint64_t victim = 0; victim / 2 < packets; victim++) {
			for (int i = 0; i < 2; i++) {
				set_up(&runs[i], current_seed, 1000 * victim + i, false);
				runs[i].sim->config.network.meddle = drop_one;
				runs[i].sim->config.context = &victim;
			}
			if (!victim) {
				CHECK(sim_finish(runs[0].sim, 100 * SECOND));
				packets = runs[0].sim->trace_length;
			}
			check_pair(&runs[0], &runs[1]);
		}
	}
}

TEST(a_server_that_changes_the_trace_is_counted)
{
	struct scenario honest, cheat;
	int differed = 0;

	for (current_seed = 1; current_seed <= 1000; current_seed++) {
		set_up(&honest, current_seed, 2 * current_seed, false);
		set_up(&cheat, current_seed, 2 * current_seed + 1, true);
		if (!alike(&honest, &cheat)) {
			CHECK(departures(cheat.sim));
			differed++;
		}
		check_delivery(&cheat);
		sim_destroy(honest.sim);
		finish_clean(cheat.sim);
	}
	CHECK(differed > 200);
}

/* Under cover not even the number of flows shows, and there are no deadlines to keep. */
TEST(cover_shows_nothing)
{
	for (current_seed = 1; current_seed <= 100; current_seed++) {
		struct sim_config config = cover(500000, 2000000, 0);
		struct sim *idle, *busy;
		uint64_t secret = current_seed, up = draw(&secret, 0, 30000);
		const struct sim_step *client = STEPS(WRITE(up), SHUTDOWN, READ_ALL, CLOSE);
		const struct sim_step *server = STEPS(READ_ALL, WAIT(draw(&secret, 0, 50 * MS)),
						      WRITE(draw(&secret, 0, 200000)), CLOSE);

		config.network =
			(struct sim_network){ current_seed, 3 * MS, 2 * MS, 30000, 10000, NULL };
		if (current_seed % 2)
			sim_use_identities(&config, 10000, 1);
		idle = start(&config);
		config.seed++;
		busy = start(&config);
		for (uint64_t i = draw(&secret, 1, 20); i; i--)
			sim_connect(busy, draw(&secret, 0, 500 * MS), client, server);
		sim_run(idle, SECOND);
		sim_run(busy, SECOND);
		if (!same_trace(idle, busy))
			fail(__FILE__, __LINE__, "LEAK: the traces differ");
		sim_destroy(idle);
		finish_clean(busy);
	}
}

static void drop_one_request(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
			     uint64_t index, struct sim_fate *fate)
{
	bool *dropped = sim->config.context;

	if (packet->from == SIM_CLIENT && packet->time > SECOND && !*dropped) {
		*dropped = true;
		fate->copies = 0;
	}
}

/*
 * Two connections of different classes come in one grid step, and an epoch may run between them.
 * Earlier flows have left GPace's free rings out of order. A lost cell shows which went first.
 */
TEST(flows_open_in_the_order_of_their_connections)
{
	const struct sim_step *client = STEPS(WRITE(100), READ_ALL, CLOSE);
	const struct sim_step *small = STEPS(READ(100), WRITE(100), CLOSE);
	const struct sim_step *large = STEPS(READ(100), INDICATE(7), WRITE(100), CLOSE);
	struct sim *runs[2];
	bool dropped[2] = { false, false };

	for (int i = 0; i < 2; i++) {
		struct sim_config config = exchanges();
		/* Just after a grid point, and just before the epoch of the client's tick. */
		uint64_t first = 1249100 * SIM_US;

		config.network.meddle = drop_one_request;
		config.context = &dropped[i];
		runs[i] = start(&config);
		sim_connect(runs[i], 200 * MS, client, small);
		sim_connect(runs[i], 210 * MS, client, small);
		sim_connect(runs[i], first, client, small);
		sim_connect(runs[i], first + (i ? 100 * SIM_US : 3 * MS), client, large);
		sim_run(runs[i], 2 * SECOND);
	}
	CHECK(same_trace(runs[0], runs[1]));
	finish_clean(runs[0]);
	finish_clean(runs[1]);
}
