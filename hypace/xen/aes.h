/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * AES-256 and AES-256-GCM, from OpenSSL's AES-NI and CLMUL assembly. The caller must be free to
 * clobber the SSE registers. Freestanding, so that tests/xen can compare it with libcrypto.
 */
#ifndef HYPACE_XEN_AES_H
#define HYPACE_XEN_AES_H

#include <pacer/types.h>

#define AES_KEY_BYTES 32
#define AES_BLOCK_BYTES 16
#define GCM_NONCE_BYTES 12
#define GCM_TAG_BYTES 16

/* The assembly fixes both layouts. */
struct aes_key {
	uint32_t round_keys[60];
	uint32_t rounds;
};

struct gcm_key {
	uint64_t hash_powers[12];
	struct aes_key aes;
};

void aes_set_key(struct aes_key *key, const uint8_t secret[AES_KEY_BYTES]);
void aes_encrypt_block(const struct aes_key *key, const uint8_t *in, uint8_t *out);

void gcm_set_key(struct gcm_key *key, const uint8_t secret[AES_KEY_BYTES]);
/* In both directions @in and @out are equal or apart, and the tag follows the ciphertext. */
void gcm_seal(const struct gcm_key *key, const uint8_t nonce[GCM_NONCE_BYTES], const uint8_t *aad,
	      size_t aad_bytes, const uint8_t *in, size_t bytes, uint8_t *out);
/* Writes nothing unless the tag is right. */
bool gcm_open(const struct gcm_key *key, const uint8_t nonce[GCM_NONCE_BYTES], const uint8_t *aad,
	      size_t aad_bytes, const uint8_t *in, size_t bytes, uint8_t *out);

/* Known answers. */
bool aes_self_test(void);

#endif
