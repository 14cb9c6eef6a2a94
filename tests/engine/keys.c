/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Key derivation against OpenSSL's, and the use of each key and IV once. */
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "check.h"
#include "session/keys.h"

static void openssl_derive(uint8_t *key, const char *label, uint8_t *context, size_t context_length,
			   uint8_t *out, size_t length)
{
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, "KBKDF", NULL);
	EVP_KDF_CTX *state = EVP_KDF_CTX_new(kdf);
	OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_MODE, "COUNTER", 0),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_MAC, "CMAC", 0),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_CIPHER, "AES-256-CBC", 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, key, PACER_KEY_BYTES),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SALT, (char *)label,
						  strlen(label)),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, context, context_length),
		OSSL_PARAM_construct_end(),
	};

	EQUAL(EVP_KDF_derive(state, out, length, parameters), 1);
	EVP_KDF_CTX_free(state);
	EVP_KDF_free(kdf);
}

/* Every length of context, so the CMAC under it meets every kind of last block. */
TEST(the_kdf_matches_openssl)
{
	uint8_t key[PACER_KEY_BYTES], context[HP_CONTEXT_MAX], ours[64], theirs[64];
	uint64_t state = 1;

	for (current_seed = 0; current_seed <= HP_CONTEXT_MAX; current_seed++) {
		size_t length = draw(&state, 1, sizeof(ours));

		for (size_t i = 0; i < sizeof(context); i++)
			key[i % sizeof(key)] = context[i] = sim_random(&state);
		hp_derive(sim_defaults().cipher, key, "pacer 1 test", context, current_seed, ours,
			  length);
		openssl_derive(key, "pacer 1 test", context, current_seed, theirs, length);
		CHECK(!memcmp(ours, theirs, length));
	}
}

#define SEALS_MAX 100000

/* A cipher that notes the key and nonce of each seal. */
struct use {
	uint8_t key[PACER_KEY_BYTES], nonce[HP_NONCE_BYTES];
};

static struct use uses[SEALS_MAX];
static size_t use_count;
static const struct hp_cipher *inner;

static void noting_set_key(void *context, const uint8_t *key)
{
	memcpy((uint8_t *)context + inner->context_size, key, PACER_KEY_BYTES);
	inner->set_key(context, key);
}

static void noting_seal(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
			size_t length)
{
	CHECK(use_count < SEALS_MAX);
	memcpy(uses[use_count].key, (uint8_t *)context + inner->context_size, PACER_KEY_BYTES);
	memcpy(uses[use_count++].nonce, nonce, HP_NONCE_BYTES);
	inner->seal(context, nonce, aad, data, length);
}

static int compare_uses(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct use));
}

TEST(no_key_and_iv_repeat_across_rekeys_and_restarts)
{
	struct sim_config config = cover(1000000, 1000000, 0);
	struct hp_cipher noting = *(inner = config.cipher);
	struct sim *sim;
	size_t keys = 1;

	noting.context_size += PACER_KEY_BYTES;
	noting.set_key = noting_set_key;
	noting.seal = noting_seal;
	config.cipher = &noting;
	config.peer.rekey_log2 = 8;
	config.network.loss = 20000;
	sim = start(&config);
	for (int i = 0; i < 4; i++) {
		sim_run(sim, sim->now + 4 * SECOND);
		EQUAL(sim_status(sim, SIM_CLIENT, 0).state, PACER_STATE_UP);
		CHECK(sim_restart(sim, i % 2));
	}
	qsort(uses, use_count, sizeof(*uses), compare_uses);
	for (size_t i = 1; i < use_count; i++) {
		CHECK(compare_uses(&uses[i - 1], &uses[i]));
		keys += memcmp(uses[i - 1].key, uses[i].key, PACER_KEY_BYTES) != 0;
	}
	CHECK(keys >= use_count / 256);
	CHECK(keys > 100);
	sim_destroy(sim);
}

TEST(a_command_returns_no_key_and_a_key_has_one_tunnel)
{
	struct sim_config config = exchanges();
	struct pacer_command command = { .op = PACER_OP_PEER, .peer.role = PACER_ROLE_SERVER };
	struct sim *sim;

	config.limits[SIM_SERVER].tunnels = 3;
	sim = start(&config);
	for (command.peer.tunnel = 1; command.peer.tunnel < 4; command.peer.tunnel++) {
		static const enum pacer_result results[] = { PACER_OK, PACER_KEY_IN_USE,
							     PACER_BAD_VALUE };

		memset(command.peer.key, 7, PACER_KEY_BYTES);
		EQUAL(sim_command(sim, SIM_SERVER, &command), results[command.peer.tunnel - 1]);
		CHECK(!memchr(command.peer.key, 7, PACER_KEY_BYTES));
	}
	sim_destroy(sim);
}

TEST(an_outage_may_swallow_generations_of_keys)
{
	for (current_seed = 8; current_seed <= 10; current_seed++) {
		struct sim_config config = cover(20000, 20000, 0);
		struct sim *sim;

		config.limits[SIM_CLIENT].cells_per_epoch = 128;
		config.limits[SIM_SERVER].cells_per_epoch = 128;
		config.limits[SIM_CLIENT].in_flight = config.limits[SIM_SERVER].in_flight = 16384;
		config.network.latency = 30 * MS;
		config.peer.rekey_log2 = current_seed;
		sim = start(&config);
		sim_connect(sim, 0, STEPS(WRITE(1), READ_ALL, CLOSE),
			    STEPS(READ(1), UNTIL(2 * SECOND), WRITE(100000), CLOSE));
		sim_run(sim, 1500 * MS);
		sim->config.network.loss = 1000000;
		sim_run(sim, sim->now + 200 * MS);
		sim->config.network.loss = 0;
		CHECK(sim_finish(sim, 3 * SECOND));
		check_whole(sim->connections[0]);
		sim_destroy(sim);
	}
}

static uint8_t hellos[8][PACER_CELL_STOCK];
static size_t hello_count;

static void keep_hellos(struct sim *sim, const struct sim_packet *packet, const uint8_t *bytes,
			uint64_t index, struct sim_fate *fate)
{
	if (packet->from == SIM_CLIENT && !packet->number && hello_count < 8)
		memcpy(hellos[hello_count++], bytes, packet->length);
}

TEST(a_clock_that_goes_back_locks_nobody_out_and_lets_no_replay_in)
{
	struct sim_config config = exchanges();
	struct sim *sim;
	uint64_t sent;

	config.network.meddle = keep_hellos;
	sim = start(&config);
	for (current_seed = 1; current_seed <= 1000; current_seed++) {
		sim_run(sim, sim->now + 10 * SECOND);
		EQUAL(PUBLIC(sim, SIM_SERVER, handshakes), current_seed);
		if (current_seed == 8) {
			sim->config.network.loss = 1000000;
			sim_run(sim, sim->now + 40 * SECOND);
			sent = sim->nodes[SIM_SERVER].sent;
			for (size_t i = 0; i < 8; i++)
				sim_inject(sim, SIM_SERVER, sim->now, hellos[i], sizeof(hellos[i]));
			sim_run(sim, sim->now + SECOND);
			EQUAL(sim->nodes[SIM_SERVER].sent, sent);
			sim->config.network.loss = 0;
		}
		sim->nodes[SIM_CLIENT].clock_behind += 3600 * SECOND;
		CHECK(sim_restart(sim, SIM_CLIENT));
		sim_run(sim, sim->now + 10 * SECOND);
	}
	sim_destroy(sim);
}
