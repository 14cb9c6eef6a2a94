// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Xen's AES-GCM glue, on the very assembly that Xen links, against libcrypto. */
#undef NDEBUG
#include <assert.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pacer/control.h>

#include "aes.h"

#define MAX_AAD 48

static uint8_t next_byte(void)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	return state >> 56;
}

/* On the heap at its exact size, so that the sanitizer sees the glue overrun it. */
static uint8_t *random_bytes(size_t count)
{
	uint8_t *bytes = malloc(count ?: 1);

	assert(bytes);
	for (size_t i = 0; i < count; i++)
		bytes[i] = next_byte();
	return bytes;
}

static void reference_seal(const uint8_t *secret, const uint8_t *nonce, const uint8_t *aad,
			   size_t aad_bytes, const uint8_t *in, size_t bytes, uint8_t *out)
{
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	int length;

	assert(EVP_EncryptInit(context, EVP_aes_256_gcm(), secret, nonce));
	assert(EVP_EncryptUpdate(context, NULL, &length, aad, aad_bytes));
	assert(EVP_EncryptUpdate(context, out, &length, in, bytes));
	assert(EVP_EncryptFinal(context, out + bytes, &length));
	assert(EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, GCM_TAG_BYTES, out + bytes));
	EVP_CIPHER_CTX_free(context);
}

static void compare(size_t bytes, size_t aad_bytes, size_t misalignment)
{
	size_t sealed = bytes + GCM_TAG_BYTES;
	uint8_t *secret = random_bytes(AES_KEY_BYTES), *nonce = random_bytes(GCM_NONCE_BYTES);
	uint8_t *aad = random_bytes(aad_bytes), *plain = random_bytes(bytes);
	uint8_t *expected = random_bytes(sealed), *buffer = random_bytes(misalignment + sealed);
	uint8_t *text = buffer + misalignment;
	uint8_t *damage[] = { text + sealed - 1 - next_byte() % GCM_TAG_BYTES, text + bytes / 2,
			      nonce + next_byte() % GCM_NONCE_BYTES, aad_bytes ? aad : text };
	struct gcm_key key;

	reference_seal(secret, nonce, aad, aad_bytes, plain, bytes, expected);
	gcm_set_key(&key, secret);
	memcpy(text, plain, bytes);
	gcm_seal(&key, nonce, aad, aad_bytes, text, bytes, text);
	assert(!memcmp(text, expected, sealed));

	for (size_t i = 0; i < sizeof(damage) / sizeof(uint8_t *); i++) {
		uint8_t bit = 1 << next_byte() % 8;

		*damage[i] ^= bit;
		assert(!gcm_open(&key, nonce, aad, aad_bytes, text, bytes, text));
		*damage[i] ^= bit;
		assert(!memcmp(text, expected, sealed));
	}
	assert(gcm_open(&key, nonce, aad, aad_bytes, text, bytes, text));
	assert(!memcmp(text, plain, bytes));

	free(secret), free(nonce), free(aad), free(plain), free(expected), free(buffer);
}

int main(void)
{
	assert(aes_self_test());
	for (size_t bytes = 0; bytes <= PACER_CELL_MAX; bytes++) {
		compare(bytes, 8, next_byte() % 16);
		compare(bytes, bytes % (MAX_AAD + 1), 0);
	}
	printf("AES-GCM agrees with libcrypto for 0 to %d bytes\n", PACER_CELL_MAX);
	return 0;
}
