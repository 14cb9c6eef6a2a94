/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Key derivation (SP 800-108 in counter mode, on AES-CMAC), and sealing cells as ESP.
 *
 * A packet's number is its IV, and its high bits are the generation of its key. So keys change by
 * a public count, with no message. A session's secret comes from both sides' fresh nonces, and its
 * numbers only rise, so no key and IV pair repeats.
 *
 * A session of identities is replaced whole instead. Its numbers go on from the last one's.
 */
#include "session.h"

#define BLOCK 16
#define SEALING (HP_CONTEXTS_PER_SESSION - 1)
#define ONE_GENERATION 62
/* More packets than a peer sends before it gives up hearing from us. */
#define LEAP_PACKETS (1u << 20)
#define LEAP_REST (10 * HP_MS)

static void double_block(uint8_t *block)
{
	uint64_t high = hp_get64(block), low = hp_get64(block + 8);

	hp_put64(block, high << 1 | low >> 63);
	hp_put64(block + 8, low << 1 ^ (-(high >> 63) & 0x87));
}

static void mix(uint8_t *into, const uint8_t *from, size_t length)
{
	while (length--)
		into[length] ^= from[length];
}

/* SP 800-38B. */
void hp_cmac(const struct hp_cipher *cipher, const uint8_t *key, const uint8_t *message,
	     size_t length, uint8_t *mac)
{
	uint8_t state[BLOCK] = { 0 }, subkey[BLOCK];

	cipher->block(key, state, subkey);
	double_block(subkey);
	for (; length > BLOCK; message += BLOCK, length -= BLOCK) {
		mix(state, message, BLOCK);
		cipher->block(key, state, mac);
		hp_copy(state, mac, BLOCK);
	}
	mix(state, message, length);
	if (length < BLOCK) {
		state[length] ^= 0x80;
		double_block(subkey);
	}
	mix(state, subkey, BLOCK);
	cipher->block(key, state, mac);
	hp_wipe(state, sizeof(state));
	hp_wipe(subkey, sizeof(subkey));
}

void hp_derive(const struct hp_cipher *cipher, const uint8_t *key, const char *label,
	       const uint8_t *context, size_t context_length, uint8_t *out, size_t length)
{
	uint8_t input[4 + HP_LABEL_MAX + 1 + HP_CONTEXT_MAX + 4], block[BLOCK];
	size_t used = 4, done;

	do
		input[used++] = *label;
	while (*label++);
	if (context_length)
		hp_copy(input + used, context, context_length);
	used += context_length;
	hp_put32(input + used, 8 * length);
	for (done = 0; done < length; done += BLOCK) {
		hp_put32(input, done / BLOCK + 1);
		hp_cmac(cipher, key, input, used + 4, block);
		hp_copy(out + done, block, hp_min(length - done, BLOCK));
	}
	hp_wipe(block, sizeof(block));
}

void hp_random(struct hp_env *env, uint8_t *out, size_t length)
{
	uint8_t context[16];

	/* The clock keeps two engines apart even if a broken host gives them one seed. */
	hp_put64(context, env->draws++);
	hp_put64(context + 8, env->host.origin_ns + env->now);
	hp_derive(env->host.cipher, env->host.seed, "pacer 1 random", context, sizeof(context), out,
		  length);
}

static void *context_of(const struct hp_env *env, struct hp_session *session, unsigned int which)
{
	return session->contexts + which * hp_align(env->host.cipher->context_size);
}

static uint32_t spi_of(uint32_t base, uint64_t generation)
{
	return base | (generation << HP_SPI_GENERATION_SHIFT & HP_SPI_GENERATION);
}

/* `key` is followed by its salt. */
static void load_key(struct hp_env *env, struct hp_session *session, unsigned int which,
		     const uint8_t *key)
{
	env->host.cipher->set_key(context_of(env, session, which), key);
	hp_copy(session->salts[which], key + PACER_KEY_BYTES, HP_SALT_BYTES);
}

static void set_key(struct hp_env *env, struct hp_session *session, bool sealing,
		    uint64_t generation)
{
	const struct hp_host *host = &env->host;
	unsigned int which = sealing ? SEALING : generation % SEALING;
	uint8_t context[8], key[PACER_KEY_BYTES + HP_SALT_BYTES];

	hp_put64(context, generation);
	hp_derive(host->cipher, session->secret,
		  sealing == session->server ? "pacer 1 server" : "pacer 1 client", context,
		  sizeof(context), key, sizeof(key));
	load_key(env, session, which, key);
	if (host->export_key)
		host->export_key(host->context,
				 spi_of(sealing ? session->spi_out : session->spi_in, generation),
				 key);
	hp_wipe(key, sizeof(key));
}

void hp_session_start(struct hp_env *env, struct hp_session *session)
{
	session->made_at = env->now;
	session->next_packet = 1;
	session->generation_out = session->generation_in = 0;
	set_key(env, session, true, 0);
	set_key(env, session, false, 0);
	set_key(env, session, false, 1);
}

/* Returns the direction's mask. */
static uint64_t set_only_key(struct hp_env *env, struct hp_session *session, bool sealing,
			     const uint8_t *secret)
{
	const struct hp_host *host = &env->host;
	uint8_t key[PACER_KEY_BYTES + HP_SALT_BYTES + 8];
	uint64_t mask;

	hp_derive(host->cipher, secret,
		  sealing == session->server ? "pacer 2 server" : "pacer 2 client", NULL, 0, key,
		  sizeof(key));
	load_key(env, session, sealing ? SEALING : 0, key);
	if (host->export_key)
		host->export_key(host->context, sealing ? session->spi_out : session->spi_in, key);
	mask = hp_get64(key + PACER_KEY_BYTES + HP_SALT_BYTES);
	hp_wipe(key, sizeof(key));
	return mask;
}

void hp_session_start_with(struct hp_env *env, struct hp_session *session, const uint8_t *secret)
{
	session->identity = true;
	session->rekey_log2 = ONE_GENERATION;
	session->made_at = env->now;
	session->next_packet = 1;
	session->mask_out = set_only_key(env, session, true, secret);
	session->mask_in = set_only_key(env, session, false, secret);
	hp_table_add(&env->spis, &session->node, session->spi_in);
}

uint32_t hp_spi_draw(struct hp_env *env, bool server)
{
	uint8_t random[4];

	hp_random(env, random, sizeof(random));
	return (server ? HP_SPI_SERVER : 0) | HP_SPI_DRAWN | hp_get32(random) % HP_SPI_DRAWN;
}

void hp_session_end(struct hp_env *env, struct hp_session **place)
{
	struct hp_session *session = *place;
	uint8_t *contexts;
	unsigned int i;

	if (!session)
		return;
	*place = NULL;
	if (session->identity)
		hp_table_remove(&env->spis, &session->node);
	contexts = session->contexts;
	for (i = 0; i < HP_CONTEXTS_PER_SESSION; i++)
		env->host.cipher->clear(context_of(env, session, i));
	hp_wipe(session, sizeof(*session));
	session->contexts = contexts;
}

struct hp_session *hp_session_place(struct hp_env *env, struct hp_sessions *sessions)
{
	hp_session_end(env, &sessions->offered);
	hp_session_end(env, &sessions->leaving);
	hp_session_end(env, &sessions->retiring);
	return &sessions->places[sessions->active == &sessions->places[0]];
}

static void make_nonce(uint8_t *nonce, const uint8_t *salt, const uint8_t *cell)
{
	hp_copy(nonce, salt, HP_SALT_BYTES);
	hp_copy(nonce + HP_SALT_BYTES, cell + HP_ESP_IV, HP_NONCE_BYTES - HP_SALT_BYTES);
}

void hp_session_prefetch(const struct hp_env *env, struct hp_session *session, bool sealing)
{
	hp_prefetch(context_of(env, session, sealing ? SEALING : session->generation_in % SEALING),
		    env->host.cipher->context_size);
}

uint64_t hp_seal(struct hp_env *env, struct hp_session *session, uint8_t *cell, size_t length)
{
	uint64_t packet = session->next_packet++;
	uint8_t nonce[HP_NONCE_BYTES];

	if (packet >> session->rekey_log2 != session->generation_out) {
		set_key(env, session, true, ++session->generation_out);
		env->counters.rekeys++;
	}
	hp_put32(cell, spi_of(session->spi_out, session->generation_out));
	hp_put32(cell + 4, packet + session->mask_out);
	hp_put64(cell + HP_ESP_IV, packet + session->mask_out);
	hp_put16(cell + length - HP_ESP_TAIL, HP_ESP_NO_NEXT_HEADER);
	make_nonce(nonce, session->salts[SEALING], cell);
	env->host.cipher->seal(context_of(env, session, SEALING), nonce, cell, cell + HP_ESP_HEAD,
			       length - HP_ESP_HEAD - HP_TAG_BYTES);
	return packet;
}

static bool open_with(struct hp_env *env, struct hp_session *session, uint64_t generation,
		      uint8_t *cell, size_t length)
{
	unsigned int which = generation % SEALING;
	uint8_t nonce[HP_NONCE_BYTES];

	make_nonce(nonce, session->salts[which], cell);
	return env->host.cipher->open(context_of(env, session, which), nonce, cell,
				      cell + HP_ESP_HEAD, length - HP_ESP_HEAD - HP_TAG_BYTES);
}

/*
 * Where keys change often, an outage can swallow whole generations. A forgery can ask for this too,
 * so it is seldom tried, and the key that it displaces is put back.
 */
static bool leap(struct hp_env *env, struct hp_session *session, uint64_t generation, uint8_t *cell,
		 size_t length)
{
	uint64_t ahead = generation - session->generation_in;

	if (ahead > LEAP_PACKETS >> session->rekey_log2 || env->now < session->leapt_at + LEAP_REST)
		return false;
	session->leapt_at = env->now;
	set_key(env, session, false, generation);
	if (!open_with(env, session, generation, cell, length)) {
		/* Before the first change, that place may have been empty. */
		generation = session->generation_in + (ahead + 1) % SEALING;
		set_key(env, session, false, generation - !!generation);
		return false;
	}
	session->generation_in = generation;
	set_key(env, session, false, generation - 1);
	set_key(env, session, false, generation + 1);
	return true;
}

/* The three keys that it may need are ready, so a forgery can't make us derive one at will. */
bool hp_open(struct hp_env *env, struct hp_session *session, uint8_t *cell, size_t length)
{
	uint64_t packet = hp_packet_number(session, cell),
		 generation = packet >> session->rekey_log2;

	if (generation + 1 < session->generation_in || (generation && session->identity))
		return false;
	if (generation > session->generation_in + 1)
		return leap(env, session, generation, cell, length);
	if (!open_with(env, session, generation, cell, length))
		return false;
	if (generation > session->generation_in)
		set_key(env, session, false, ++session->generation_in + 1);
	hp_put64(cell + HP_ESP_IV, packet);
	return true;
}
