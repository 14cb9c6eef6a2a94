// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * OpenSSL's own GCM glue needs libc, so this file joins its counter mode and its GHASH as
 * SP 800-38D says. Branches depend on lengths alone.
 */
#include "aes.h"

int aesni_set_encrypt_key(const uint8_t *secret, int bits, struct aes_key *key);
void aesni_encrypt(const uint8_t *in, uint8_t *out, const struct aes_key *key);
void aesni_ctr32_encrypt_blocks(const uint8_t *in, uint8_t *out, size_t blocks,
				const struct aes_key *key, const uint8_t *counter);
void gcm_init_clmul(uint64_t *powers, const uint64_t hash_key[2]);
void gcm_ghash_clmul(uint8_t *hash, const uint64_t *powers, const uint8_t *in, size_t bytes);

/*
 * The assembly's OPENSSL_ia32cap_P, renamed by extract-openssl. It only picks between paths
 * tuned for one CPU or another, and zero picks the general ones.
 */
const uint32_t hypace_ia32cap[4] __attribute__((visibility("hidden"))) = { 0 };

static void put_be(uint8_t *to, uint64_t value, unsigned int bytes)
{
	for (; bytes--; value >>= 8)
		to[bytes] = value;
}

void aes_set_key(struct aes_key *key, const uint8_t secret[AES_KEY_BYTES])
{
	aesni_set_encrypt_key(secret, 8 * AES_KEY_BYTES, key);
}

void aes_encrypt_block(const struct aes_key *key, const uint8_t *in, uint8_t *out)
{
	aesni_encrypt(in, out, key);
}

void gcm_set_key(struct gcm_key *key, const uint8_t secret[AES_KEY_BYTES])
{
	uint64_t hash_key[2] = { 0 };
	volatile uint64_t *wipe = hash_key;

	aes_set_key(&key->aes, secret);
	aesni_encrypt((uint8_t *)hash_key, (uint8_t *)hash_key, &key->aes);
	hash_key[0] = __builtin_bswap64(hash_key[0]);
	hash_key[1] = __builtin_bswap64(hash_key[1]);
	gcm_init_clmul(key->hash_powers, hash_key);
	wipe[0] = wipe[1] = 0;
}

/* XORs in the key stream, from block number @first on. */
static void apply_counter(const struct gcm_key *key, const uint8_t *nonce, uint32_t first,
			  const uint8_t *in, size_t bytes, uint8_t *out)
{
	size_t blocks = bytes / AES_BLOCK_BYTES, whole = blocks * AES_BLOCK_BYTES;
	uint8_t counter[AES_BLOCK_BYTES];

	__builtin_memcpy(counter, nonce, GCM_NONCE_BYTES);
	put_be(counter + GCM_NONCE_BYTES, first, 4);
	if (blocks)
		aesni_ctr32_encrypt_blocks(in, out, blocks, &key->aes, counter);
	if (whole == bytes)
		return;

	put_be(counter + GCM_NONCE_BYTES, first + blocks, 4);
	aesni_encrypt(counter, counter, &key->aes);
	for (size_t i = whole; i < bytes; i++)
		out[i] = in[i] ^ counter[i - whole];
}

static void hash_padded(const struct gcm_key *key, uint8_t *hash, const uint8_t *in, size_t bytes)
{
	size_t rest = bytes % AES_BLOCK_BYTES, whole = bytes - rest;
	uint8_t last[AES_BLOCK_BYTES] = { 0 };

	if (whole)
		gcm_ghash_clmul(hash, key->hash_powers, in, whole);
	if (rest) {
		__builtin_memcpy(last, in + whole, rest);
		gcm_ghash_clmul(hash, key->hash_powers, last, sizeof(last));
	}
}

static void make_tag(const struct gcm_key *key, const uint8_t *nonce, const uint8_t *aad,
		     size_t aad_bytes, const uint8_t *ciphertext, size_t bytes, uint8_t *tag)
{
	uint8_t hash[AES_BLOCK_BYTES] = { 0 }, lengths[AES_BLOCK_BYTES];

	put_be(lengths, 8 * aad_bytes, 8);
	put_be(lengths + 8, 8 * bytes, 8);
	hash_padded(key, hash, aad, aad_bytes);
	hash_padded(key, hash, ciphertext, bytes);
	hash_padded(key, hash, lengths, sizeof(lengths));
	apply_counter(key, nonce, 1, hash, GCM_TAG_BYTES, tag);
}

void gcm_seal(const struct gcm_key *key, const uint8_t nonce[GCM_NONCE_BYTES], const uint8_t *aad,
	      size_t aad_bytes, const uint8_t *in, size_t bytes, uint8_t *out)
{
	apply_counter(key, nonce, 2, in, bytes, out);
	make_tag(key, nonce, aad, aad_bytes, out, bytes, out + bytes);
}

bool gcm_open(const struct gcm_key *key, const uint8_t nonce[GCM_NONCE_BYTES], const uint8_t *aad,
	      size_t aad_bytes, const uint8_t *in, size_t bytes, uint8_t *out)
{
	uint8_t tag[GCM_TAG_BYTES], difference = 0;

	make_tag(key, nonce, aad, aad_bytes, in, bytes, tag);
	for (size_t i = 0; i < GCM_TAG_BYTES; i++) {
		difference |= tag[i] ^ in[bytes + i];
		__asm__("" : "+r"(difference)); /* The compiler may not leave the loop early. */
	}
	if (difference)
		return false;
	apply_counter(key, nonce, 2, in, bytes, out);
	return true;
}
