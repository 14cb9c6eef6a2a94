/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The handshake: a client's hello and the server's answer, each the size of a full cell.
 *
 * A hello only makes the server offer a session. The tunnel takes it up, and drops its old one,
 * when a cell arrives under the new keys, so a replayed hello can draw an answer but no more.
 */
#include "session.h"

/* Both greetings start with four zeros, which is RFC 3948's mark of a packet that is not ESP. */
#define TYPE 4
#define VERSION 5
#define REKEY 6
#define KEY_ID 8
#define SPI 16
#define ROOM 20
#define TIMESTAMP 24 /* hello */
#define OLD_NAME 32  /* hello: the session that the client still has, or 0 */
#define ECHO 32	     /* answer: the hello's SPI */
#define NONCE 40
#define MAC HP_GREETING_BYTES
#define MAC_BYTES 16

#define MET_MAX 700 /* fills half of the filter, so a new hello seems met one time in four */
#define OFFER_KEPT (3 * HP_SECOND)

_Static_assert(2 * HP_GREETING_BYTES <= HP_CONTEXT_MAX, "a transcript is a context");

uint64_t hp_key_id(const struct hp_env *env, const uint8_t *key)
{
	uint8_t id[8];

	hp_derive(env->host.cipher, key, "pacer 1 key id", NULL, 0, id, sizeof(id));
	return hp_get64(id);
}

void hp_handshake_install(struct hp_env *env, struct hp_handshake *handshake, const uint8_t *key,
			  bool server)
{
	const struct hp_cipher *cipher = env->host.cipher;
	uint64_t key_id = hp_key_id(env, key);

	hp_derive(cipher, key, "pacer 1 handshake", NULL, 0, handshake->handshake_key,
		  PACER_KEY_BYTES);
	hp_derive(cipher, key, "pacer 1 master", NULL, 0, handshake->master_key, PACER_KEY_BYTES);
	if (key_id != handshake->key_id)
		handshake->timestamp = 0;
	handshake->key_id = key_id;
	handshake->state = server ? HP_SERVING : HP_CLIENT_IDLE;
}

/* The timestamp stays, so that a key that comes back can't have its hellos replayed. */
void hp_handshake_remove(struct hp_handshake *handshake)
{
	hp_wipe(handshake->handshake_key, sizeof(handshake->handshake_key));
	hp_wipe(handshake->master_key, sizeof(handshake->master_key));
	handshake->state = HP_NO_KEY;
}

/* Covers the greetings so far, and the size of the packet that bears the last. */
static void sign(const struct hp_env *env, const struct hp_handshake *handshake,
		 const uint8_t *hello, const uint8_t *answer, size_t length, uint8_t *mac)
{
	uint8_t message[2 + 2 * HP_GREETING_BYTES];

	hp_put16(message, length);
	hp_copy(message + 2, hello, HP_GREETING_BYTES);
	if (answer)
		hp_copy(message + 2 + HP_GREETING_BYTES, answer, HP_GREETING_BYTES);
	hp_cmac(env->host.cipher, handshake->handshake_key, message,
		sizeof(message) - (answer ? 0 : HP_GREETING_BYTES), mac);
}

static void compose(struct hp_env *env, const struct hp_handshake *handshake,
		    const struct hp_session *active, uint8_t *greeting, uint8_t rekey_log2)
{
	bool server = handshake->state == HP_SERVING;
	uint8_t session;
	uint32_t spi;

	hp_zero(greeting, HP_GREETING_BYTES);
	hp_random(env, greeting + NONCE, HP_GREETING_BYTES - NONCE);
	session = greeting[HP_GREETING_BYTES - 1];
	if (active && session == (uint8_t)(active->spi_in >> HP_SPI_SESSION_SHIFT))
		session++;
	spi = HP_SPI_SET | (uint32_t)session << HP_SPI_SESSION_SHIFT | handshake->index;
	greeting[TYPE] = server ? HP_ANSWER : HP_HELLO;
	greeting[VERSION] = HP_WIRE_VERSION;
	greeting[REKEY] = rekey_log2;
	hp_put64(greeting + KEY_ID, handshake->key_id);
	hp_put32(greeting + SPI, server ? spi | HP_SPI_SERVER : spi);
	hp_put32(greeting + ROOM, hp_room(env->limits.rx_blocks) / env->limits.tunnels);
}

/* Makes a session from the transcript, in the place that the active one does not use. */
struct hp_session *hp_handshake_session(struct hp_env *env, const struct hp_handshake *handshake,
					struct hp_sessions *sessions)
{
	struct hp_session *session = hp_session_place(env, sessions);
	const uint8_t *hello = handshake->transcript, *answer = hello + HP_GREETING_BYTES;
	bool server = handshake->state == HP_SERVING;
	const uint8_t *ours = server ? answer : hello, *theirs = server ? hello : answer;

	hp_derive(env->host.cipher, handshake->master_key, "pacer 1 secret", handshake->transcript,
		  sizeof(handshake->transcript), session->secret, sizeof(session->secret));
	session->server = server;
	session->name = hp_get64(hello + NONCE) | 1;
	session->rekey_log2 = hello[REKEY];
	session->spi_in = hp_get32(ours + SPI);
	session->spi_out = hp_get32(theirs + SPI) & ~HP_SPI_GENERATION;
	session->room = hp_get32(theirs + ROOM);
	hp_session_start(env, session);
	return session;
}

static void write_greeting(const struct hp_env *env, const struct hp_handshake *handshake,
			   bool answers, uint8_t *packet)
{
	const uint8_t *hello = handshake->transcript, *answer = hello + HP_GREETING_BYTES;

	hp_zero(packet, env->limits.cell);
	hp_copy(packet, answers ? answer : hello, HP_GREETING_BYTES);
	sign(env, handshake, hello, answers ? answer : NULL, env->limits.cell, packet + MAC);
}

void hp_hello_write(struct hp_env *env, struct hp_handshake *handshake,
		    const struct hp_sessions *sessions, uint8_t rekey_log2, uint8_t *packet)
{
	uint8_t *hello = handshake->transcript;

	compose(env, handshake, sessions->active, hello, rekey_log2);
	handshake->timestamp = hp_max(handshake->timestamp + 1, env->host.origin_ns + env->now);
	hp_put64(hello + TIMESTAMP, handshake->timestamp);
	hp_put64(hello + OLD_NAME, sessions->active ? sessions->active->name : 0);
	handshake->hello_at = env->now;
	handshake->state = HP_HELLO_SENT;
	env->counters.hellos_sent++;
	write_greeting(env, handshake, false, packet);
}

void hp_answer_write(struct hp_env *env, const struct hp_handshake *handshake, uint8_t *packet)
{
	write_greeting(env, handshake, true, packet);
}

enum hp_greeting hp_greeting_peek(const uint8_t *packet, size_t length, uint64_t *whom)
{
	if (length < PACER_CELL_MIN || packet[VERSION] != HP_WIRE_VERSION ||
	    packet[TYPE] > HP_ANSWER)
		return HP_NO_GREETING;
	*whom = packet[TYPE] == HP_HELLO ? hp_get64(packet + KEY_ID)
					 : hp_get32(packet + ECHO) & HP_SPI_TUNNEL;
	return packet[TYPE];
}

/* Notes a hello, and returns whether it seems to have come before. */
static bool meet(struct hp_handshake *handshake, const uint8_t *hello)
{
	bool met = true;
	unsigned int i;

	if (handshake->met_count == MET_MAX) {
		hp_zero(handshake->met, sizeof(handshake->met));
		handshake->met_count = 0;
	}
	for (i = 0; i < 2; i++) {
		uint16_t bit = hp_get16(hello + NONCE + 2 * i) % (64 * HP_MET_WORDS);

		met &= handshake->met[bit / 64] >> bit % 64 & 1;
		handshake->met[bit / 64] |= 1ull << bit % 64;
	}
	handshake->met_count += !met;
	return met;
}

/*
 * A client whose clock went back sends new hellos with old timestamps. So those are answered if we
 * have not met them, unless that would spoil a handshake that is under way.
 */
static bool is_new(const struct hp_env *env, struct hp_handshake *handshake,
		   const struct hp_session *offered, const uint8_t *hello)
{
	bool met = meet(handshake, hello);

	if (hp_get64(hello + TIMESTAMP) <= handshake->timestamp)
		return !met && !(offered && env->now - offered->made_at < OFFER_KEPT);
	handshake->timestamp = hp_get64(hello + TIMESTAMP);
	return true;
}

enum hp_verdict hp_hello_read(struct hp_env *env, struct hp_handshake *handshake,
			      struct hp_sessions *sessions, const uint8_t *hello, size_t length)
{
	uint8_t mac[MAC_BYTES], *answer = handshake->transcript + HP_GREETING_BYTES;

	sign(env, handshake, hello, NULL, length, mac);
	if (!hp_equal(mac, hello + MAC, MAC_BYTES) || hello[REKEY] < HP_REKEY_MIN ||
	    hello[REKEY] > HP_REKEY_MAX)
		return HP_FORGED;
	if (!is_new(env, handshake, sessions->offered, hello)) {
		env->counters.replayed_packets++;
		return HP_IGNORED;
	}
	/* The path was down, not we. The client's probes will revive the session, and its flows. */
	if (sessions->active && sessions->active->name == hp_get64(hello + OLD_NAME))
		return HP_IGNORED;
	hp_copy(handshake->transcript, hello, HP_GREETING_BYTES);
	compose(env, handshake, sessions->active, answer, hello[REKEY]);
	hp_copy(answer + ECHO, hello + SPI, 4);
	sessions->offered = hp_handshake_session(env, handshake, sessions);
	return HP_OFFERED;
}

bool hp_answer_read(struct hp_env *env, struct hp_handshake *handshake, const uint8_t *answer,
		    size_t length)
{
	uint8_t mac[MAC_BYTES];

	if (handshake->state != HP_HELLO_SENT)
		return false;
	sign(env, handshake, handshake->transcript, answer, length, mac);
	if (!hp_equal(mac, answer + MAC, MAC_BYTES))
		return false;
	handshake->state = HP_CLIENT_IDLE;
	hp_copy(handshake->transcript + HP_GREETING_BYTES, answer, HP_GREETING_BYTES);
	return true;
}
