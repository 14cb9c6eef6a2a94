// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Signs with OpenSSL, through a named provider for whatever that provider can do. */
#include <err.h>
#include <openssl/ec.h>
#include <openssl/provider.h>
#include <openssl/rsa.h>
#include <stdbool.h>
#include <stdio.h>

#include "store.h"

static char preference[128];

static CK_RV load(EVP_PKEY *pkey, union ks_key *key)
{
	key->pkey = pkey;
	return EVP_PKEY_up_ref(pkey) ? CKR_OK : CKR_HOST_MEMORY;
}

static void erase(union ks_key key)
{
	EVP_PKEY_free(key.pkey);
}

static bool choose_padding(EVP_PKEY_CTX *context, const struct ks_request *request)
{
	const EVP_MD *hash = request->length == 32   ? EVP_sha256()
			     : request->length == 48 ? EVP_sha384()
						     : EVP_sha512();

	if (request->mechanism == CKM_RSA_PKCS)
		return EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PADDING) > 0;
	return request->mechanism == CKM_RSA_PKCS_PSS &&
	       EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_PSS_PADDING) > 0 &&
	       EVP_PKEY_CTX_set_signature_md(context, hash) > 0 &&
	       EVP_PKEY_CTX_set_rsa_pss_saltlen(context, RSA_PSS_SALTLEN_DIGEST) > 0;
}

/* From OpenSSL's DER to PKCS#11's two numbers of fixed width. */
static bool flatten(uint8_t *signature, size_t *length, int width)
{
	const uint8_t *der = signature;
	ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &der, (long)*length);
	bool done = pair && BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, width) > 0 &&
		    BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + width, width) > 0;

	ECDSA_SIG_free(pair);
	*length = 2 * (size_t)width;
	return done;
}

static CK_RV sign(union ks_key key, struct ks_request *request, uint8_t *signature, size_t *length)
{
	bool rsa = EVP_PKEY_get_base_id(key.pkey) == EVP_PKEY_RSA;
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key.pkey, preference);
	bool done =
		context && EVP_PKEY_sign_init(context) > 0 &&
		(rsa ? choose_padding(context, request) : request->mechanism == CKM_ECDSA) &&
		EVP_PKEY_sign(context, signature, length, request->input, request->length) > 0 &&
		(rsa || flatten(signature, length, (EVP_PKEY_get_bits(key.pkey) + 7) / 8));

	EVP_PKEY_CTX_free(context);
	return done ? CKR_OK : CKR_FUNCTION_FAILED;
}

static void leave(void)
{
}

const struct ks_signer *ks_openssl(const char *provider)
{
	static const struct ks_signer signer = { load, erase, sign, leave };

	if (provider) {
		if (!OSSL_PROVIDER_try_load(NULL, provider, 1))
			errx(2, "OpenSSL can't load the provider %s; check its name", provider);
		(void)snprintf(preference, sizeof(preference), "?provider=%s", provider);
	}
	return &signer;
}
