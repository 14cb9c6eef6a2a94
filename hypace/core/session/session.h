/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sessions, which seal and open cells, and the handshake that makes them. */
#ifndef HP_SESSION_H
#define HP_SESSION_H

#include "../public.h"
#include "envelope.h"
#include "esp.h"
#include "keys.h"

#define HP_CONTEXTS_PER_SESSION 4

/* One set of keys. */
/* Whoever has one IPv6 address has its /64, except in ::/3, where IPv4's addresses are. */
static inline bool hp_has_subnet(const uint8_t *ip)
{
	return ip[0] >> 5;
}

struct hp_session {
	struct hp_node node; /* of an identity: by spi_in */
	uint8_t *contexts;   /* one to seal; three to open the last, this and the next generation */
	uint64_t next_packet;
	uint64_t generation_out, generation_in;
	uint32_t spi_in, spi_out;
	uint32_t room; /* bytes of running parts that the peer has memory for */
	uint8_t rekey_log2;
	bool server;
	bool identity;	/* it came from the tenant, and has one generation */
	bool continues; /* it takes over the flows and the packet numbers of the one before */
	/* Added to packet numbers on the wire, which would otherwise link the two. */
	uint64_t mask_out, mask_in;
	uint8_t salts[HP_CONTEXTS_PER_SESSION][HP_SALT_BYTES];
	uint8_t secret[PACER_KEY_BYTES];
	uint64_t name; /* what a hello calls it */
	uint64_t made_at;
	uint64_t leapt_at;	 /* when a key from far ahead was last tried */
	uint64_t packets_before; /* of both directions, in the sessions that it continues */
	uint32_t tunnel;
	uint8_t host[16]; /* of a client with an identity: its one address or /64 */
};

/* A tunnel has room for two. Each pointer is NULL, or names one of them. */
struct hp_sessions {
	struct hp_session *active;
	struct hp_session *offered;  /* by a server, until the client proves that it has the keys */
	struct hp_session *leaving;  /* has only its goodbye left to send */
	struct hp_session *retiring; /* was replaced, and opens cells that are still on their way */
	uint64_t retire_at;
	struct hp_session places[2];
};

enum hp_handshake_state {
	HP_NO_KEY,
	HP_SERVING,
	HP_CLIENT_IDLE,
	HP_HELLO_SENT, /* the transcript's hello may still be answered */
};

#define HP_MET_WORDS 32

struct hp_handshake {
	enum hp_handshake_state state;
	uint32_t index; /* of its tunnel */
	uint64_t key_id;
	uint64_t timestamp; /* of the last hello sent or accepted */
	uint64_t hello_at;
	uint8_t handshake_key[PACER_KEY_BYTES], master_key[PACER_KEY_BYTES];
	uint8_t transcript[2 * HP_GREETING_BYTES];
	/* A server's Bloom filter of the hellos that it has met. */
	uint64_t met[HP_MET_WORDS];
	uint32_t met_count;
};

enum hp_greeting {
	HP_NO_GREETING,
	HP_HELLO,
	HP_ANSWER,
};

enum hp_verdict {
	HP_FORGED,
	HP_IGNORED,
	HP_OFFERED, /* an answer is to be sent */
};

/* keys.c */
void hp_random(struct hp_env *env, uint8_t *out, size_t length);
/* Ends all sessions but the active one, and returns the place for another. */
struct hp_session *hp_session_place(struct hp_env *env, struct hp_sessions *sessions);
void hp_session_start(struct hp_env *env, struct hp_session *session);
/* For an identity. The secret is not kept. */
void hp_session_start_with(struct hp_env *env, struct hp_session *session, const uint8_t *secret);
uint32_t hp_spi_draw(struct hp_env *env, bool server);
/* Erases a session, if the pointer names one, and clears the pointer. */
void hp_session_end(struct hp_env *env, struct hp_session **place);
/* Starts to fetch the key that the next cell is likely to need. */
void hp_session_prefetch(const struct hp_env *env, struct hp_session *session, bool sealing);
/* Frames and seals a cell whose plaintext is in place. Returns its packet number. */
uint64_t hp_seal(struct hp_env *env, struct hp_session *session, uint8_t *cell, size_t length);
/* Leaves the packet number in the IV's place. */
bool hp_open(struct hp_env *env, struct hp_session *session, uint8_t *cell, size_t length);

static inline uint64_t hp_packet_number(const struct hp_session *session, const uint8_t *cell)
{
	return hp_get64(cell + HP_ESP_IV) - session->mask_in;
}

/* handshake.c */
uint64_t hp_key_id(const struct hp_env *env, const uint8_t *key);
void hp_handshake_install(struct hp_env *env, struct hp_handshake *handshake, const uint8_t *key,
			  bool server);
void hp_handshake_remove(struct hp_handshake *handshake);
/* Both fill a packet of limits.cell bytes. */
void hp_hello_write(struct hp_env *env, struct hp_handshake *handshake,
		    const struct hp_sessions *sessions, uint8_t rekey_log2, uint8_t *packet);
void hp_answer_write(struct hp_env *env, const struct hp_handshake *handshake, uint8_t *packet);
/* Says whom a greeting claims to be for: a hello names a key id, and an answer a tunnel. */
enum hp_greeting hp_greeting_peek(const uint8_t *packet, size_t length, uint64_t *whom);
enum hp_verdict hp_hello_read(struct hp_env *env, struct hp_handshake *handshake,
			      struct hp_sessions *sessions, const uint8_t *hello, size_t length);
/* After a genuine answer, the caller ends the old session and may then make the new one. */
bool hp_answer_read(struct hp_env *env, struct hp_handshake *handshake, const uint8_t *answer,
		    size_t length);
struct hp_session *hp_handshake_session(struct hp_env *env, const struct hp_handshake *handshake,
					struct hp_sessions *sessions);

#endif
