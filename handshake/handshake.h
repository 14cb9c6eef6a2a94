/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The handshake of identities, in two layers:
 *
 *   noise.c     Noise_IKpsk2_25519_AESGCM_SHA256, with any prologue and payloads
 *   greeting.c  a tunnel's hello and answer: their payloads, ML-KEM, and the session's secret
 *
 * It needs only OpenSSL 3, does no I/O and reads no clock. Calls on different states may overlap.
 * A state starts as zeros. Its secrets are erased when it finishes, or by the function that ends
 * it. A message that fails to read leaves the initiator's state as it was, so a forgery can't spoil
 * a handshake.
 */
#ifndef HANDSHAKE_H
#define HANDSHAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HS_KEY 32 /* bytes of every key, secret and hash */
#define HS_TAG 16
/* What Noise adds to the payload of each message. */
#define HS_FIRST_OVERHEAD (2 * HS_KEY + 2 * HS_TAG)
#define HS_SECOND_OVERHEAD (HS_KEY + HS_TAG)
#define HS_MESSAGE_MAX 65535

/* A long-term key. It may live elsewhere, as in a key store: then fill this in yourself. */
struct hs_identity {
	uint8_t public_key[HS_KEY];
	/* X25519 of the private key and `peer`. */
	bool (*agree)(void *context, const uint8_t *peer, uint8_t *shared);
	/* The source of ephemeral keys. NULL means OpenSSL's; only a simulation needs another. */
	bool (*random)(void *context, uint8_t *bytes, size_t length);
	void *context;
};

/* For a private key in this process, which is any 32 random bytes. */
bool hs_identity_init(struct hs_identity *identity, const uint8_t *private_key);
void hs_identity_end(struct hs_identity *identity);

struct hs_noise {
	uint8_t peer[HS_KEY]; /* its long-term key */

	/* The rest is the library's. */
	const struct hs_identity *identity;
	void *ephemeral;
	uint8_t peer_ephemeral[HS_KEY], chain[HS_KEY], hash[HS_KEY], key[HS_KEY];
	enum {
		HS_IDLE,
		HS_INITIATED,
		HS_RESPONDING
	} stage;
};

/* What a finished handshake gives. The caller erases it. */
struct hs_keys {
	uint8_t initiator[HS_KEY], responder[HS_KEY]; /* by sender */
	uint8_t hash[HS_KEY];
};

/*
 * `length` is always the payload's, and the message is longer by its overhead. `preshared` may be
 * NULL, for zeros. The identity must last as long as the handshake.
 *
 * A first message can be replayed. The responder knows that its peer is there, and has the
 * pre-shared key, only when something arrives under the new keys.
 */
bool hs_noise_write_first(struct hs_noise *noise, const struct hs_identity *identity,
			  const uint8_t *responder, const char *prologue, const uint8_t *payload,
			  size_t length, uint8_t *message);
bool hs_noise_read_first(struct hs_noise *noise, const struct hs_identity *identity,
			 const char *prologue, const uint8_t *message, size_t length,
			 uint8_t *payload);
bool hs_noise_write_second(struct hs_noise *noise, const uint8_t *preshared, const uint8_t *payload,
			   size_t length, uint8_t *message, struct hs_keys *keys);
bool hs_noise_read_second(struct hs_noise *noise, const uint8_t *preshared, const uint8_t *message,
			  size_t length, uint8_t *payload, struct hs_keys *keys);
void hs_noise_end(struct hs_noise *noise);

#define HS_KEM_PUBLIC 1184
#define HS_KEM_CIPHERTEXT 1088
#define HS_TERMS_BYTES 40
/* A hello or an answer fills whatever size it is given, between these two. */
#define HS_GREETING_MIN (HS_FIRST_OVERHEAD + HS_TERMS_BYTES)
#define HS_GREETING_MAX 1384
/* With less, a hello has no room for ML-KEM. */
#define HS_GREETING_KEM (HS_GREETING_MIN + HS_KEM_PUBLIC)

enum hs_policy {
	HS_KEM_PREFERRED, /* where both ends have it, and their greetings have room */
	HS_KEM_REQUIRED,
	HS_KEM_OFF,
};

enum hs_result {
	HS_OK,
	HS_FORGED, /* not from a holder of the keys, or not a message that this version can read */
	HS_NO_KEM, /* ML-KEM is required, and one end lacks it or the room for it */
	HS_FAILED, /* a call out of order, or OpenSSL or the identity failed */
};

/* What a hello or an answer says. mailbox.h explains the engine's part. */
struct hs_terms {
	uint32_t spi, room, cell;
	bool continues;	   /* answer */
	bool post_quantum; /* set by the library */
	uint64_t name;
	uint64_t device; /* hello: random, and the same for as long as a client runs */
	uint64_t serial; /* hello: rises with each of the device's */
};

struct hs_greeting {
	struct hs_noise noise;

	/* The rest is the library's. */
	enum hs_policy policy;
	void *kem;
	bool offered;
	uint8_t kem_public[HS_KEM_PUBLIC];
};

bool hs_has_kem(void);

/* A key that all who know a server's public key can derive, for the envelopes of its greetings. */
bool hs_envelope_key(const uint8_t *server, uint8_t *key);

/* `size` is the message's. After hs_hello_read(), greeting->noise.peer says who calls. */
enum hs_result hs_hello_write(struct hs_greeting *greeting, const struct hs_identity *identity,
			      const uint8_t *server, enum hs_policy policy, struct hs_terms *terms,
			      uint8_t *message, size_t size);
enum hs_result hs_hello_read(struct hs_greeting *greeting, const struct hs_identity *identity,
			     enum hs_policy policy, const uint8_t *message, size_t size,
			     struct hs_terms *terms);
enum hs_result hs_answer_write(struct hs_greeting *greeting, const uint8_t *preshared,
			       struct hs_terms *terms, uint8_t *message, size_t size,
			       uint8_t *secret);
enum hs_result hs_answer_read(struct hs_greeting *greeting, const uint8_t *preshared,
			      const uint8_t *message, size_t size, struct hs_terms *terms,
			      uint8_t *secret);
void hs_greeting_end(struct hs_greeting *greeting);

#endif
