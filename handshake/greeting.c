// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A tunnel's hello and answer. Documentation/protocol.md draws their payloads.
 *
 * ML-KEM rides inside the payloads, so Noise authenticates the choice, and since a payload is
 * padded to its full size, nobody else sees it. Its secret joins Noise's at the end.
 */
#include <string.h>

#include "primitives.h"

#define PROLOGUE "pacer 2"
#define SECRET_LABEL "pacer 2 secret"
#define ENVELOPE_LABEL "pacer 2 envelope"

#define FLAG_KEM 1
#define FLAG_CONTINUES 2

static uint8_t *put(uint8_t *to, uint64_t value, int bytes)
{
	while (bytes--)
		*to++ = value >> 8 * bytes;
	return to;
}

static uint64_t take(const uint8_t **from, int bytes)
{
	uint64_t value = 0;

	while (bytes--)
		value = value << 8 | *(*from)++;
	return value;
}

static void write_terms(const struct hs_terms *terms, uint8_t *to)
{
	to = put(to, terms->post_quantum * FLAG_KEM | terms->continues * FLAG_CONTINUES, 4);
	to = put(to, terms->spi, 4);
	to = put(to, terms->room, 4);
	to = put(to, terms->cell, 4);
	to = put(to, terms->name, 8);
	to = put(to, terms->device, 8);
	put(to, terms->serial, 8);
}

/* Other flags are for later versions to offer, and so are ignored. */
static void read_terms(struct hs_terms *terms, const uint8_t *from)
{
	uint32_t flags = take(&from, 4);

	terms->post_quantum = flags & FLAG_KEM;
	terms->continues = flags & FLAG_CONTINUES;
	terms->spi = take(&from, 4);
	terms->room = take(&from, 4);
	terms->cell = take(&from, 4);
	terms->name = take(&from, 8);
	terms->device = take(&from, 8);
	terms->serial = take(&from, 8);
}

static bool is_greeting(size_t size)
{
	return size >= HS_GREETING_MIN && size <= HS_GREETING_MAX;
}

static bool holds_ciphertext(size_t size)
{
	return size >= HS_SECOND_OVERHEAD + HS_TERMS_BYTES + HS_KEM_CIPHERTEXT;
}

/* It can't be known without all of Noise's secrets, nor without ML-KEM's, which may be zeros. */
static bool derive_secret(const struct hs_keys *keys, const uint8_t *kem_secret, uint8_t *secret)
{
	struct {
		uint8_t label[sizeof(SECRET_LABEL)], hash[HS_KEY], kem_secret[HS_KEY];
	} input = { .label = SECRET_LABEL };

	memcpy(input.hash, keys->hash, HS_KEY);
	memcpy(input.kem_secret, kem_secret, HS_KEY);
	return hs_hmac(keys->initiator, &input, sizeof(input), secret);
}

bool hs_envelope_key(const uint8_t *server, uint8_t *key)
{
	return hs_hash(ENVELOPE_LABEL, sizeof(ENVELOPE_LABEL), server, HS_KEY, key);
}

void hs_greeting_end(struct hs_greeting *greeting)
{
	hs_key_free(greeting->kem);
	greeting->kem = NULL;
	greeting->offered = false;
	hs_noise_end(&greeting->noise);
}

static enum hs_result end(struct hs_greeting *greeting, enum hs_result result)
{
	hs_greeting_end(greeting);
	return result;
}

enum hs_result hs_hello_write(struct hs_greeting *greeting, const struct hs_identity *identity,
			      const uint8_t *server, enum hs_policy policy, struct hs_terms *terms,
			      uint8_t *message, size_t size)
{
	uint8_t payload[HS_GREETING_MAX] = { 0 };

	hs_greeting_end(greeting);
	if (!is_greeting(size))
		return HS_FAILED;
	greeting->policy = policy;
	terms->post_quantum = policy != HS_KEM_OFF && size >= HS_GREETING_KEM && hs_has_kem();
	if (policy == HS_KEM_REQUIRED && !terms->post_quantum)
		return HS_NO_KEM;
	if (terms->post_quantum) {
		greeting->kem = hs_kem_generate(payload + HS_TERMS_BYTES);
		if (!greeting->kem)
			return HS_FAILED;
	}
	write_terms(terms, payload);
	if (!hs_noise_write_first(&greeting->noise, identity, server, PROLOGUE, payload,
				  size - HS_FIRST_OVERHEAD, message))
		return end(greeting, HS_FAILED);
	return HS_OK;
}

enum hs_result hs_hello_read(struct hs_greeting *greeting, const struct hs_identity *identity,
			     enum hs_policy policy, const uint8_t *message, size_t size,
			     struct hs_terms *terms)
{
	uint8_t payload[HS_GREETING_MAX];

	hs_greeting_end(greeting);
	if (!is_greeting(size) || !hs_noise_read_first(&greeting->noise, identity, PROLOGUE,
						       message, size - HS_FIRST_OVERHEAD, payload))
		return HS_FORGED;
	read_terms(terms, payload);
	if (terms->post_quantum && size < HS_GREETING_KEM)
		return end(greeting, HS_FORGED);
	greeting->policy = policy;
	greeting->offered = terms->post_quantum;
	if (greeting->offered)
		memcpy(greeting->kem_public, payload + HS_TERMS_BYTES, HS_KEM_PUBLIC);
	return HS_OK;
}

/* These two are not inlined, so that hs_wipe_stack() takes their secrets. */
__attribute__((noinline)) static enum hs_result
write_answer(struct hs_greeting *greeting, const uint8_t *preshared, struct hs_terms *terms,
	     uint8_t *message, size_t size, uint8_t *secret)
{
	uint8_t payload[HS_GREETING_MAX] = { 0 }, kem_secret[HS_KEY] = { 0 };
	struct hs_keys keys;

	terms->post_quantum = greeting->offered && greeting->policy != HS_KEM_OFF &&
			      holds_ciphertext(size) && hs_has_kem();
	if (greeting->policy == HS_KEM_REQUIRED && !terms->post_quantum)
		return HS_NO_KEM;
	if (terms->post_quantum &&
	    !hs_kem_encapsulate(greeting->kem_public, payload + HS_TERMS_BYTES, kem_secret))
		return HS_FORGED;
	write_terms(terms, payload);
	if (!hs_noise_write_second(&greeting->noise, preshared, payload, size - HS_SECOND_OVERHEAD,
				   message, &keys) ||
	    !derive_secret(&keys, kem_secret, secret))
		return HS_FAILED;
	return HS_OK;
}

__attribute__((noinline)) static enum hs_result read_answer(struct hs_greeting *greeting,
							    const uint8_t *preshared,
							    const uint8_t *message, size_t size,
							    struct hs_terms *terms, uint8_t *secret)
{
	uint8_t payload[HS_GREETING_MAX], kem_secret[HS_KEY] = { 0 };
	struct hs_keys keys;

	if (!hs_noise_read_second(&greeting->noise, preshared, message, size - HS_SECOND_OVERHEAD,
				  payload, &keys))
		return HS_FORGED;
	read_terms(terms, payload);
	if (greeting->policy == HS_KEM_REQUIRED && !terms->post_quantum)
		return HS_NO_KEM;
	if (terms->post_quantum &&
	    !(greeting->kem && holds_ciphertext(size) &&
	      hs_kem_decapsulate(greeting->kem, payload + HS_TERMS_BYTES, kem_secret)))
		return HS_FORGED;
	return derive_secret(&keys, kem_secret, secret) ? HS_OK : HS_FAILED;
}

enum hs_result hs_answer_write(struct hs_greeting *greeting, const uint8_t *preshared,
			       struct hs_terms *terms, uint8_t *message, size_t size,
			       uint8_t *secret)
{
	if (!is_greeting(size))
		return end(greeting, HS_FAILED);
	return end(greeting, write_answer(greeting, preshared, terms, message, size, secret));
}

enum hs_result hs_answer_read(struct hs_greeting *greeting, const uint8_t *preshared,
			      const uint8_t *message, size_t size, struct hs_terms *terms,
			      uint8_t *secret)
{
	enum hs_result result = HS_FORGED;

	if (is_greeting(size))
		result = read_answer(greeting, preshared, message, size, terms, secret);
	if (greeting->noise.stage != HS_INITIATED)
		hs_greeting_end(greeting);
	hs_wipe_stack();
	return result;
}
