/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tunnels through restarts, outages, moves, junk and replays. */
#include "check.h"

#define DOWNLOAD STEPS(WRITE(100), READ_ALL, CLOSE), STEPS(READ(100), WRITE(5000000), CLOSE)
#define FETCH STEPS(WRITE(100), READ_ALL, CLOSE), STEPS(READ(100), WRITE(1000), CLOSE)
#define ALL_LOST 1000000

static void check_cut(const struct sim_app *app)
{
	CHECK(app->got_reset && !app->got_fin && !app->corrupt);
}

TEST(a_restart_resets_cut_flows_and_new_ones_work)
{
	for (current_seed = 0; current_seed < 4; current_seed++) {
		struct sim_config config =
			current_seed / 2 ? cover(500000, 5000000, 0) : exchanges();
		struct sim *sim = start(&config);

		sim_connect(sim, 0, DOWNLOAD);
		sim_connect(sim, 6500 * MS, FETCH);
		sim_run(sim, 500 * MS);
		CHECK(sim_restart(sim, current_seed % 2));
		CHECK(sim_finish(sim, 7 * SECOND));
		check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
		check_whole(sim->connections[1]);
		finish_clean(sim);
	}
}

TEST(flows_outlive_an_outage_shorter_than_the_timeout)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, DOWNLOAD);
	sim_connect(sim, 10 * SECOND, FETCH);
	sim_run(sim, 300 * MS);
	sim->config.network.loss = ALL_LOST;
	sim_run(sim, 20 * SECOND);
	EQUAL(sim_status(sim, SIM_CLIENT, 0).state, PACER_STATE_SILENT);
	sim->config.network.loss = 0;
	CHECK(sim_finish(sim, 25 * SECOND));
	check_whole(sim->connections[0]);
	check_whole(sim->connections[1]);
	EQUAL(PUBLIC(sim, SIM_CLIENT, handshakes), 1);
	finish_clean(sim);
}

TEST(a_tunnel_outlives_a_round_trip_longer_than_any_probe_timeout)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, STEPS(WRITE(1), READ(1), UNTIL(60 * SECOND), SHUTDOWN, READ_ALL, CLOSE),
		    STEPS(READ(1), WRITE(1), READ_ALL, CLOSE));
	sim_run(sim, SECOND);
	sim->config.network.latency = 750 * MS;
	CHECK(sim_finish(sim, 70 * SECOND));
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(a_client_recovers_from_a_long_suspension)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, DOWNLOAD);
	sim_connect(sim, 107 * SECOND, FETCH);
	sim_run(sim, 300 * MS);
	sim->nodes[SIM_CLIENT].stalled_until = 100 * SECOND;
	CHECK(sim_finish(sim, 108 * SECOND));
	check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
	check_whole(sim->connections[1]);
	finish_clean(sim);
}

TEST(a_connection_does_not_wait_for_ever)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.network.loss = ALL_LOST;
	sim = start(&config);
	sim_connect(sim, 0, FETCH);
	CHECK(sim_finish(sim, 11 * SECOND));
	check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
	CHECK(sim_status(sim, SIM_CLIENT, 0).unanswered_hellos >= 5);
	finish_clean(sim);
}

static void drop_large_from_server(struct sim *sim, const struct sim_packet *packet,
				   const uint8_t *bytes, uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->from == SIM_CLIENT || packet->length == PACER_SHORT_CELL;
}

TEST(a_path_that_starts_to_drop_full_cells_does_not_hang_flows)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, DOWNLOAD);
	sim_run(sim, 300 * MS);
	sim->config.network.meddle = drop_large_from_server;
	CHECK(sim_finish(sim, 33 * SECOND));
	check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
	finish_clean(sim);
}

/* The terms leave at 7 ms, and again with the first probe. */
static void drop_terms(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate)
{
	fate->copies = packet->from == SIM_CLIENT || !packet->number || packet->time > 200 * MS;
}

TEST(lost_terms_do_not_wait_behind_cover)
{
	struct sim_config config = cover(500000, 5000000, 0);
	struct sim *sim;

	config.network.meddle = drop_terms;
	sim = start(&config);
	sim_connect(sim, 0, FETCH);
	CHECK(sim_finish(sim, SECOND));
	check_whole(sim->connections[0]);
	finish_clean(sim);
}

TEST(a_stop_tells_the_peer)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, DOWNLOAD);
	sim_run(sim, 300 * MS);
	EQUAL(sim_command(sim, SIM_SERVER, &(struct pacer_command){ .op = PACER_OP_STOP }),
	      PACER_OK);
	CHECK(sim_finish(sim, 310 * MS));
	check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
	EQUAL(hp_next_epoch(sim->nodes[SIM_SERVER].engine), HP_NEVER);
	finish_clean(sim);
}

TEST(a_client_may_change_its_port)
{
	struct sim_config config = exchanges();
	struct sim *sim = start(&config);

	sim_connect(sim, 0, DOWNLOAD);
	sim_run(sim, 300 * MS);
	sim->nodes[SIM_CLIENT].address.port = 1234;
	CHECK(sim_finish(sim, 10 * SECOND));
	check_whole(sim->connections[0]);
	EQUAL(PUBLIC(sim, SIM_SERVER, migrations), 1);
	EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 1);
	finish_clean(sim);
}

#define KEPT 40

struct recording {
	uint8_t bytes[KEPT][PACER_CELL_STOCK];
	size_t lengths[KEPT], count;
};

static void record(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		   uint64_t index, struct sim_fate *fate)
{
	struct recording *recording = sim->config.context;

	if (packet->from == SIM_CLIENT && recording->count < KEPT) {
		memcpy(recording->bytes[recording->count], bytes, packet->length);
		recording->lengths[recording->count++] = packet->length;
	}
}

static struct sim *recorded_fetch(struct recording *recording)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	recording->count = 0;
	config.network.meddle = record;
	config.context = recording;
	sim = start(&config);
	sim_connect(sim, 0, FETCH);
	sim_run(sim, 500 * MS);
	sim->config.network.meddle = NULL;
	return sim;
}

static void replay(struct sim *sim, const struct recording *recording)
{
	for (size_t i = 0; i < recording->count; i++)
		sim_inject(sim, SIM_SERVER, sim->now + (i + 1) * MS, recording->bytes[i],
			   recording->lengths[i]);
}

TEST(junk_forgeries_and_replays_meet_silence)
{
	static struct recording recording;
	struct sim *sim = recorded_fetch(&recording);
	size_t before = sim->trace_length;
	uint64_t state = 1;

	replay(sim, &recording);
	for (int i = 0; i < 5000; i++) {
		size_t which = i % recording.count, length = recording.lengths[which];
		uint8_t bytes[PACER_CELL_STOCK];

		memcpy(bytes, recording.bytes[which], length);
		bytes[draw(&state, 0, 87)] ^= 1 << i % 8;
		sim_inject(sim, SIM_SERVER, sim->now + MS, bytes,
			   i % 3 ? length : draw(&state, 0, length));
	}
	sim->nodes[SIM_CLIENT].address.port = 666;
	replay(sim, &recording);
	sim_run(sim, SECOND);
	EQUAL(sim->trace_length, before);
	EQUAL(PUBLIC(sim, SIM_SERVER, junk_packets) + PUBLIC(sim, SIM_SERVER, replayed_packets),
	      5000 + 2 * recording.count);
	EQUAL(PUBLIC(sim, SIM_SERVER, migrations), 0);
	finish_clean(sim);
}

TEST(a_replay_after_a_restart_draws_one_answer_and_no_tunnel)
{
	static struct recording recording;
	struct sim *sim = recorded_fetch(&recording);
	size_t before = sim->trace_length;

	sim->nodes[SIM_CLIENT].stalled_until = 2 * SECOND;
	CHECK(sim_restart(sim, SIM_SERVER));
	replay(sim, &recording);
	replay(sim, &recording);
	sim_run(sim, SECOND);
	EQUAL(sim->trace_length, before + 1);
	EQUAL(sim_status(sim, SIM_SERVER, 0).state, PACER_STATE_DOWN);
	sim_destroy(sim);
}

static void check_refusal(const struct sim_config *config, enum pacer_refusal refusal)
{
	struct sim *sim = start(config);

	sim_connect(sim, 0, FETCH);
	CHECK(sim_finish(sim, 300 * MS));
	check_cut(&sim->connections[0]->apps[SIM_CLIENT]);
	EQUAL(sim_status(sim, SIM_CLIENT, 0).refusal, refusal);
	EQUAL(sim_status(sim, SIM_SERVER, 0).state, PACER_STATE_DOWN);
	finish_clean(sim);
}

TEST(a_client_refuses_a_shape_past_its_caps)
{
	struct sim_config config = exchanges();

	config.peer.max_part_cells = 1000;
	check_refusal(&config, PACER_REFUSAL_PART);
	config = cover(1000, 1000000, 0);
	config.peer.min_spacing_ns = 2000;
	check_refusal(&config, PACER_REFUSAL_RATE);
	config = exchanges();
	config.limits[SIM_CLIENT].rx_blocks = 64;
	check_refusal(&config, PACER_REFUSAL_MEMORY);
	config = exchanges();
	config.limits[SIM_CLIENT].cell = 1200;
	check_refusal(&config, PACER_REFUSAL_CELL);
}

TEST(a_client_takes_its_servers_cell_size)
{
	struct sim_config config = exchanges();
	struct sim *sim;

	config.limits[SIM_SERVER].cell = PACER_CELL_MIN;
	sim = start(&config);
	sim_connect(sim, 0, FETCH);
	CHECK(sim_finish(sim, SECOND));
	check_whole(sim->connections[0]);
	for (size_t i = 1; i < sim->trace_length; i++)
		CHECK(sim->trace[i].length <= PACER_CELL_MIN);
	finish_clean(sim);
}
