/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A tenant that scribbles, and a peer that has the key and lies. Best run under the sanitizers. */
#include "check.h"
#include "transport/wire.h"

#define TRAFFIC STEPS(WRITE(200000), READ_ALL, CLOSE), STEPS(WRITE(900000), READ(200000), CLOSE)

/* Its shape is the tenant's to spoil, but the engine must stay inside its memory and its budget. */
TEST(a_scribbled_region_cannot_crash_the_engine)
{
	for (current_seed = 0; current_seed < 60; current_seed++) {
		struct sim_config config =
			current_seed % 2 ? cover(200000, 200000, 0) : exchanges();
		struct sim *sim = start(&config);
		struct sim_node *node = &sim->nodes[current_seed / 2 % 2];
		struct pacer_region *region = node->region;
		size_t rings = 2 * config.limits[0].flows * sizeof(struct pacer_ring);
		uint64_t state = current_seed;

		sim_connect(sim, 0, TRAFFIC);
		sim_connect(sim, 0, TRAFFIC);
		sim_run(sim, 60 * MS);
		/* The scribbler takes GPace's place, so GPace hears nothing from now on. */
		node->gpace->region = calloc(1, sizeof(*region));
		for (int round = 0; round < 100; round++) {
			for (int i = 0; i < 200; i++) {
				size_t places[] = {
					sizeof(*region) + draw(&state, 0, rings - 1),
					pacer_tx_offset(config.limits) +
						draw(&state, 0, 40 * PACER_BLOCK),
					pacer_rx_offset(config.limits) +
						draw(&state, 0, 40 * PACER_BLOCK),
				};

				((uint8_t *)region)[places[i % 3]] =
					sim_random(&state) >> draw(&state, 56, 63);
			}
			memset(&region->to_engine, 0xff,
			       round % 10 ? 8 : sizeof(region->to_engine));
			region->to_engine.words[0] |= 1;
			sim_run(sim, sim->now + MS);
		}
		CHECK(SECRET(sim, node->side, ring_faults));
		EQUAL(sim_status(sim, node->side, 0).state, PACER_STATE_UP);
		free(node->gpace->region);
		node->gpace->region = region;
		sim_destroy(sim);
	}
}

TEST(a_lying_ring_resets_only_its_own_flow)
{
	struct sim_config config = cover(200000, 200000, 0);
	struct sim *sim = start(&config);
	struct gp_flow *victim;

	sim_connect(sim, 0, TRAFFIC);
	sim_connect(sim, 0, TRAFFIC);
	sim_run(sim, 60 * MS);
	victim = sim->connections[0]->apps[SIM_SERVER].flow;
	memset(victim->ring->guest.tx_tables, 0xff, sizeof(victim->ring->guest.tx_tables));
	CHECK(sim_finish(sim, 2 * SECOND));
	CHECK(sim->connections[0]->apps[SIM_CLIENT].got_reset);
	CHECK(!sim->connections[0]->apps[SIM_CLIENT].corrupt);
	EQUAL(SECRET(sim, SIM_SERVER, ring_faults), 1);
	check_whole(sim->connections[1]);
	sim_destroy(sim);
}

static const struct hp_cipher *inner;
static uint64_t lies;

/* Spoils the headers before they are sealed, so that they pass as genuine. */
static void lying_seal(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		       size_t length)
{
	if (!draw(&lies, 0, 15))
		data[draw(&lies, 0, 93)] = sim_random(&lies) >> draw(&lies, 56, 63);
	inner->seal(context, nonce, aad, data, length);
}

static void check_nothing_is_kept(struct sim *sim)
{
	/* The second round has the engines look at the rings that the first one closed. */
	for (int round = 0; round < 2; round++) {
		for (int side = SIM_CLIENT; side <= SIM_SERVER; side++)
			sim_command(sim, side, &(struct pacer_command){ .op = PACER_OP_STOP });
		sim_run(sim, sim->now + 50 * MS);
	}
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		EQUAL(sim_status(sim, side, 0).flows, 0);
		EQUAL(sim_counters(sim, side).rx_blocks_used, 0);
	}
}

TEST(a_lying_peer_cannot_crash_the_engine_or_keep_its_memory)
{
	for (current_seed = 0; current_seed < 300; current_seed++) {
		struct sim_config config =
			current_seed % 3 ? cover(500000, 500000, current_seed % 3 / 2 * 50000)
					 : exchanges();
		struct hp_cipher lying = *(inner = config.cipher);
		struct sim *sim;

		lies = current_seed;
		lying.seal = lying_seal;
		config.cipher = &lying;
		config.peer.min_spacing_ns = 100000;
		sim = start(&config);
		sim_connect(sim, 0, TRAFFIC);
		sim_connect(sim, 50 * MS, TRAFFIC);
		sim_connect(sim, 99 * MS, TRAFFIC);
		sim_run(sim, 500 * MS);
		check_nothing_is_kept(sim);
		sim_destroy(sim);
	}
}

/* From the third on, frames begin inside the second. The third then ends in a block of its own. */
static void overlapping_seal(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
			     size_t length)
{
	uint8_t *offset = data + HP_BODY - HP_ESP_HEAD + 4;

	if (length > PAYLOAD && data[0] == HP_REQUEST && hp_get32(offset) >= 2 * PAYLOAD)
		hp_put32(offset, 2 * PAYLOAD - 1);
	inner->seal(context, nonce, aad, data, length);
}

TEST(a_frame_that_overlaps_the_last_keeps_no_block)
{
	struct sim_config config = exchanges();
	struct hp_cipher lying = *(inner = config.cipher);
	struct sim *sim;

	lying.seal = overlapping_seal;
	config.cipher = &lying;
	sim = start(&config);
	sim_connect(sim, 0, STEPS(WRITE(3 * PAYLOAD), READ_ALL), STEPS(READ_ALL));
	sim_run(sim, 200 * MS);
	check_nothing_is_kept(sim);
	EQUAL(SECRET(sim, SIM_SERVER, peer_faults), 1);
	sim_destroy(sim);
}
