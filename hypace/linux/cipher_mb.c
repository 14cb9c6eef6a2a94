// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Intel's ipsec-mb, where the build found it. Its GCM has less overhead a cell than OpenSSL's. */
#include <stdlib.h>
#include <string.h>

#include "cipher.h"

#ifdef HAVE_IPSEC_MB

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>

static IMB_MGR *manager;

static void gcm_set_key(void *context, const uint8_t *key)
{
	IMB_AES256_GCM_PRE(manager, key, context);
}

static void gcm_clear(void *context)
{
	explicit_bzero(context, sizeof(struct gcm_key_data));
}

static void gcm_seal(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	struct gcm_context_data state;

	IMB_AES256_GCM_ENC(manager, context, &state, data, data, length, nonce, aad, HP_AAD_BYTES,
			   data + length, HP_TAG_BYTES);
}

static bool gcm_open(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	struct gcm_context_data state;
	uint8_t tag[HP_TAG_BYTES];

	IMB_AES256_GCM_DEC(manager, context, &state, data, data, length, nonce, aad, HP_AAD_BYTES,
			   tag, sizeof(tag));
	return !CRYPTO_memcmp(tag, data + length, sizeof(tag));
}

static const struct hp_cipher *ipsec_mb(void)
{
	static struct hp_cipher cipher = {
		.context_size = sizeof(struct gcm_key_data),
		.set_key = gcm_set_key,
		.clear = gcm_clear,
		.seal = gcm_seal,
		.open = gcm_open,
	};

	if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul"))
		return NULL;
	manager = alloc_mb_mgr(0);
	if (!manager)
		return NULL;
	init_mb_mgr_auto(manager, NULL);
	cipher.block = hp_openssl_cipher.block;
	return imb_get_errno(manager) ? NULL : &cipher;
}

#else

static const struct hp_cipher *ipsec_mb(void)
{
	return NULL;
}

#endif

const struct hp_cipher *hd_choose_cipher(const char *name)
{
	const struct hp_cipher *cipher;

	if (name && !strcmp(name, "openssl"))
		return &hp_openssl_cipher;
	if (name && strcmp(name, "ipsec-mb") != 0)
		return NULL;
	cipher = ipsec_mb();
	return cipher || name ? cipher : &hp_openssl_cipher;
}
