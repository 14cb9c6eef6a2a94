// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Mbed TLS in OpenSSL's place. Its 3.6 has no ML-KEM, so a hello offers none. */
#include "crypto.h"

#include <everest/Hacl_Curve25519.h>
#include <mbedtls/aes.h>
#include <mbedtls/gcm.h>
#include <mbedtls/md.h>
#include <mbedtls/platform_util.h>
#include <mbedtls/sha256.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "handshake/primitives.h"
#include "hypace/core/base.h"
#include "text.h"

#define KEY_BITS 256
#define STACK_BYTES (32 << 10)

static void require(int error)
{
	if (error)
		die(EXIT_FAILED, "This computer can't encrypt; restart it, and try again.");
}

void draw_random(void *bytes, size_t length)
{
	require(uv_random(NULL, NULL, bytes, length, 0, NULL));
}

static void aes_block(const uint8_t *key, const uint8_t *in, uint8_t *out)
{
	mbedtls_aes_context aes;

	mbedtls_aes_init(&aes);
	require(mbedtls_aes_setkey_enc(&aes, key, KEY_BITS));
	require(mbedtls_aes_crypt_ecb(&aes, MBEDTLS_AES_ENCRYPT, in, out));
	mbedtls_aes_free(&aes);
}

static void gcm_clear(void *gcm)
{
	mbedtls_gcm_free(gcm);
}

static void gcm_set_key(void *gcm, const uint8_t *key)
{
	mbedtls_gcm_init(gcm);
	require(mbedtls_gcm_setkey(gcm, MBEDTLS_CIPHER_ID_AES, key, KEY_BITS));
}

static void gcm_seal(void *gcm, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	require(mbedtls_gcm_crypt_and_tag(gcm, MBEDTLS_GCM_ENCRYPT, length, nonce, HP_NONCE_BYTES,
					  aad, HP_AAD_BYTES, data, data, HP_TAG_BYTES,
					  data + length));
}

static bool gcm_open(void *gcm, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	return !mbedtls_gcm_auth_decrypt(gcm, length, nonce, HP_NONCE_BYTES, aad, HP_AAD_BYTES,
					 data + length, HP_TAG_BYTES, data, data);
}

const struct hp_cipher client_cipher = {
	.context_size = sizeof(mbedtls_gcm_context),
	.block = aes_block,
	.set_key = gcm_set_key,
	.clear = gcm_clear,
	.seal = gcm_seal,
	.open = gcm_open,
};

bool hs_hash(const void *first, size_t first_length, const void *second, size_t second_length,
	     uint8_t *out)
{
	mbedtls_sha256_context sha;
	bool done;

	mbedtls_sha256_init(&sha);
	done = !mbedtls_sha256_starts(&sha, false) &&
	       !mbedtls_sha256_update(&sha, first, first_length) &&
	       !mbedtls_sha256_update(&sha, second, second_length) &&
	       !mbedtls_sha256_finish(&sha, out);
	mbedtls_sha256_free(&sha);
	return done;
}

bool hs_hmac(const uint8_t *key, const void *message, size_t length, uint8_t *out)
{
	return !mbedtls_md_hmac(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), key, HS_KEY, message,
				length, out);
}

static const uint8_t first_nonce[HP_NONCE_BYTES];

bool hs_seal(const uint8_t *key, const uint8_t *hash, const uint8_t *plain, size_t length,
	     uint8_t *sealed)
{
	mbedtls_gcm_context gcm;
	int error;

	gcm_set_key(&gcm, key);
	error = mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, length, first_nonce,
					  sizeof(first_nonce), hash, HS_KEY, plain, sealed, HS_TAG,
					  sealed + length);
	gcm_clear(&gcm);
	return !error;
}

bool hs_open(const uint8_t *key, const uint8_t *hash, const uint8_t *sealed, size_t length,
	     uint8_t *plain)
{
	mbedtls_gcm_context gcm;
	int error;

	gcm_set_key(&gcm, key);
	error = mbedtls_gcm_auth_decrypt(&gcm, length, first_nonce, sizeof(first_nonce), hash,
					 HS_KEY, sealed + length, HS_TAG, sealed, plain);
	gcm_clear(&gcm);
	return !error;
}

bool hs_agree(void *key, const uint8_t *peer, uint8_t *shared)
{
	static const uint8_t of_low_order[HS_KEY];

	Hacl_Curve25519_crypto_scalarmult(shared, key, (uint8_t *)peer);
	return !hp_equal(shared, of_low_order, HS_KEY);
}

static void *with_public(uint8_t *key, uint8_t *public_key)
{
	hs_agree(key, (const uint8_t[HS_KEY]){ 9 }, public_key);
	return key;
}

void *hs_ephemeral(const struct hs_identity *identity, uint8_t *public_key)
{
	uint8_t *key = allocate(HS_KEY);

	draw_random(key, HS_KEY);
	return with_public(key, public_key);
}

bool hs_identity_init(struct hs_identity *identity, const uint8_t *private_key)
{
	*identity = (struct hs_identity){ .agree = hs_agree };
	identity->context =
		with_public(memcpy(allocate(HS_KEY), private_key, HS_KEY), identity->public_key);
	hs_wipe_stack();
	return true;
}

void hs_key_free(void *key)
{
	if (key)
		hs_wipe(key, HS_KEY);
	free(key);
}

bool hs_has_kem(void)
{
	return false;
}

void *hs_kem_generate(uint8_t *public_key)
{
	return NULL;
}

bool hs_kem_encapsulate(const uint8_t *public_key, uint8_t *ciphertext, uint8_t *shared)
{
	return false;
}

bool hs_kem_decapsulate(void *key, const uint8_t *ciphertext, uint8_t *shared)
{
	return false;
}

void hs_wipe(void *secret, size_t length)
{
	mbedtls_platform_zeroize(secret, length);
}

__attribute__((noinline)) void hs_wipe_stack(void)
{
	uint8_t below[STACK_BYTES];

	hs_wipe(below, sizeof(below));
}
