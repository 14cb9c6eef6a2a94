// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cipher.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

struct context {
	EVP_CIPHER_CTX *evp;
};

static void require(bool done)
{
	if (done)
		return;
	fputs("OpenSSL failed to run AES-256\n", stderr);
	ERR_print_errors_fp(stderr);
	abort();
}

static EVP_CIPHER *ecb, *gcm;

/* Looking a cipher up by name costs several times what a block does. */
static void fetch_ciphers(void)
{
	ecb = EVP_CIPHER_fetch(NULL, "AES-256-ECB", NULL);
	gcm = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
}

static EVP_CIPHER_CTX *new_context(void)
{
	static CRYPTO_ONCE once = CRYPTO_ONCE_STATIC_INIT;

	require(CRYPTO_THREAD_run_once(&once, fetch_ciphers) && ecb && gcm);
	return EVP_CIPHER_CTX_new();
}

static void aes_block(const uint8_t *key, const uint8_t *in, uint8_t *out)
{
	EVP_CIPHER_CTX *evp = new_context();
	int length;

	require(evp && EVP_EncryptInit_ex(evp, ecb, NULL, key, NULL) &&
		EVP_EncryptUpdate(evp, out, &length, in, 16));
	EVP_CIPHER_CTX_free(evp);
}

static void gcm_set_key(void *opaque, const uint8_t *key)
{
	struct context *context = opaque;

	if (!context->evp)
		context->evp = new_context();
	require(context->evp && EVP_EncryptInit_ex(context->evp, gcm, NULL, key, NULL));
}

static void gcm_clear(void *opaque)
{
	struct context *context = opaque;

	EVP_CIPHER_CTX_free(context->evp);
	context->evp = NULL;
}

static void gcm_seal(void *opaque, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	EVP_CIPHER_CTX *evp = ((struct context *)opaque)->evp;
	int done;

	require(EVP_EncryptInit_ex(evp, NULL, NULL, NULL, nonce) &&
		EVP_EncryptUpdate(evp, NULL, &done, aad, HP_AAD_BYTES) &&
		EVP_EncryptUpdate(evp, data, &done, data, (int)length) &&
		EVP_EncryptFinal_ex(evp, data + length, &done) &&
		EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_GET_TAG, HP_TAG_BYTES, data + length));
}

static bool gcm_open(void *opaque, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	EVP_CIPHER_CTX *evp = ((struct context *)opaque)->evp;
	int done;

	require(EVP_DecryptInit_ex(evp, NULL, NULL, NULL, nonce) &&
		EVP_DecryptUpdate(evp, NULL, &done, aad, HP_AAD_BYTES) &&
		EVP_DecryptUpdate(evp, data, &done, data, (int)length) &&
		EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_SET_TAG, HP_TAG_BYTES, data + length));
	return EVP_DecryptFinal_ex(evp, data + length, &done) > 0;
}

const struct hp_cipher hp_openssl_cipher = {
	.context_size = sizeof(struct context),
	.block = aes_block,
	.set_key = gcm_set_key,
	.clear = gcm_clear,
	.seal = gcm_seal,
	.open = gcm_open,
};
