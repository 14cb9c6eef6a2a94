// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The Noise Protocol Framework, revision 34, for one pattern. Names follow its section 5.
 *
 *   <- s
 *   ...
 *   -> e, es, s, ss
 *   <- e, ee, se, psk
 */
#include <string.h>

#include "primitives.h"

#define PROTOCOL "Noise_IKpsk2_25519_AESGCM_SHA256"
#define SEALED_KEY (HS_KEY + HS_TAG)

_Static_assert(sizeof(PROTOCOL) - 1 == HS_KEY, "the name is the first hash, as it stands");

/* OpenSSL's own HKDF frees its salt, which here is the chaining key, without erasing it. */
static bool hkdf(const uint8_t *chain, const uint8_t *input, size_t length, uint8_t *const *outputs)
{
	uint8_t key[HS_KEY], block[HS_KEY + 1];
	bool done = hs_hmac(chain, input, length, key);

	for (uint8_t i = 0; done && outputs[i]; i++) {
		size_t skipped = i ? 0 : HS_KEY;

		block[HS_KEY] = i + 1;
		done = hs_hmac(key, block + skipped, sizeof(block) - skipped, block);
		memcpy(outputs[i], block, HS_KEY);
	}
	hs_wipe(key, sizeof(key));
	hs_wipe(block, sizeof(block));
	return done;
}

static bool mix_hash(struct hs_noise *noise, const void *data, size_t length)
{
	return hs_hash(noise->hash, HS_KEY, data, length, noise->hash);
}

static bool mix_key(struct hs_noise *noise, const uint8_t *input)
{
	return hkdf(noise->chain, input, HS_KEY, (uint8_t *[]){ noise->chain, noise->key, NULL });
}

/* With a pre-shared key in the pattern, an ephemeral key is mixed into both. */
static bool mix_ephemeral(struct hs_noise *noise, const uint8_t *public_key)
{
	return mix_hash(noise, public_key, HS_KEY) && mix_key(noise, public_key);
}

static bool mix_preshared(struct hs_noise *noise, const uint8_t *preshared)
{
	static const uint8_t none[HS_KEY];
	uint8_t hash[HS_KEY];

	return hkdf(noise->chain, preshared ? preshared : none, HS_KEY,
		    (uint8_t *[]){ noise->chain, hash, noise->key, NULL }) &&
	       mix_hash(noise, hash, HS_KEY);
}

enum ours {
	EPHEMERAL,
	STATIC
};

static bool mix_agreement(struct hs_noise *noise, enum ours ours, const uint8_t *theirs)
{
	const struct hs_identity *identity = noise->identity;
	uint8_t shared[HS_KEY];
	bool done = ours == STATIC ? identity->agree(identity->context, theirs, shared)
				   : hs_agree(noise->ephemeral, theirs, shared);

	done = done && mix_key(noise, shared);
	hs_wipe(shared, HS_KEY);
	return done;
}

static bool encrypt_and_hash(struct hs_noise *noise, const uint8_t *plain, size_t length,
			     uint8_t *sealed)
{
	return hs_seal(noise->key, noise->hash, plain, length, sealed) &&
	       mix_hash(noise, sealed, length + HS_TAG);
}

static bool decrypt_and_hash(struct hs_noise *noise, const uint8_t *sealed, size_t length,
			     uint8_t *plain)
{
	return hs_open(noise->key, noise->hash, sealed, length, plain) &&
	       mix_hash(noise, sealed, length + HS_TAG);
}

static bool split(const struct hs_noise *noise, struct hs_keys *keys)
{
	memcpy(keys->hash, noise->hash, HS_KEY);
	return hkdf(noise->chain, noise->hash, 0,
		    (uint8_t *[]){ keys->initiator, keys->responder, NULL });
}

static bool begin(struct hs_noise *noise, const struct hs_identity *identity, const char *prologue,
		  const uint8_t *responder)
{
	noise->identity = identity;
	memcpy(noise->hash, PROTOCOL, sizeof(noise->hash));
	memcpy(noise->chain, PROTOCOL, sizeof(noise->chain));
	return mix_hash(noise, prologue, strlen(prologue)) && mix_hash(noise, responder, HS_KEY);
}

static bool write_ephemeral(struct hs_noise *noise, uint8_t *message)
{
	noise->ephemeral = hs_ephemeral(noise->identity, message);
	return noise->ephemeral && mix_ephemeral(noise, message);
}

static bool read_ephemeral(struct hs_noise *noise, const uint8_t *message)
{
	memcpy(noise->peer_ephemeral, message, HS_KEY);
	return mix_ephemeral(noise, noise->peer_ephemeral);
}

void hs_noise_end(struct hs_noise *noise)
{
	hs_key_free(noise->ephemeral);
	hs_wipe(noise, sizeof(*noise));
	hs_wipe_stack();
}

/* After a first message. */
static bool pause_or_end(struct hs_noise *noise, bool done)
{
	if (done)
		hs_wipe_stack();
	else
		hs_noise_end(noise);
	return done;
}

bool hs_noise_write_first(struct hs_noise *noise, const struct hs_identity *identity,
			  const uint8_t *responder, const char *prologue, const uint8_t *payload,
			  size_t length, uint8_t *message)
{
	bool done;

	hs_noise_end(noise);
	noise->stage = HS_INITIATED;
	memcpy(noise->peer, responder, HS_KEY);
	done = length <= HS_MESSAGE_MAX - HS_FIRST_OVERHEAD &&
	       begin(noise, identity, prologue, noise->peer) && write_ephemeral(noise, message) &&
	       mix_agreement(noise, EPHEMERAL, noise->peer) &&
	       encrypt_and_hash(noise, identity->public_key, HS_KEY, message + HS_KEY) &&
	       mix_agreement(noise, STATIC, noise->peer) &&
	       encrypt_and_hash(noise, payload, length, message + HS_KEY + SEALED_KEY);
	return pause_or_end(noise, done);
}

bool hs_noise_read_first(struct hs_noise *noise, const struct hs_identity *identity,
			 const char *prologue, const uint8_t *message, size_t length,
			 uint8_t *payload)
{
	bool done;

	hs_noise_end(noise);
	noise->stage = HS_RESPONDING;
	done = length <= HS_MESSAGE_MAX - HS_FIRST_OVERHEAD &&
	       begin(noise, identity, prologue, identity->public_key) &&
	       read_ephemeral(noise, message) &&
	       mix_agreement(noise, STATIC, noise->peer_ephemeral) &&
	       decrypt_and_hash(noise, message + HS_KEY, HS_KEY, noise->peer) &&
	       mix_agreement(noise, STATIC, noise->peer) &&
	       decrypt_and_hash(noise, message + HS_KEY + SEALED_KEY, length, payload);
	return pause_or_end(noise, done);
}

bool hs_noise_write_second(struct hs_noise *noise, const uint8_t *preshared, const uint8_t *payload,
			   size_t length, uint8_t *message, struct hs_keys *keys)
{
	bool done =
		noise->stage == HS_RESPONDING && length <= HS_MESSAGE_MAX - HS_SECOND_OVERHEAD &&
		write_ephemeral(noise, message) &&
		mix_agreement(noise, EPHEMERAL, noise->peer_ephemeral) &&
		mix_agreement(noise, EPHEMERAL, noise->peer) && mix_preshared(noise, preshared) &&
		encrypt_and_hash(noise, payload, length, message + HS_KEY) && split(noise, keys);

	hs_noise_end(noise);
	return done;
}

bool hs_noise_read_second(struct hs_noise *noise, const uint8_t *preshared, const uint8_t *message,
			  size_t length, uint8_t *payload, struct hs_keys *keys)
{
	struct hs_noise trial = *noise;
	bool done = trial.stage == HS_INITIATED && length <= HS_MESSAGE_MAX - HS_SECOND_OVERHEAD &&
		    read_ephemeral(&trial, message) &&
		    mix_agreement(&trial, EPHEMERAL, trial.peer_ephemeral) &&
		    mix_agreement(&trial, STATIC, trial.peer_ephemeral) &&
		    mix_preshared(&trial, preshared) &&
		    decrypt_and_hash(&trial, message + HS_KEY, length, payload) &&
		    split(&trial, keys);

	hs_wipe(&trial, sizeof(trial));
	if (done)
		hs_noise_end(noise);
	else
		hs_wipe_stack();
	return done;
}
