/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tunnels with identities: their sessions, what an observer sees, and what it can send. */
#include <openssl/evp.h>

#include "check.h"
#include "base.h"

#define DOWNLOAD STEPS(WRITE(100), READ_ALL, CLOSE), STEPS(READ(100), WRITE(5000000), CLOSE)
#define DELAY (20 * MS)
#define RARELY PACER_RENEW_MS_MAX
#define ALL_LOST 1000000

static struct sim_config with_identities(struct sim_config config, uint32_t renew_ms)
{
	sim_use_identities(&config, DELAY / SIM_US, renew_ms);
	return config;
}

/* The first and the last greeting of each side. */
static struct recording {
	uint8_t first[2][PACER_CELL_STOCK], last[2][PACER_CELL_STOCK];
	uint64_t count[2], at[2];
} heard;

static void record(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		   uint64_t index, struct sim_fate *fate)
{
	if (hp_get32(bytes) || packet->length != PACER_CELL_STOCK)
		return;
	if (!heard.count[packet->from]++)
		memcpy(heard.first[packet->from], bytes, packet->length);
	memcpy(heard.last[packet->from], bytes, packet->length);
	heard.at[packet->from] = packet->time;
}

static struct sim *start_recorded(struct sim_config config, uint32_t renew_ms)
{
	config = with_identities(config, renew_ms);
	config.network.meddle = record;
	heard = (struct recording){ 0 };
	return start(&config);
}

TEST(sessions_are_replaced_and_no_flow_is_lost)
{
	for (current_seed = 0; current_seed < 16; current_seed++) {
		struct sim_config config = with_identities(
			current_seed % 2 ? cover(1000000, 5000000, 0) : exchanges(), 300);
		struct sim *sim;

		config.seed = current_seed;
		config.network =
			(struct sim_network){ current_seed, 20 * MS, 15 * MS, 50000, 20000, NULL };
		config.gate.flags = current_seed & PACER_GATE_COOKIES;
		sim = start(&config);
		sim_connect(sim, 0, STEPS(WRITE(100), READ_ALL, CLOSE),
			    STEPS(READ(100), WRITE(5000000), UNTIL(8 * SECOND), WRITE(9), CLOSE));
		CHECK(sim_finish(sim, 200 * SECOND));
		check_whole(sim->connections[0]);
		CHECK(PUBLIC(sim, SIM_SERVER, renewals) >= 1);
		EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 1);
		finish_clean(sim);
	}
}

TEST(a_change_of_session_loses_no_cell_on_its_way)
{
	struct sim_config config = with_identities(cover(500000, 500000, 0), RARELY);
	struct sim *sim;

	config.network.latency = 50 * MS;
	config.peer.rekey_log2 = 12;
	sim = start(&config);
	sim_run(sim, 10 * SECOND);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		CHECK(PUBLIC(sim, side, renewals) >= 5);
		EQUAL(PUBLIC(sim, side, retransmissions) + PUBLIC(sim, side, junk_packets), 0);
	}
	sim_destroy(sim);
}

TEST(a_session_follows_a_client_within_its_ipv6_subnet_and_no_further)
{
	struct sim_config config = with_identities(cover(1000000, 5000000, 0), RARELY);
	struct sim *sim = start(&config);
	uint8_t *ip = sim->nodes[SIM_CLIENT].address.ip;

	ip[0] = 0x20;
	sim_run(sim, SECOND);
	for (int i = 0; i < 2; i++) {
		ip[8 - i]++;
		sim_connect(sim, sim->now, DOWNLOAD);
		CHECK(sim_finish(sim, sim->now + 30 * SECOND));
		check_whole(sim->connections[i]);
		EQUAL(PUBLIC(sim, SIM_SERVER, renewals), i);
	}
	finish_clean(sim);
}

TEST(identities_outlive_an_outage_and_a_move_and_heal_after_a_restart)
{
	for (current_seed = 0; current_seed < 4; current_seed++) {
		struct sim_config config = with_identities(cover(1000000, 5000000, 0), RARELY);
		struct sim *sim = start(&config);

		sim_connect(sim, 0, DOWNLOAD);
		sim_run(sim, SECOND);
		if (current_seed == 0)
			sim->config.network.loss = ALL_LOST;
		else if (current_seed == 1)
			sim->nodes[SIM_CLIENT].address.ip[15]++;
		else
			CHECK(sim_restart(sim, current_seed % 2));
		sim_run(sim, 15 * SECOND);
		sim->config.network.loss = 0;
		sim_connect(sim, sim->now, DOWNLOAD);
		CHECK(sim_finish(sim, 60 * SECOND));
		check_whole(sim->connections[1]);
		if (current_seed < 2) {
			check_whole(sim->connections[0]);
			CHECK(PUBLIC(sim, SIM_SERVER, renewals) || !current_seed);
		} else {
			CHECK(sim->connections[0]->apps[SIM_CLIENT].got_reset);
		}
		finish_clean(sim);
	}
}

static void drop_greetings(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
			   uint64_t index, struct sim_fate *fate)
{
	fate->copies = hp_get32(bytes) != 0;
}

TEST(a_session_that_cannot_be_replaced_ends)
{
	struct sim_config config = with_identities(cover(500000000, 500000000, 0), RARELY);
	struct sim *sim = start(&config);

	sim_run(sim, SECOND);
	sim->config.network.meddle = drop_greetings;
	sim_run(sim, 599 * SECOND);
	EQUAL(sim_status(sim, SIM_SERVER, 0).state, PACER_STATE_UP);
	sim_run(sim, 603 * SECOND);
	EQUAL(sim_status(sim, SIM_SERVER, 0).state, PACER_STATE_UNUSED);
	EQUAL(sim_status(sim, SIM_CLIENT, 0).state, PACER_STATE_DOWN);
	sim_destroy(sim);
}

TEST(an_answer_leaves_at_its_time_or_not_at_all)
{
	for (current_seed = 0; current_seed < 40; current_seed++) {
		struct sim *sim = start_recorded(exchanges(), RARELY);
		uint64_t due = MS + DELAY + sim->config.network.latency + DELAY;
		bool in_time = (sim->nodes[SIM_SERVER].busy_until = 2 * current_seed * MS) <= due;

		sim_run(sim, 400 * MS);
		EQUAL(heard.at[SIM_SERVER], in_time ? due : 0);
		EQUAL(PUBLIC(sim, SIM_SERVER, late_handshakes), !in_time);
		sim_run(sim, 2 * SECOND);
		EQUAL(sim_status(sim, SIM_CLIENT, 0).state, PACER_STATE_UP);
		sim_destroy(sim);
	}
}

#define SESSIONS 200
#define CLEAR_BYTES 24

/* The head of each session's first cell from each side, and of each greeting. */
static struct heads {
	uint8_t bytes[SESSIONS][CLEAR_BYTES];
	uint32_t count, spi;
} heads[2][2];

static void note_heads(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
		       uint64_t index, struct sim_fate *fate)
{
	uint32_t spi = hp_get32(bytes);
	struct heads *kind = &heads[packet->from][!spi];

	if ((!spi || spi != kind->spi) && kind->count < SESSIONS)
		memcpy(kind->bytes[kind->count++], bytes, CLEAR_BYTES);
	kind->spi = spi;
}

/* Bits that follow from those of the session before: they stay, or they alternate. */
static unsigned int linking_bits(const struct heads *kind)
{
	unsigned int linking = 0;

	EQUAL(kind->count, SESSIONS);
	for (unsigned int bit = 0; bit < 8 * CLEAR_BYTES; bit++) {
		unsigned int changes = 0;

		for (unsigned int i = 1; i < SESSIONS; i++)
			changes +=
				(kind->bytes[i][bit / 8] ^ kind->bytes[i - 1][bit / 8]) >> bit % 8 &
				1;
		linking += changes < SESSIONS / 4 || changes > SESSIONS / 4 * 3;
	}
	return linking;
}

/* Rule 11. What is left is the same for every client: an SPI's top bits, and a greeting's kind. */
TEST(no_clear_bit_links_two_sessions)
{
	struct sim_config config = with_identities(cover(50000000, 50000000, 0), 1);
	struct sim *sim;

	config.network.meddle = note_heads;
	sim = start(&config);
	sim_run(sim, SESSIONS * SECOND);
	for (int side = SIM_CLIENT; side <= SIM_SERVER; side++) {
		if (linking_bits(&heads[side][0]) != 3 || linking_bits(&heads[side][1]) != 6 * 8)
			fail(__FILE__, __LINE__, "LEAK: sessions can be linked");
	}
	sim_destroy(sim);
}

static void check_no_tunnel(struct sim *sim, enum sim_side side)
{
	sim_run(sim, sim->now + 7 * SECOND);
	EQUAL(PUBLIC(sim, side, handshakes), 0);
	CHECK(sim_status(sim, side, 0).state <= PACER_STATE_DOWN);
}

TEST(replayed_and_reordered_greetings_make_no_tunnel_and_break_none)
{
	struct sim *sim = start_recorded(cover(1000000, 5000000, 0), 1000);
	struct recording old;

	sim_connect(sim, 0, DOWNLOAD);
	while (!sim_finish(sim, sim->now + 337 * MS)) {
		CHECK(sim->now < 60 * SECOND);
		for (int to = SIM_CLIENT; to <= SIM_SERVER; to++) {
			sim_inject(sim, to, sim->now, heard.last[to], PACER_CELL_STOCK);
			sim_inject(sim, to, sim->now, heard.first[!to], PACER_CELL_STOCK);
		}
	}
	check_whole(sim->connections[0]);
	EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 1);

	old = heard;
	sim->config.network.loss = ALL_LOST;
	for (int to = SIM_CLIENT; to <= SIM_SERVER; to++) {
		sim_run(sim, sim->now + SECOND);
		CHECK(sim_restart(sim, to));
		sim_inject(sim, to, sim->now + 2 * DELAY, old.last[!to], PACER_CELL_STOCK);
		sim_inject(sim, to, sim->now + 3 * DELAY, old.first[!to], PACER_CELL_STOCK);
		check_no_tunnel(sim, to);
	}
	sim_destroy(sim);
}

TEST(a_damaged_or_downgraded_hello_gets_no_answer)
{
	struct sim *sim = start_recorded(exchanges(), RARELY);
	uint8_t hello[PACER_CELL_STOCK];
	uint64_t sent = 0;

	sim->config.network.loss = ALL_LOST;
	sim_run(sim, 100 * MS);
	for (size_t i = 0; i < sizeof(hello); i++, sent += 2) {
		memcpy(hello, heard.first[SIM_CLIENT], sizeof(hello));
		sim_inject(sim, SIM_SERVER, sim->now + i * MS, hello, i);
		hello[i] ^= 3; /* which also makes version 2 into 1 */
		sim_inject(sim, SIM_SERVER, sim->now + i * MS, hello, sizeof(hello));
	}
	check_no_tunnel(sim, SIM_SERVER);
	EQUAL(sim->nodes[SIM_SERVER].sent, 0);
	EQUAL(PUBLIC(sim, SIM_SERVER, junk_packets), sent);
	sim_destroy(sim);
}

/* A reply may wait in the mailbox while its client is revoked. */
TEST(removing_a_peer_cancels_its_answer)
{
	struct pacer_command removal = { .op = PACER_OP_PEER };
	struct sim *sim = start_recorded(exchanges(), RARELY);

	sim_run(sim, 2 * DELAY);
	EQUAL(sim_command(sim, SIM_SERVER, &removal), PACER_OK);
	sim_run(sim, 400 * MS);
	EQUAL(heard.count[SIM_CLIENT], 1);
	EQUAL(heard.count[SIM_SERVER], 0);
	sim_destroy(sim);
}

static struct pacer_mailbox *mailbox_of(struct sim *sim, enum sim_side side)
{
	return (void *)((uint8_t *)sim->nodes[side].region +
			pacer_mailbox_offset(&sim->config.limits[side]));
}

/* 20,000 genuine hellos a second come from addresses that hear nothing. */
TEST(cookies_keep_the_rate_and_let_a_client_in_through_a_flood)
{
	struct sim_config config = cover(100000, 5000000, 0);
	struct sim *sim = start_recorded(config, RARELY);
	struct pacer_address *address = &sim->nodes[SIM_CLIENT].address, own = *address;
	uint64_t random = 1;

	sim_run(sim, SECOND);
	for (uint64_t i = 0; i < 200000; i++) {
		hp_put32(address->ip + 8, sim_random(&random));
		sim_inject(sim, SIM_SERVER, SECOND + i * 50 * SIM_US + 1, heard.first[SIM_CLIENT],
			   PACER_CELL_STOCK);
		*address = own;
		if (i % 20 == 19)
			sim_run(sim, sim->now + MS);
		if (i == 60000)
			CHECK(sim_restart(sim, SIM_CLIENT));
	}
	EQUAL(cells_between(sim, SIM_SERVER, 2 * SECOND, 4 * SECOND), 20000);
	EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), 2);
	EQUAL(cells_between(sim, SIM_SERVER, 10 * SECOND, 11 * SECOND), 10000);
	CHECK(mailbox_of(sim, SIM_SERVER)->posted < 20);
	sim_destroy(sim);
}

/* Often one that is in range, or just past it. */
static uint64_t wild(uint64_t *random)
{
	return draw(random, 0, 3) ? draw(random, 0, 4) : sim_random(random);
}

static void spoil_next_reply(struct sim *sim, enum sim_side side, uint64_t *random)
{
	struct pacer_mailbox *mailbox = mailbox_of(sim, side);
	struct pacer_pigeonhole *hole =
		pacer_pigeonhole(mailbox, &sim->config.limits[side], mailbox->collected);
	struct pacer_reply *reply = &hole->reply;
	uint32_t *fields[] = { &reply->flags,	   &reply->tunnel, &reply->shape,
			       &reply->timeout_ms, &reply->spi,	   &reply->room };

	hole->replied = mailbox->collected + 1;
	reply->flags |= PACER_REPLY_ACCEPTED;
	*fields[draw(random, 0, 5)] = wild(random);
	if (!draw(random, 0, 3))
		reply->name = draw(random, 0, 1) ? mailbox->names[0] : wild(random);
}

/* Of any kind and size, with the client's ticket and a good tag, around noise. */
static void send_noisy_envelope(struct sim *sim, enum sim_side to, uint64_t *random)
{
	static const uint64_t sizes[] = { PACER_SHORT_CELL, PACER_CELL_MIN, PACER_CELL_STOCK };
	int length = draw(random, 0, 3) ? sizes[draw(random, 0, 2)]
					: 4 * draw(random, 32, PACER_CELL_MAX / 4),
	    moved;
	EVP_CIPHER_CTX *gcm = EVP_CIPHER_CTX_new();
	uint8_t packet[PACER_CELL_MAX], *tag = packet + length - 16;

	for (int i = 0; i < length; i++)
		packet[i] = i < 12 ? heard.last[SIM_CLIENT][i] : sim_random(random);
	packet[4] = draw(random, 0, 4);
	CHECK(EVP_EncryptInit(gcm, EVP_aes_256_gcm(), sim->config.gate.key, packet + 12) &&
	      EVP_EncryptUpdate(gcm, NULL, &moved, packet + 4, 8) &&
	      EVP_EncryptUpdate(gcm, packet + 24, &moved, packet + 24, length - 40) &&
	      EVP_EncryptFinal(gcm, tag, &moved) &&
	      EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_GET_TAG, 16, tag));
	EVP_CIPHER_CTX_free(gcm);
	sim_inject(sim, to, sim->now + 1, packet, length);
}

/* The sanitizers do most of the checking. */
TEST(wild_replies_and_envelopes_do_no_lasting_harm)
{
	uint64_t renewals = 0, challenges = 0;

	for (current_seed = 0; current_seed < 12; current_seed++) {
		struct sim *sim = start_recorded(
			current_seed % 2 ? cover(1000000, 5000000, 0) : exchanges(), 1);
		uint64_t random = current_seed;

		sim_run(sim, SETTLED);
		while (sim->now < 6 * SECOND) {
			enum sim_side side = draw(&random, 0, 1);

			if (!draw(&random, 0, 9))
				spoil_next_reply(sim, side, &random);
			if (!draw(&random, 0, 9))
				send_noisy_envelope(sim, side, &random);
			sim_run(sim, sim->now + MS);
		}
		renewals += PUBLIC(sim, SIM_SERVER, renewals);
		challenges += PUBLIC(sim, SIM_SERVER, cookies_sent);
		CHECK(sim_restart(sim, SIM_CLIENT));
		sim_connect(sim, sim->now + 2 * SECOND, STEPS(WRITE(100), READ_ALL, CLOSE),
			    STEPS(READ(100), WRITE(50000), CLOSE));
		CHECK(sim_finish(sim, 30 * SECOND));
		check_whole(sim->connections[0]);
		finish_clean(sim);
	}
	CHECK(renewals && challenges);
}
