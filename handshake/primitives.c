// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "primitives.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>

#define KEM "ML-KEM-768"
#define STACK_BYTES (32 << 10)

/* Looking an algorithm up by name costs more than most uses of it. */
static struct {
	EVP_MD *sha256;
	EVP_CIPHER *gcm;
	EVP_MAC_CTX *hmac;
	bool has_kem, whole;
} openssl;

static void fetch(void)
{
	OSSL_PARAM digest[] = { OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
				OSSL_PARAM_END };
	EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
	EVP_KEM *kem = EVP_KEM_fetch(NULL, KEM, NULL);

	openssl.sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
	openssl.gcm = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
	openssl.hmac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
	openssl.has_kem = kem;
	openssl.whole = openssl.sha256 && openssl.gcm && openssl.hmac &&
			EVP_MAC_CTX_set_params(openssl.hmac, digest);
	EVP_MAC_free(hmac);
	EVP_KEM_free(kem);
	ERR_clear_error();
}

static bool ready(void)
{
	static CRYPTO_ONCE once = CRYPTO_ONCE_STATIC_INIT;

	return CRYPTO_THREAD_run_once(&once, fetch) && openssl.whole;
}

/* A peer can make calls fail, and OpenSSL's other users must not find those errors. */
static bool outcome(bool done)
{
	if (!done)
		ERR_clear_error();
	return done;
}

bool hs_has_kem(void)
{
	return ready() && openssl.has_kem;
}

bool hs_hash(const void *first, size_t first_length, const void *second, size_t second_length,
	     uint8_t *out)
{
	EVP_MD_CTX *md = ready() ? EVP_MD_CTX_new() : NULL;
	bool done = md && EVP_DigestInit_ex(md, openssl.sha256, NULL) &&
		    EVP_DigestUpdate(md, first, first_length) &&
		    EVP_DigestUpdate(md, second, second_length) &&
		    EVP_DigestFinal_ex(md, out, NULL);

	EVP_MD_CTX_free(md);
	return outcome(done);
}

bool hs_hmac(const uint8_t *key, const void *message, size_t length, uint8_t *out)
{
	EVP_MAC_CTX *mac = ready() ? EVP_MAC_CTX_dup(openssl.hmac) : NULL;
	bool done = mac && EVP_MAC_init(mac, key, HS_KEY, NULL) &&
		    EVP_MAC_update(mac, message, length) &&
		    EVP_MAC_final(mac, out, &length, HS_KEY);

	EVP_MAC_CTX_free(mac);
	return outcome(done);
}

static bool run_gcm(const uint8_t *key, const uint8_t *hash, const uint8_t *in, size_t length,
		    uint8_t *out, uint8_t *tag, bool sealing)
{
	static const uint8_t nonce[12];
	EVP_CIPHER_CTX *gcm = ready() ? EVP_CIPHER_CTX_new() : NULL;
	int moved;
	bool done = gcm && EVP_CipherInit_ex(gcm, openssl.gcm, NULL, key, nonce, sealing) &&
		    EVP_CipherUpdate(gcm, NULL, &moved, hash, HS_KEY) &&
		    (!length || EVP_CipherUpdate(gcm, out, &moved, in, (int)length)) &&
		    (sealing || EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_SET_TAG, HS_TAG, tag) > 0) &&
		    EVP_CipherFinal_ex(gcm, tag, &moved) > 0 &&
		    (!sealing || EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_GET_TAG, HS_TAG, tag) > 0);

	EVP_CIPHER_CTX_free(gcm);
	return outcome(done);
}

bool hs_seal(const uint8_t *key, const uint8_t *hash, const uint8_t *plain, size_t length,
	     uint8_t *sealed)
{
	return run_gcm(key, hash, plain, length, sealed, sealed + length, true);
}

bool hs_open(const uint8_t *key, const uint8_t *hash, const uint8_t *sealed, size_t length,
	     uint8_t *plain)
{
	uint8_t tag[HS_TAG];

	memcpy(tag, sealed + length, HS_TAG);
	return run_gcm(key, hash, sealed, length, plain, tag, false);
}

static EVP_PKEY *with_public(EVP_PKEY *key, uint8_t *public_key, size_t length)
{
	if (outcome(key && EVP_PKEY_get_raw_public_key(key, public_key, &length)))
		return key;
	EVP_PKEY_free(key);
	return NULL;
}

static EVP_PKEY *x25519_key(const uint8_t *private_key, uint8_t *public_key)
{
	return with_public(
		EVP_PKEY_new_raw_private_key_ex(NULL, "X25519", NULL, private_key, HS_KEY),
		public_key, HS_KEY);
}

void *hs_ephemeral(const struct hs_identity *identity, uint8_t *public_key)
{
	uint8_t private_key[HS_KEY];
	bool drawn = identity->random ? identity->random(identity->context, private_key, HS_KEY)
				      : RAND_priv_bytes(private_key, HS_KEY) > 0;
	EVP_PKEY *key = outcome(drawn) ? x25519_key(private_key, public_key) : NULL;

	hs_wipe(private_key, HS_KEY);
	return key;
}

bool hs_agree(void *key, const uint8_t *peer, uint8_t *shared)
{
	EVP_PKEY *theirs = EVP_PKEY_new_raw_public_key_ex(NULL, "X25519", NULL, peer, HS_KEY);
	EVP_PKEY_CTX *exchange = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
	size_t length = HS_KEY;
	/* Any 32 bytes are a public key, so there is nothing to validate. */
	bool done = theirs && exchange && EVP_PKEY_derive_init(exchange) > 0 &&
		    EVP_PKEY_derive_set_peer_ex(exchange, theirs, false) > 0 &&
		    EVP_PKEY_derive(exchange, shared, &length) > 0;

	EVP_PKEY_CTX_free(exchange);
	EVP_PKEY_free(theirs);
	return outcome(done);
}

bool hs_identity_init(struct hs_identity *identity, const uint8_t *private_key)
{
	*identity = (struct hs_identity){ .agree = hs_agree };
	identity->context = x25519_key(private_key, identity->public_key);
	hs_wipe_stack();
	return identity->context;
}

void hs_identity_end(struct hs_identity *identity)
{
	hs_key_free(identity->context);
	identity->context = NULL;
}

void *hs_kem_generate(uint8_t *public_key)
{
	EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(NULL, KEM, NULL);
	EVP_PKEY *key = NULL;

	if (maker && EVP_PKEY_keygen_init(maker) > 0)
		EVP_PKEY_generate(maker, &key);
	EVP_PKEY_CTX_free(maker);
	return with_public(key, public_key, HS_KEM_PUBLIC);
}

bool hs_kem_encapsulate(const uint8_t *public_key, uint8_t *ciphertext, uint8_t *shared)
{
	EVP_PKEY *key = EVP_PKEY_new_raw_public_key_ex(NULL, KEM, NULL, public_key, HS_KEM_PUBLIC);
	EVP_PKEY_CTX *kem = key ? EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL) : NULL;
	size_t length = HS_KEM_CIPHERTEXT, shared_length = HS_KEY;
	bool done = kem && EVP_PKEY_encapsulate_init(kem, NULL) > 0 &&
		    EVP_PKEY_encapsulate(kem, ciphertext, &length, shared, &shared_length) > 0;

	EVP_PKEY_CTX_free(kem);
	EVP_PKEY_free(key);
	return outcome(done);
}

bool hs_kem_decapsulate(void *key, const uint8_t *ciphertext, uint8_t *shared)
{
	EVP_PKEY_CTX *kem = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
	size_t length = HS_KEY;
	bool done = kem && EVP_PKEY_decapsulate_init(kem, NULL) > 0 &&
		    EVP_PKEY_decapsulate(kem, shared, &length, ciphertext, HS_KEM_CIPHERTEXT) > 0;

	EVP_PKEY_CTX_free(kem);
	return outcome(done);
}

void hs_key_free(void *key)
{
	EVP_PKEY_free(key);
}

void hs_wipe(void *secret, size_t length)
{
	OPENSSL_cleanse(secret, length);
}

__attribute__((noinline)) void hs_wipe_stack(void)
{
	uint8_t below[STACK_BYTES];

	hs_wipe(below, sizeof(below));
}
