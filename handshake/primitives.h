/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that the handshake takes from OpenSSL. Each returns false, or NULL, if it fails. */
#ifndef HS_PRIMITIVES_H
#define HS_PRIMITIVES_H

#include "handshake.h"

/* Of two pieces, one after the other. `out` may be one of the inputs. */
bool hs_hash(const void *first, size_t first_length, const void *second, size_t second_length,
	     uint8_t *out);
bool hs_hmac(const uint8_t *key, const void *message, size_t length, uint8_t *out);

/* Noise uses each of these keys once, so the nonce is zeros. The tag follows the ciphertext. */
bool hs_seal(const uint8_t *key, const uint8_t *hash, const uint8_t *plain, size_t length,
	     uint8_t *sealed);
bool hs_open(const uint8_t *key, const uint8_t *hash, const uint8_t *sealed, size_t length,
	     uint8_t *plain);

void *hs_ephemeral(const struct hs_identity *identity, uint8_t *public_key);
/* Fails on a point of low order. */
bool hs_agree(void *key, const uint8_t *peer, uint8_t *shared);

void *hs_kem_generate(uint8_t *public_key);
bool hs_kem_encapsulate(const uint8_t *public_key, uint8_t *ciphertext, uint8_t *shared);
bool hs_kem_decapsulate(void *key, const uint8_t *ciphertext, uint8_t *shared);

/* Erases and frees a key of either kind, which may be NULL. */
void hs_key_free(void *key);
void hs_wipe(void *secret, size_t length);
/* Erases what the caller's callees have left on the stack. */
void hs_wipe_stack(void);

#endif
