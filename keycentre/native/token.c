// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Signs with a PKCS#11 token. Keys are session objects there, so none outlives this process. */
#include <dlfcn.h>
#include <err.h>
#include <openssl/core_names.h>
#include <openssl/objects.h>
#include <stdio.h>
#include <string.h>

#include "store.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SLOTS_MAX 64
#define ATTRIBUTES_MAX 16

static CK_FUNCTION_LIST *token;
static CK_SLOT_ID slot;
static CK_SESSION_HANDLE owner;		   /* of the objects */
static __thread CK_SESSION_HANDLE session; /* a client's own, so that all can sign at once */

struct number {
	CK_ATTRIBUTE_TYPE type;
	const char *name;
};

static const struct number rsa_numbers[] = {
	{ CKA_MODULUS, OSSL_PKEY_PARAM_RSA_N },
	{ CKA_PUBLIC_EXPONENT, OSSL_PKEY_PARAM_RSA_E },
	{ CKA_PRIVATE_EXPONENT, OSSL_PKEY_PARAM_RSA_D },
	{ CKA_PRIME_1, OSSL_PKEY_PARAM_RSA_FACTOR1 },
	{ CKA_PRIME_2, OSSL_PKEY_PARAM_RSA_FACTOR2 },
	{ CKA_EXPONENT_1, OSSL_PKEY_PARAM_RSA_EXPONENT1 },
	{ CKA_EXPONENT_2, OSSL_PKEY_PARAM_RSA_EXPONENT2 },
	{ CKA_COEFFICIENT, OSSL_PKEY_PARAM_RSA_COEFFICIENT1 },
	{ 0 },
};
static const struct number ec_numbers[] = { { CKA_VALUE, OSSL_PKEY_PARAM_PRIV_KEY }, { 0 } };

static CK_RV load(EVP_PKEY *pkey, union ks_key *key)
{
	CK_OBJECT_CLASS class = CKO_PRIVATE_KEY;
	CK_KEY_TYPE type = EVP_PKEY_get_base_id(pkey) == EVP_PKEY_RSA ? CKK_RSA : CKK_EC;
	CK_BBOOL yes = CK_TRUE, no = CK_FALSE;
	CK_ATTRIBUTE attributes[ATTRIBUTES_MAX] = {
		{ CKA_CLASS, &class, sizeof(class) },
		{ CKA_KEY_TYPE, &type, sizeof(type) },
		{ CKA_TOKEN, &no, 1 },
		{ CKA_PRIVATE, &yes, 1 },
		{ CKA_SENSITIVE, &yes, 1 },
		{ CKA_EXTRACTABLE, &no, 1 },
		{ CKA_SIGN, &yes, 1 },
	};
	uint8_t values[ATTRIBUTES_MAX][KS_SIGNATURE_MAX], *curve = NULL;
	size_t count = 7;
	CK_RV status = CKR_OK;

	for (const struct number *n = type == CKK_RSA ? rsa_numbers : ec_numbers; n->name; n++) {
		BIGNUM *value = NULL;

		if (EVP_PKEY_get_bn_param(pkey, n->name, &value) &&
		    BN_num_bytes(value) <= KS_SIGNATURE_MAX) {
			attributes[count] = (CK_ATTRIBUTE){ n->type, values[count],
							    BN_bn2bin(value, values[count]) };
			count++;
		} else {
			status = CKR_KEY_SIZE_RANGE;
		}
		BN_clear_free(value);
	}
	if (type == CKK_EC) {
		int length = i2d_KeyParams(pkey, &curve);

		attributes[count++] =
			(CK_ATTRIBUTE){ CKA_EC_PARAMS, curve, length > 0 ? length : 0 };
	}
	if (status == CKR_OK)
		status = token->C_CreateObject(owner, attributes, count, &key->object);
	OPENSSL_cleanse(values, sizeof(values));
	OPENSSL_free(curve);
	return status;
}

static void erase(union ks_key key)
{
	token->C_DestroyObject(owner, key.object);
}

static CK_RV sign(union ks_key key, struct ks_request *request, uint8_t *signature, size_t *length)
{
	CK_RSA_PKCS_PSS_PARAMS pss = { CKM_SHA512, CKG_MGF1_SHA512, request->length };
	CK_MECHANISM mechanism = { request->mechanism, NULL, 0 };
	CK_ULONG room = *length;
	CK_RV status = CKR_OK;

	if (request->length == 32)
		pss = (CK_RSA_PKCS_PSS_PARAMS){ CKM_SHA256, CKG_MGF1_SHA256, 32 };
	if (request->length == 48)
		pss = (CK_RSA_PKCS_PSS_PARAMS){ CKM_SHA384, CKG_MGF1_SHA384, 48 };
	if (request->mechanism == CKM_RSA_PKCS_PSS)
		mechanism = (CK_MECHANISM){ CKM_RSA_PKCS_PSS, &pss, sizeof(pss) };
	if (!session)
		status = token->C_OpenSession(slot, CKF_SERIAL_SESSION, NULL, NULL, &session);
	if (status == CKR_OK)
		status = token->C_SignInit(session, &mechanism, key.object);
	if (status == CKR_OK)
		status = token->C_Sign(session, request->input, request->length, signature, &room);
	*length = room;
	return status;
}

static void leave(void)
{
	if (session)
		token->C_CloseSession(session);
}

static CK_SLOT_ID find_slot(const char *label)
{
	CK_SLOT_ID slots[SLOTS_MAX];
	CK_ULONG count = COUNT(slots);
	CK_TOKEN_INFO info;
	char padded[sizeof(info.label) + 1];

	(void)snprintf(padded, sizeof(padded), "%-32s", label);
	if (token->C_GetSlotList(CK_TRUE, slots, &count) != CKR_OK)
		count = 0;
	for (CK_ULONG i = 0; i < count; i++)
		if (token->C_GetTokenInfo(slots[i], &info) == CKR_OK &&
		    !memcmp(info.label, padded, sizeof(info.label)))
			return slots[i];
	errx(2, "no token has the label %s; check it", label);
}

static void log_in(const char *pin_file)
{
	FILE *file = fopen(pin_file, "re");
	char pin[256];

	if (!file || !fgets(pin, sizeof(pin), file))
		errx(2, "%s: can't read a PIN; check the name and its permissions", pin_file);
	(void)fclose(file);
	if (token->C_Login(owner, CKU_USER, (CK_UTF8CHAR *)pin, strcspn(pin, "\r\n")) != CKR_OK)
		errx(2, "%s: the token refuses this PIN; check it", pin_file);
}

const struct ks_signer *ks_token(const char *module, const char *label, const char *pin_file)
{
	static const struct ks_signer signer = { load, erase, sign, leave };
	CK_C_INITIALIZE_ARGS threads = { .flags = CKF_OS_LOCKING_OK };
	void *library = dlopen(module, RTLD_NOW);
	CK_C_GetFunctionList list = library ? dlsym(library, "C_GetFunctionList") : NULL;

	if (!list)
		errx(2, "%s", dlerror());
	if (list(&token) != CKR_OK || token->C_Initialize(&threads) != CKR_OK)
		errx(1, "%s: the module does not start", module);
	slot = find_slot(label);
	if (token->C_OpenSession(slot, CKF_SERIAL_SESSION, NULL, NULL, &owner) != CKR_OK)
		errx(1, "the token %s gives no session", label);
	log_in(pin_file);
	return &signer;
}
