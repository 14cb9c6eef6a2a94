/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The handshake: a client's hello and the server's answer, each the size of a full cell.
 *
 * A hello only makes the server offer a session. The tunnel takes it up, and drops its old one,
 * when a cell arrives under the new keys, so a replayed hello can draw an answer but no more.
 */
#include "shaper.h"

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

#define HELLO 1
#define ANSWER 2

_Static_assert(2 * HP_GREETING_BYTES <= HP_CONTEXT_MAX, "a transcript is a context");

/* Covers the greetings so far, and the size of the packet that bears the last. */
static void sign(const struct hp_shaper *shaper, const struct hp_tunnel *tunnel,
		 const uint8_t *hello, const uint8_t *answer, size_t length, uint8_t *mac)
{
	uint8_t message[2 + 2 * HP_GREETING_BYTES];

	hp_put16(message, length);
	hp_copy(message + 2, hello, HP_GREETING_BYTES);
	if (answer)
		hp_copy(message + 2 + HP_GREETING_BYTES, answer, HP_GREETING_BYTES);
	hp_cmac(shaper->host.cipher, tunnel->handshake_key, message,
		sizeof(message) - (answer ? 0 : HP_GREETING_BYTES), mac);
}

static void compose(struct hp_shaper *shaper, const struct hp_tunnel *tunnel, uint8_t *greeting,
		    uint8_t type, uint8_t rekey_log2)
{
	uint8_t session;
	uint32_t spi;

	hp_zero(greeting, HP_GREETING_BYTES);
	hp_random(shaper, greeting + NONCE, HP_GREETING_BYTES - NONCE);
	session = greeting[HP_GREETING_BYTES - 1];
	if (tunnel->session &&
	    session == (uint8_t)(tunnel->session->spi_in >> HP_SPI_SESSION_SHIFT))
		session++;
	spi = HP_SPI_SET | (uint32_t)session << HP_SPI_SESSION_SHIFT | tunnel->index;
	greeting[TYPE] = type;
	greeting[VERSION] = HP_WIRE_VERSION;
	greeting[REKEY] = rekey_log2;
	hp_put64(greeting + KEY_ID, tunnel->key_id);
	hp_put32(greeting + SPI, type == ANSWER ? spi | HP_SPI_SERVER : spi);
	hp_put32(greeting + ROOM, hp_room(shaper->limits.rx_blocks) / shaper->limits.tunnels);
}

/* Makes a session from the transcript, in the place that the active one does not use. */
static struct hp_session *make_session(struct hp_shaper *shaper, struct hp_tunnel *tunnel)
{
	struct hp_session *session = &tunnel->sessions[tunnel->session == &tunnel->sessions[0]];
	const uint8_t *hello = tunnel->transcript, *answer = hello + HP_GREETING_BYTES;
	const uint8_t *ours = hp_is_server(tunnel) ? answer : hello;
	const uint8_t *theirs = hp_is_server(tunnel) ? hello : answer;

	if (tunnel->offered)
		hp_session_end(shaper, tunnel->offered);
	if (tunnel->leaving) {
		hp_session_end(shaper, tunnel->leaving);
		tunnel->leaving = NULL;
	}
	hp_derive(shaper->host.cipher, tunnel->master_key, "pacer 1 secret", tunnel->transcript,
		  sizeof(tunnel->transcript), session->secret, sizeof(session->secret));
	session->server = hp_is_server(tunnel);
	session->name = hp_get64(hello + NONCE) | 1;
	session->rekey_log2 = hello[REKEY];
	session->spi_in = hp_get32(ours + SPI);
	session->spi_out = hp_get32(theirs + SPI) & ~HP_SPI_GENERATION;
	session->room = hp_get32(theirs + ROOM);
	hp_session_start(shaper, session);
	return session;
}

void hp_greeting_write(struct hp_shaper *shaper, struct hp_tunnel *tunnel, uint8_t *packet)
{
	uint8_t *hello = tunnel->transcript, *answer = NULL;

	if (hp_is_server(tunnel)) {
		answer = hello + HP_GREETING_BYTES;
	} else {
		compose(shaper, tunnel, hello, HELLO, tunnel->peer.rekey_log2);
		tunnel->timestamp =
			hp_max(tunnel->timestamp + 1, shaper->host.origin_ns + shaper->now);
		hp_put64(hello + TIMESTAMP, tunnel->timestamp);
		hp_put64(hello + OLD_NAME, tunnel->session ? tunnel->session->name : 0);
		tunnel->hello_at = shaper->now;
		tunnel->hello_open = true;
		shaper->counters.hellos_sent++;
	}
	hp_zero(packet, shaper->limits.cell);
	hp_copy(packet, answer ? answer : hello, HP_GREETING_BYTES);
	sign(shaper, tunnel, hello, answer, shaper->limits.cell, packet + MAC);
}

static bool read_hello(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *hello,
		       size_t length)
{
	struct hp_tunnel *tunnel = hp_table_find(&shaper->key_ids, hp_get64(hello + KEY_ID));
	uint8_t mac[MAC_BYTES], *answer;

	if (!tunnel)
		return false;
	sign(shaper, tunnel, hello, NULL, length, mac);
	if (!hp_equal(mac, hello + MAC, MAC_BYTES) || hello[REKEY] < HP_REKEY_MIN ||
	    hello[REKEY] > HP_REKEY_MAX)
		return false;
	if (hp_get64(hello + TIMESTAMP) <= tunnel->timestamp) {
		shaper->counters.replayed_packets++;
		return true;
	}
	tunnel->timestamp = hp_get64(hello + TIMESTAMP);
	/* The path was down, not we. The client's probes will revive the session, and its flows. */
	if (tunnel->session && tunnel->session->name == hp_get64(hello + OLD_NAME))
		return true;
	hp_copy(tunnel->transcript, hello, HP_GREETING_BYTES);
	answer = tunnel->transcript + HP_GREETING_BYTES;
	compose(shaper, tunnel, answer, ANSWER, hello[REKEY]);
	hp_copy(answer + ECHO, hello + SPI, 4);
	tunnel->offered = make_session(shaper, tunnel);
	tunnel->caller = *path;
	hp_append(&shaper->greeting, &tunnel->greeting);
	return true;
}

static bool read_answer(struct hp_shaper *shaper, const uint8_t *answer, size_t length)
{
	uint32_t index = hp_get32(answer + ECHO) & HP_SPI_TUNNEL;
	struct hp_tunnel *tunnel;
	uint8_t mac[MAC_BYTES];

	if (index >= shaper->limits.tunnels || !shaper->tunnels[index].hello_open)
		return false;
	tunnel = &shaper->tunnels[index];
	sign(shaper, tunnel, tunnel->transcript, answer, length, mac);
	if (!hp_equal(mac, answer + MAC, MAC_BYTES))
		return false;
	tunnel->hello_open = false;
	tunnel->hellos = 0;
	if (tunnel->session)
		shaper->counters.tunnels_lost++;
	hp_tunnel_down(shaper, tunnel, false);
	tunnel->cell = length;
	if (length > shaper->limits.cell) {
		hp_tunnel_refuse(shaper, tunnel, PACER_REFUSAL_CELL);
		return true;
	}
	hp_copy(tunnel->transcript + HP_GREETING_BYTES, answer, HP_GREETING_BYTES);
	hp_tunnel_activate(shaper, tunnel, make_session(shaper, tunnel),
			   shaper->now - tunnel->hello_at);
	return true;
}

void hp_greeting_read(struct hp_shaper *shaper, const struct hp_path *path, const uint8_t *packet,
		      size_t length)
{
	bool genuine = false;

	if (length >= PACER_CELL_MIN && packet[VERSION] == HP_WIRE_VERSION) {
		if (packet[TYPE] == HELLO)
			genuine = read_hello(shaper, path, packet, length);
		else if (packet[TYPE] == ANSWER)
			genuine = read_answer(shaper, packet, length);
	}
	shaper->counters.junk_packets += !genuine;
}
